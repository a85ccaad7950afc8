"""Networks and optimizers on disk, as safetensors files with a format version."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from shapehd.errors import ShapeHDError
from shapehd.files import check_format, replacing

FORMAT_VERSION = 1

Learner = tuple[nn.Module, torch.optim.Optimizer]


def save_networks(path: Path, networks: Mapping[str, nn.Module], **notes: str) -> None:
    _write(path, nn.ModuleDict(networks).state_dict(), **notes)


def read_notes(path: Path) -> dict[str, str]:
    return _read(path)[1]


def load_networks(path: Path, networks: Mapping[str, nn.Module], assign: bool = False) -> None:
    """Fill each network from the tensors under its name. The file may hold others too."""
    tensors, _ = _read(path)
    _fill(path, networks, tensors, assign)


def save_progress(path: Path, learners: Mapping[str, Learner], step: int) -> None:
    tensors: dict[str, Tensor] = {}
    for name, (network, optimizer) in learners.items():
        tensors |= network.state_dict(prefix=f"{name}.")
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"{name}_optimizer.{index}.{key}": value for key, value in moments.items()}
    _write(path, tensors, step=str(step))


def load_progress(path: Path, learners: Mapping[str, Learner]) -> int:
    """Restore the networks and their optimizers, and return the number of steps made."""
    tensors, notes = _read(path)
    _fill(path, {name: network for name, (network, _) in learners.items()}, tensors)
    for name, (network, optimizer) in learners.items():
        parameters = list(network.parameters())
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in _under(f"{name}_optimizer", tensors).items():
            index, moment = key.split(".")
            parameter = parameters[int(index)]
            # Fused optimizers walk memory in order, so a moment is laid out as its parameter is.
            laid_out = value if moment == "step" else torch.empty_like(parameter).copy_(value)
            state[int(index)][moment] = laid_out
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return int(notes["step"])


def _write(path: Path, tensors: Mapping[str, Tensor], **notes: str) -> None:
    packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(packed, {"format_version": str(FORMAT_VERSION), **notes}))


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            check_format(path, notes.get("format_version"), FORMAT_VERSION)
            return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise ShapeHDError(f"{path} is missing or damaged: {error}") from error


def _fill(
    path: Path,
    networks: Mapping[str, nn.Module],
    tensors: Mapping[str, Tensor],
    assign: bool = False,
) -> None:
    for name, network in networks.items():
        try:
            network.load_state_dict(_under(name, tensors), assign=assign)
        except RuntimeError as error:
            raise ShapeHDError(f"{path} holds no {name} of the size that is set") from error


def _under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}."): value
        for key, value in tensors.items()
        if key.startswith(f"{name}.")
    }
