"""Networks and optimizers on disk, as safetensors files with a format version."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from shapehd.errors import DamagedFileError, ShapeHDError
from shapehd.files import check_format, replacing
from shapehd.models.storage.migrations import tensor_name_from_format_1

if TYPE_CHECKING:
    from shapehd.models.training.optimizers import Learner

FORMAT_VERSION = 2

Learners = Mapping[str, "Learner"]


def save_networks(path: Path, networks: Mapping[str, nn.Module], **metadata: str) -> None:
    save_tensors(path, nn.ModuleDict(networks).state_dict(), **metadata)


def is_intact(path: Path) -> bool:
    """Say whether a file is there, and as long as its header says. Only the header is read."""
    try:
        with safe_open(path, "pt"):
            return True
    except (SafetensorError, OSError):
        return False


def read_metadata(path: Path) -> dict[str, str]:
    return _read(path)[1]


def load_networks(path: Path, networks: Mapping[str, nn.Module], assign: bool = False) -> None:
    """Fill each network from the tensors under its name. The file may hold others too."""
    tensors, _ = _read(path)
    _fill(path, networks, tensors, assign)


def save_progress(path: Path, learners: Learners, step: int) -> None:
    tensors: dict[str, Tensor] = {}
    for name, learner in learners.items():
        tensors |= learner.network.state_dict(prefix=f"{name}.")
        for index, moments in learner.optimizer.state_dict()["state"].items():
            tensors |= {f"{name}_optimizer.{index}.{key}": value for key, value in moments.items()}
    save_tensors(path, tensors, step=str(step))


def load_progress(path: Path, learners: Learners) -> int:
    """Restore the networks and their optimizers, and return the number of steps made."""
    tensors, metadata = _read(path)
    _fill(path, {name: learner.network for name, learner in learners.items()}, tensors)
    for name, learner in learners.items():
        parameters, optimizer = list(learner.network.parameters()), learner.optimizer
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in _under(f"{name}_optimizer", tensors).items():
            index, moment = key.split(".")
            parameter = parameters[int(index)]
            # Fused optimizers walk memory in order, so a moment is laid out as its parameter is.
            laid_out = value if moment == "step" else torch.empty_like(parameter).copy_(value)
            state[int(index)][moment] = laid_out
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return int(metadata["step"])


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    # The copies also separate tied weights, which safetensors would refuse.
    layout = torch.contiguous_format
    packed = {name: tensor.clone(memory_format=layout) for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(packed, {"format_version": str(FORMAT_VERSION), **metadata}))


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(path, metadata.get("format_version"), FORMAT_VERSION)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise DamagedFileError(
            f"{path} is missing or damaged ({error}): `shapehd train` makes it again"
        ) from error
    if metadata["format_version"] == "1":
        tensors = {tensor_name_from_format_1(name): tensor for name, tensor in tensors.items()}
    return tensors, metadata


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
            raise ShapeHDError(
                f"{path} holds no {name} that fits the settings and the code"
            ) from error


def _under(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}."): value
        for key, value in tensors.items()
        if key.startswith(f"{name}.")
    }
