"""Lifting a sketch's surface into the grid, so that it need not pass through the code."""

from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.lifting import feature_volume
from shapehd.models.lifting.manhattan import SQUARENESS
from shapehd.models.lifting.pose_head import WIDTH, Placer
from shapehd.models.lifting.similarity import Pixels, Truth
from shapehd.models.networks.layers import Normed

_MOST_CARVING = 16.0
"""Logits that free space may lose."""


class Lifted(NamedTuple):
    """What a folded decoder adds to its own."""

    features: list[Tensor]
    """From 4^3 up."""
    logits: Float[Tensor, "b s s s"]


class Lifter(nn.Module):
    """From a sketch to features at the decoder's resolutions: the down half of a U-Net."""

    def __init__(self, encoder_widths: list[int], config: NetworkConfig) -> None:
        super().__init__()
        widths = config.decoder_widths[-2::-1]
        self.side, self.placer = 4 << len(widths), Placer(encoder_widths)
        self.gates = nn.Linear(encoder_widths[-1] + 2 + SQUARENESS, 2 * widths[0])
        self.learned = nn.Linear(WIDTH, widths[0])
        self.downs = nn.ModuleList(
            Normed(nn.Conv3d(before, after, 2, 2, bias=False))
            for before, after in pairwise((feature_volume.CHANNELS, *widths))
        )
        # oneDNN's bf16 gradient is garbage for a kernel of three on a depth of two.
        kernels = [3] * (len(widths) - 1) + [(1, 3, 3)]
        self.blends = nn.ModuleList(
            Normed(nn.Conv3d(width, width, kernel, padding="same", bias=False))
            for width, kernel in zip(widths, kernels, strict=True)
        )
        self.carving = nn.Parameter(torch.zeros(SQUARENESS + 1))

    def forward(
        self, sketch: Float[Tensor, "b 5 s s"], levels: list[Tensor], truth: Truth | None
    ) -> tuple[Lifted, dict[str, Tensor]]:
        placement, chances, square, features, figures = self.placer(sketch, levels, truth)
        seen = feature_volume.evidence(sketch, placement, self.side)
        pixels = placement(Pixels.of_sketch(sketch))
        with mixed_precision(sketch):
            learned = feature_volume.scattered(pixels, 2 * self.learned(features), self.side // 2)
            # A rough sketch, or an unsure pose, lets the code count for more.
            whole = torch.cat([levels[-1].mean(dim=(2, 3)), 8 * chances - 4, 2 * square - 2], 1)
            gain, bias = self.gates(whole)[..., None, None, None].chunk(2, dim=1)
            volume = torch.addcmul(bias, self.downs[0](seen) + learned, 2 * gain.sigmoid())
            skips = [self.blends[0](volume.relu())]
            for down, blend in zip(self.downs[1:], self.blends[1:], strict=True):
                skips.append(blend(down(skips[-1].relu()).relu_()))
        # Training shapes never ask for this, as the decoder knows them. Strange ones do, so its
        # force may depend on how exact the sketch is, but not on what it shows.
        force = (4 * functional.pad(square - 1, (0, 1), value=1) @ self.carving).sigmoid()
        carved = force.view(-1, 1, 1, 1) * feature_volume.free_space(sketch, placement)
        return Lifted(skips[::-1], -_MOST_CARVING * carved), figures
