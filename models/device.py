"""Where the networks run, in which memory layout and at which precision."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

from shapehd.errors import ShapeHDError
from shapehd.machine import cuda_error
from shapehd.progress import say

Network = TypeVar("Network", bound=nn.Module)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


@cache
def select_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of a name. `auto` is the GPU if torch can use it, or else the CPU."""
    if (name := str(name)) == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name != "auto" and not re.fullmatch(r"cuda(:\d+)?", name):
        raise ShapeHDError(f"the device is cpu, cuda or cuda:N, not {name!r}")
    wanted = "cuda" if name == "auto" else name
    if not (error := cuda_error(wanted)):
        return torch.device(wanted)
    if name != "auto":
        raise ShapeHDError(f"torch cannot use the device {name}: {error}")
    say(f"The networks run on the CPU, because torch cannot use the GPU: {error}")
    return torch.device("cpu")


@contextmanager
def caching_allocations() -> Iterator[None]:
    """Keep freed memory for reuse, in a loop whose tensors have the same sizes at every step.

    glibc hands every large block back to the system, and faulting its pages in again takes half of
    a step at the paper's size. The setting is process-wide, so inference never makes it.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # glibc would have raised it to this by itself.
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


@cache
def has_bfloat16(device_type: str) -> bool:
    """Say whether bf16 is native here. Where it is emulated, it is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX2", "AVX512_CORE")
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and not is_capped


def compute_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device.type) else torch.float32


def mixed_precision(like: Tensor) -> torch.autocast:
    """Return an autocast to bf16 for a tensor's device, which does nothing where bf16 is slow."""
    kind = like.device.type
    return torch.autocast(kind, torch.bfloat16, enabled=has_bfloat16(kind))


def channels_last(tensor: Tensor) -> Tensor:
    """Return images, grids or their kernels with the channels innermost; others as they are."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim)
    return tensor.to(memory_format=layout) if layout else tensor


def is_built_in(network: nn.Module) -> bool:
    """Say whether a network is ours, and so is known to work in channels-last and in bf16."""
    return type(network).__module__.startswith("shapehd.")


def to_device(network: Network, device: torch.device) -> Network:
    network.to(device)
    if is_built_in(network):
        for parameter in network.parameters():
            parameter.data = channels_last(parameter.data)
    return network
