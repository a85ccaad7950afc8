"""Data-parallel training under `torchrun`. A lone process is rank 0 of a world of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapehd.errors import ShapeHDError
from shapehd.models.device import is_built_in

_BARRIER_TIMEOUT = timedelta(minutes=30)
_patient: list[Any] = []
"""A second group of all ranks, for barriers. They may wait long while rank 0 works alone."""


@contextmanager
def process_group(device: torch.device, host_timeout: float) -> Iterator[None]:
    """Join the other processes, each on a GPU of its own, if `torchrun` started this one."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    try:
        timeout = timedelta(seconds=host_timeout)
        distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=timeout)
        _patient.append(distributed.new_group(backend="gloo", timeout=_BARRIER_TIMEOUT))
        yield
    except RuntimeError as error:
        # Gloo raises plain errors, which name its own source files.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise ShapeHDError(
            f"another process has ended, or has not answered in {host_timeout:g} seconds "
            "(host_timeout). The same command goes on from the last checkpoint"
        ) from error
    else:
        distributed.destroy_process_group()
    finally:
        _patient.clear()


def is_in_group() -> bool:
    return distributed.is_initialized()


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_rank_zero() -> bool:
    """Say whether this is the one process that validates, logs and writes."""
    return rank() == 0


def data_parallel(network: nn.Module) -> nn.Module:
    """Return a module that calls any function of `network`, and all-reduces its gradients."""
    if not distributed.is_initialized():
        return _Caller(network)
    unused = not is_built_in(network)
    return DistributedDataParallel(_Caller(network), find_unused_parameters=unused)


class _Caller(nn.Module):
    """DistributedDataParallel only follows what happens inside one call of `forward`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


def all_reduce_mean(values: Tensor) -> Tensor:
    if distributed.is_initialized():
        distributed.all_reduce(values := values / world_size())
    return values


def barrier() -> None:
    for group in _patient:
        distributed.barrier(group)
