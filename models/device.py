"""Where the networks run, in which memory layout and at which precision."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def repeating_steps() -> Iterator[None]:
    """Set up for work whose tensors have the same sizes at every step.

    glibc hands every large block back to the system, and faulting its pages in again takes half of
    a step at the paper's size. So for the time being it keeps them.
    """
    torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, most_mapped = ctypes.CDLL(None), -1, -4
    libc.mallopt(most_mapped, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:
        libc.mallopt(most_mapped, 65536)
        libc.mallopt(-3, 32 << 20)  # The size from which to map, as glibc would have raised it.
        libc.mallopt(trim_threshold, 64 << 20)
        libc.malloc_trim(0)


@cache
def has_bfloat16(device_type: str) -> bool:
    """Say whether bf16 is native here. Where it is emulated, it is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX2", "AVX512_CORE")
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and not is_capped


def precision(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device.type) else torch.float32


def mixed_precision(like: Tensor) -> torch.autocast:
    kind = like.device.type
    return torch.autocast(kind, torch.bfloat16, enabled=has_bfloat16(kind))


def channels_last(tensor: Tensor) -> Tensor:
    """Return images, grids or their kernels with the channels innermost; others as they are."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim)
    return tensor.to(memory_format=layout) if layout else tensor


def place(network: Network, device: torch.device) -> Network:
    for parameter in network.to(device).parameters():
        parameter.data = channels_last(parameter.data)
    return network
