"""Layers that several networks share."""

from copy import deepcopy
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv3d_weight
from torch.nn.utils.fusion import fuse_conv_bn_eval

from shapehd.models.device import Network, channels_last, compute_dtype, is_built_in, to_device


class ConvNorm(nn.Sequential):
    """A convolution and its batch norm."""

    def __init__(self, conv: nn.modules.conv._ConvNd) -> None:
        norm = nn.BatchNorm3d if conv.weight.ndim == 5 else nn.BatchNorm2d
        super().__init__(conv, norm(conv.out_channels))

    def fuse(self: Any) -> None:
        conv, norm = self.pop(0), self.pop(0)
        self.append(fuse_conv_bn_eval(conv, norm, conv.transposed))


@torch.no_grad()
def fused_for_inference(network: Network, device: torch.device) -> Network:
    """Return a frozen copy with its batch norms fused, and its weights cast once."""
    copy = deepcopy(network).eval()
    for module in list(copy.modules()):
        if isinstance(module, ConvNorm):
            module.fuse()
    for module in copy.modules():
        if is_built_in(copy) and isinstance(module, nn.modules.conv._ConvNd | nn.Linear):
            module.to(compute_dtype(device))
    return to_device(copy, device).requires_grad_(False)


def conv_from_grid(
    grid: Float[Tensor, "b 2*s 2*s 2*s"], kernel: Float[Tensor, "c 1 4 4 4"], bias: Tensor | None
) -> Float[Tensor, "b c s s s"]:
    """Return `conv3d(grid, kernel, bias, stride=2, padding=1)`, made fast.

    One channel leaves the vector units idle, so space-to-depth makes eight of each 2^3 block.
    """
    return functional.conv3d(_SpaceToDepth.apply(grid), _block_kernel(kernel), bias)


def conv_to_grid(
    features: Float[Tensor, "b c s s s"], kernel: Float[Tensor, "c 1 4 4 4"]
) -> Float[Tensor, "b 2*s 2*s 2*s"]:
    """Return `conv_transpose3d(features, kernel, stride=2, padding=1)`, by depth-to-space."""
    return _ConvToGrid.apply(features, kernel.to(features.dtype))


class _ConvToGrid(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(features, kernel)
        taps = channels_last(_block_kernel(kernel).flip(2, 3, 4).transpose(0, 1))
        return _DepthToSpace.apply(functional.conv3d(features, taps, padding=1))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        features, kernel = context.saved_tensors
        blocks, taps = _SpaceToDepth.apply(gradient), _block_kernel(kernel)
        to_features = to_kernel = None
        if context.needs_input_grad[1]:
            by_block = conv3d_weight(blocks, taps.shape, features).unflatten(1, (2, 2, 2))
            to_kernel = by_block.permute(0, 4, 1, 5, 2, 6, 3).reshape(kernel.shape)
        if context.needs_input_grad[0]:
            to_features = functional.conv3d(blocks, taps)
        return to_features, to_kernel


class _SpaceToDepth(torch.autograd.Function):
    """Pad a grid by one cell, and make each 2^3 block a voxel with eight channels.

    This and its adjoint shuffle integers, through which autograd would pass no gradient.
    """

    @staticmethod
    def forward(_: Any, grid: Float[Tensor, "b 2*s 2*s 2*s"]) -> Float[Tensor, "b 8 s+1 s+1 s+1"]:
        side = grid.shape[-1] // 2 + 1
        pairs = _pairs(functional.pad(grid, [1] * 6).contiguous()).view(-1, side, 2, side, 2, side)
        blocks = pairs.permute(0, 1, 3, 5, 2, 4).reshape(-1, side, side, side, 4)
        return blocks.view(grid.dtype).movedim(-1, 1)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _DepthToSpace.apply(gradient)


class _DepthToSpace(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, blocks: Float[Tensor, "b 8 s+1 s+1 s+1"]) -> Float[Tensor, "b 2*s 2*s 2*s"]:
        side, innermost = blocks.shape[-1], blocks.movedim(1, -1).contiguous()
        pairs = _pairs(innermost).unflatten(-1, (2, 2)).permute(0, 1, 4, 2, 5, 3)
        return pairs.reshape(-1, 2 * side, 2 * side, side).view(blocks.dtype)[:, 1:-1, 1:-1, 1:-1]

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _SpaceToDepth.apply(gradient)


def _block_kernel(kernel: Float[Tensor, "c 1 4 4 4"]) -> Float[Tensor, "c 8 2 2 2"]:
    taps = kernel.reshape(-1, 2, 2, 2, 2, 2, 2).permute(0, 2, 4, 6, 1, 3, 5)
    return channels_last(taps.reshape(-1, 8, 2, 2, 2))


def _pairs(numbers: Tensor) -> Tensor:
    """View each two neighbours as one integer, which is shuffled several times as fast."""
    return numbers.view({2: torch.int32, 4: torch.int64}[numbers.element_size()])
