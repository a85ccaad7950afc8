"""The processes that train together under `torchrun`. A lone process is a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, each on a GPU of its own, if `torchrun` started this one."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    if on_gpu := torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    """Say whether this is the one process that validates, logs and writes."""
    return rank() == 0


def shared(network: nn.Module) -> nn.Module:
    """Return the network in a form whose gradients are averaged over the team."""
    return DistributedDataParallel(network) if distributed.is_initialized() else network


def mean(values: Tensor) -> Tensor:
    if distributed.is_initialized():
        distributed.all_reduce(values := values / size())
    return values


def wait() -> None:
    if distributed.is_initialized():
        distributed.barrier()
