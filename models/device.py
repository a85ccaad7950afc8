"""Where the networks run, in which memory layout and at which precision."""

from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bfloat16(device_type: str) -> bool:
    """Say whether bf16 is native here. Where it is emulated, it is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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
