"""Data-parallel training under `torchrun`. A lone process is rank 0 of a world of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapehd.models.device import is_built_in


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes, each on a GPU of its own, if `torchrun` started this one."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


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
    if distributed.is_initialized():
        distributed.barrier()
