"""Lifting a sketch's surface into the grid, so that it need not pass through the code."""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.layers import Normed
from shapehd.models.placing import CROP_WIDTH, Pixels, Placement, Placer, Truth
from shapehd.models.preprocess import RELIEF_GAIN

_CHANNELS = 16


class Lifter(nn.Module):
    """From a sketch to features at each of the decoder's resolutions: the down half of a U-Net."""

    def __init__(self, encoder_widths: list[int], config: NetworkConfig) -> None:
        super().__init__()
        widths = config.decoder_widths[::-1]
        self.side, self.placer = 2 << len(widths), Placer(encoder_widths)
        self.gates = nn.Linear(encoder_widths[-1] + 1, _CHANNELS)
        self.first = nn.Conv3d(_CHANNELS, widths[0], 1)
        self.downs = nn.ModuleList(
            nn.Sequential(
                Normed(nn.Conv3d(before, after, 2, 2, bias=False)),
                nn.ReLU(inplace=True),
                Normed(nn.Conv3d(after, after, 3, 1, 1, bias=False)),
            )
            for before, after in pairwise((_CHANNELS, *widths[1:]))
        )

    def forward(
        self, sketch: Float[Tensor, "b 5 s s"], levels: list[Tensor], truth: Truth | None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return the features, from 4^3 up, and the placer's figures."""
        placement, sureness, figures = self.placer(sketch, levels, truth)
        volume = lifted(sketch, placement, self.side)
        with mixed_precision(sketch):
            # A rough sketch, or an unsure pose, lets the code count for more.
            whole = torch.cat([levels[-1].mean(dim=(2, 3)), 8 * sureness - 4], dim=1)
            gates = 2 * self.gates(whole).sigmoid()
            volume = volume.to(gates.dtype) * gates[..., None, None, None]
            features = [self.first(volume)]
            for down in self.downs:
                features.append(down(volume))
                volume = features[-1].relu()
        return features[::-1], figures


@torch.no_grad()
def lifted(
    sketch: Float[Tensor, "b 5 s s"], placement: Placement, side: int
) -> Float[Tensor, "b 16 side side side"]:
    """Return eight channels for each cell, and then those of its mirror image.

    They say whether surface is seen there, where exactly, its normal, and whether it is hidden.
    """
    count, size = len(sketch), sketch.shape[-1]
    placed = placement(Pixels.of_sketch(sketch, size))
    cells = (placed.points + 0.5) * side
    kept = ((placed.weights[..., 0] > 0) & ((cells > 0) & (cells < side)).all(dim=2)).nonzero(
        as_tuple=True
    )
    cells, weights = cells[kept], placed.weights[kept]
    x, y, z = cells.long().unbind(dim=1)
    values = torch.cat([torch.ones_like(weights), 3 * cells.frac() - 1.5, placed.normals[kept]], 1)
    volume = sketch.new_zeros(count, side, side, side, 8)
    volume.view(-1, 8)[:, :7].index_add_(
        0, ((kept[0] * side + x) * side + y) * side + z, weights * values
    )
    volume *= 3 / volume[..., :1].clamp(min=(size / side) ** 2 / 4)
    volume[..., 7] = _hidden(sketch, placement, side).view(count, side, side, side)
    mirror = volume.flip(1) * volume.new_tensor([1, -1, 1, 1, -1, 1, 1, 1])
    return torch.cat([volume, mirror], dim=4).movedim(4, 1)


def _hidden(
    sketch: Float[Tensor, "b 5 s s"], placement: Placement, side: int
) -> Float[Tensor, "b cells"]:
    across = (torch.arange(side).to(sketch) + 0.5) / side - 0.5
    centres = torch.cartesian_prod(across, across, across)
    points = (centres - placement.shift) @ (placement.rotation / placement.scale)
    plane = points[..., :2] / (1 + CROP_WIDTH * points[..., 2:])
    maps = functional.grid_sample(sketch[:, ::4], 2 * plane[:, None], align_corners=False)
    relief, silhouette = maps[:, :, 0].unbind(dim=1)
    behind = (silhouette * points[..., 2] - relief / RELIEF_GAIN) * side
    return behind.clamp(min=0).minimum(silhouette)
