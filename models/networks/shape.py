"""The sketch and shape networks of ShapeHD (section 3) and MarrNet."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.device import mixed_precision
from shapehd.models.lifting.network import Lifted, Lifter
from shapehd.models.lifting.similarity import Truth
from shapehd.models.networks.backbones import ResNet
from shapehd.models.networks.layers import Normed, to_cells

Phase = tuple[int, int, int]
"""Selects the cells `[x::stride, y::stride, z::stride]` of a grid."""

_MAPS = 5


class _SkipDecoder(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.ups = nn.ModuleList(
            Normed(nn.ConvTranspose2d(before, after, 2, 2, bias=False))
            for before, after in pairwise(widths)
        )
        self.blends = nn.ModuleList(
            Normed(nn.Conv2d(width, width, 3, 1, 1, bias=False)) for width in widths[1:]
        )
        self.head = nn.Sequential(nn.Conv2d(widths[-1], 4 * _MAPS, 3, 1, 1), nn.PixelShuffle(2))

    def forward(self, levels: list[Tensor]) -> Tensor:
        features = levels.pop()
        for up, blend in zip(self.ups, self.blends, strict=True):
            features = blend(up(features) + levels.pop()).relu_()
        return self.head(features)


class _PaperDecoder(nn.Module):
    """Five 5x5 transposed convolutions, each halving the width. MarrNet's go on with four 1x1."""

    def __init__(self, width: int, marrnet: bool) -> None:
        super().__init__()
        widths = [width >> level for level in range(5 + marrnet)]
        self.layers = nn.Sequential()
        for before, after in pairwise(widths):
            doubling = nn.ConvTranspose2d(before, after, 5, 2, 2, 1, bias=False)
            self.layers.extend([Normed(doubling), nn.ReLU(inplace=True)])
        last = widths[-1]
        for _ in range(3 * marrnet):
            self.layers.extend(
                [Normed(nn.Conv2d(last, last, 1, bias=False)), nn.ReLU(inplace=True)]
            )
        self.layers.append(
            nn.Conv2d(last, _MAPS, 1) if marrnet else nn.ConvTranspose2d(last, _MAPS, 5, 2, 2, 1)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        return self.layers(levels[-1])


class SketchNet(nn.Module):
    """Image to 2.5D sketch."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.encoder = ResNet(3, config)
        widths = self.encoder.widths[::-1]
        self.decoder = (
            _SkipDecoder(widths)
            if config.sketch_decoder == "skip"
            else _PaperDecoder(widths[0], config.sketch_decoder == "marrnet")
        )

    def forward(self, image: Float[Tensor, "b 3 s s"]) -> Float[Tensor, "b 5 s s"]:
        """Return relief and normals, which mean nothing off the object; and silhouette logits."""
        with mixed_precision(image):
            return self.decoder(self.encoder(image)).float()

    def sketch(self, image: Float[Tensor, "b 3 s s"]) -> Float[Tensor, "b 5 s s"]:
        """Return the sketch, laid out as in `preprocess`."""
        surface, logits = self(image).split([4, 1], dim=1)
        silhouette = logits.sigmoid()
        return torch.cat([surface * silhouette, silhouette], dim=1)


class GridDecoder(nn.Module):
    """Code to 128^3 logits. It is the shape network's second half, and the prior's generator.

    Each width adds a layer that doubles the resolution. With fewer than five, the last logits are
    interpolated to 128^3, which places surfaces to a cell but cannot draw the finest parts.

    A `folded` one works on the half with x > 0, and its last layer has channels for either side.
    """

    def __init__(self, config: NetworkConfig, folded: bool = False) -> None:
        super().__init__()
        widths, self.folded = config.decoder_widths, folded
        self.stride, self.gain = config.stride, config.logit_gain
        self.seed = nn.Linear(config.code_size, (4**3 >> folded) * widths[0], bias=False)
        self.layers = nn.Sequential(nn.BatchNorm3d(widths[0]), nn.ReLU(inplace=True))
        for before, after in pairwise((*widths[:-1], widths[-1] << folded)):
            doubling = nn.ConvTranspose3d(before, after, 4, 2, 1, bias=False)
            self.layers.extend([Normed(doubling), nn.ReLU(inplace=True)])
        bound = (8 * widths[-1]) ** -0.5
        self.kernel = nn.Parameter(torch.empty(widths[-1], 1, 4, 4, 4).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.tensor(-3.0))  # Most of any grid is empty.

    def forward(
        self,
        code: Float[Tensor, "b code"],
        phase: Phase | None = None,
        lifted: Lifted | None = None,
    ) -> Float[Tensor, "b x y z"]:
        """Return the logits of all cells, or of those in `phase`, with `lifted` features added."""
        with mixed_precision(code):
            features = self.seed(code).view(len(code), 4 >> self.folded, 4, 4, -1).movedim(4, 1)
            for number, layer in enumerate(self.layers):
                features = layer(features)
                if lifted and number in range(0, 2 * len(lifted.features), 2):
                    features = features + lifted.features[number // 2]
            if self.folded:
                left, right = features.movedim(1, 4).chunk(2, dim=4)
                features = torch.cat([left.flip(1), right], dim=1).movedim(4, 1)
            cells = (
                [slice(first, None, self.stride) for first in phase] if phase else [slice(None)] * 3
            )
            logits = _enlarged(to_cells(features, self.gain * self.kernel), cells)
            if lifted:
                logits = logits + _enlarged(lifted.logits, cells)
        return logits.float() + self.bias


def _enlarged(logits: Float[Tensor, "b s s s"], cells: list[slice]) -> Float[Tensor, "b x y z"]:
    """Interpolate to 128^3, and return some `cells` along each axis."""
    if logits.shape[1] == GRID_SIZE:
        return logits
    x, y, z = (_interpolation(logits.shape[1], logits.device)[:, part] for part in cells)
    return (x.T @ (y.T @ (logits @ z)).flatten(2)).unflatten(2, (y.shape[1], -1))


@cache
def _interpolation(side: int, device: torch.device) -> Float[Tensor, "side 128"]:
    return functional.interpolate(torch.eye(side, device=device)[None], GRID_SIZE, mode="linear")[0]


class Encoding(NamedTuple):
    code: Float[Tensor, "b code"]
    lifted: Lifted | None
    figures: dict[str, Tensor]


class ShapeNet(nn.Module):
    """A sketch's masked depth and normals, or if `direct` an image, to a grid through a code."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.encoder = ResNet(3 if config.direct else 4, config)
        self.code = nn.Linear(self.encoder.widths[-1], config.code_size)
        self.decoder = GridDecoder(config, folded=config.lifts)
        self.lifter = Lifter(self.encoder.widths, config) if config.lifts else None

    def encode(self, maps: Float[Tensor, "b c s s"], truth: Truth | None = None) -> Encoding:
        with mixed_precision(maps):
            levels = self.encoder(maps[:, :4])
            code = self.code(levels[-1].mean(dim=(2, 3))).float()
        return Encoding(code, *(self.lifter(maps, levels, truth) if self.lifter else (None, {})))

    def forward(
        self, maps: Float[Tensor, "b c s s"], phase: Phase | None = None, truth: Truth | None = None
    ) -> tuple[Float[Tensor, "b x y z"], dict[str, Tensor]]:
        """Return the logits and, given the `truth` of the sketches' places, how well they fit."""
        code, lifted, figures = self.encode(maps, truth)
        return self.decoder(code, phase, lifted), figures
