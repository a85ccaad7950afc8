"""Layers that several networks share."""

from copy import deepcopy
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv3d_weight
from torch.nn.utils.fusion import fuse_conv_bn_eval

from shapehd.models.device import Network, best_device, channels_last, place, precision


class Normed(nn.Sequential):
    """A convolution, and the batch norm that `frozen` folds into it."""

    def __init__(self, conv: nn.modules.conv._ConvNd) -> None:
        norm = nn.BatchNorm3d if conv.weight.ndim == 5 else nn.BatchNorm2d
        super().__init__(conv, norm(conv.out_channels))

    def fold(self: Any) -> None:
        conv, norm = self.pop(0), self.pop(0)
        self.append(fuse_conv_bn_eval(conv, norm, conv.transposed))


@torch.no_grad()
def frozen(network: Network) -> Network:
    """Return a copy that only predicts, with its norms folded in and its weights cast once."""
    copy, device = deepcopy(network).eval(), best_device()
    for module in list(copy.modules()):
        if isinstance(module, Normed):
            module.fold()
    for module in copy.modules():
        if isinstance(module, nn.modules.conv._ConvNd | nn.Linear):
            module.to(precision(device))
    return place(copy, device).requires_grad_(False)


def from_cells(
    cells: Float[Tensor, "b 2*s 2*s 2*s"], kernel: Float[Tensor, "c 1 4 4 4"], bias: Tensor | None
) -> Float[Tensor, "b c s s s"]:
    """Return `conv3d(cells, kernel, bias, stride=2, padding=1)`, made fast.

    A lone channel leaves the vector units idle, so the eight cells of a 2^3 block become channels.
    No gradient reaches `cells`.
    """
    return functional.conv3d(_blocks(cells), _block_kernel(kernel), bias)


def to_cells(
    features: Float[Tensor, "b c s s s"], kernel: Float[Tensor, "c 1 4 4 4"]
) -> Float[Tensor, "b 2*s 2*s 2*s"]:
    """Return `conv_transpose3d(features, kernel, stride=2, padding=1)`, by the same means."""
    return _ToCells.apply(features, kernel.to(features.dtype))


class _ToCells(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(features, kernel)
        taps = channels_last(_block_kernel(kernel).flip(2, 3, 4).transpose(0, 1))
        blocks = functional.conv3d(features, taps, padding=1).movedim(1, -1).contiguous()
        side = blocks.shape[1]
        pairs = _pairs(blocks).unflatten(-1, (2, 2)).permute(0, 1, 4, 2, 5, 3)
        return pairs.reshape(-1, 2 * side, 2 * side, side).view(blocks.dtype)[:, 1:-1, 1:-1, 1:-1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (features, kernel), (to_features, to_kernel) = (
            context.saved_tensors,
            context.needs_input_grad,
        )
        blocks, taps = _blocks(gradient), _block_kernel(kernel)
        if to_kernel:
            by_block = conv3d_weight(blocks, taps.shape, features).unflatten(1, (2, 2, 2))
            kernel = by_block.permute(0, 4, 1, 5, 2, 6, 3).reshape(kernel.shape)
        return functional.conv3d(
            blocks, taps
        ) if to_features else None, kernel if to_kernel else None


def _blocks(cells: Float[Tensor, "b 2*s 2*s 2*s"]) -> Float[Tensor, "b 8 s+1 s+1 s+1"]:
    side = cells.shape[-1] // 2 + 1
    pairs = _pairs(functional.pad(cells, [1] * 6).contiguous()).view(-1, side, 2, side, 2, side)
    blocks = pairs.permute(0, 1, 3, 5, 2, 4).reshape(-1, side, side, side, 4)
    return blocks.view(cells.dtype).movedim(-1, 1)


def _block_kernel(kernel: Float[Tensor, "c 1 4 4 4"]) -> Float[Tensor, "c 8 2 2 2"]:
    taps = kernel.reshape(-1, 2, 2, 2, 2, 2, 2).permute(0, 2, 4, 6, 1, 3, 5)
    return channels_last(taps.reshape(-1, 8, 2, 2, 2))


def _pairs(numbers: Tensor) -> Tensor:
    """View each two neighbours as one integer, which is shuffled several times as fast."""
    return numbers.view({2: torch.int32, 4: torch.int64}[numbers.element_size()])
