"""The 2.5D sketch estimator of ShapeHD (section 3) and MarrNet."""

from itertools import pairwise

from jaxtyping import Float
from torch import Tensor, nn

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.networks.backbones import ResNet
from shapehd.models.networks.interfaces import SketchNetwork
from shapehd.models.networks.layers import ConvNorm

_MAPS = 5


class SketchNet(SketchNetwork):
    """A ResNet encoder, and a decoder to depth, normals and silhouette."""

    reads_features = True

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.encoder = ResNet(3, config)
        widths = self.encoder.widths[::-1]
        self.decoder = (
            _SkipDecoder(widths)
            if config.sketch_decoder == "skip"
            else _PaperDecoder(widths[0], config.sketch_decoder == "marrnet")
        )

    def forward(
        self, image: Float[Tensor, "b 3 s s"], features: Tensor | None = None
    ) -> Float[Tensor, "b 5 s s"]:
        with mixed_precision(image):
            return self.decoder(self.encoder(image, features)).float()


class _PaperDecoder(nn.Module):
    """Five 5x5 transposed convolutions, each halving the width. MarrNet's go on with four 1x1."""

    def __init__(self, width: int, marrnet: bool) -> None:
        super().__init__()
        widths = [width >> level for level in range(5 + marrnet)]
        self.layers = nn.Sequential()
        for before, after in pairwise(widths):
            upconv = nn.ConvTranspose2d(before, after, 5, 2, 2, 1, bias=False)
            self.layers.extend([ConvNorm(upconv), nn.ReLU(inplace=True)])
        last = widths[-1]
        for _ in range(3 * marrnet):
            pointwise = nn.Conv2d(last, last, 1, bias=False)
            self.layers.extend([ConvNorm(pointwise), nn.ReLU(inplace=True)])
        self.layers.append(
            nn.Conv2d(last, _MAPS, 1) if marrnet else nn.ConvTranspose2d(last, _MAPS, 5, 2, 2, 1)
        )

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        return self.layers(pyramid[-1])


class _SkipDecoder(nn.Module):
    """A U-Net decoder with additive skip connections."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.ups = nn.ModuleList(
            ConvNorm(nn.ConvTranspose2d(before, after, 2, 2, bias=False))
            for before, after in pairwise(widths)
        )
        self.convs = nn.ModuleList(
            ConvNorm(nn.Conv2d(width, width, 3, 1, 1, bias=False)) for width in widths[1:]
        )
        self.head = nn.Sequential(nn.Conv2d(widths[-1], 4 * _MAPS, 3, 1, 1), nn.PixelShuffle(2))

    def forward(self, pyramid: list[Tensor]) -> Tensor:
        features = pyramid.pop()
        for up, conv in zip(self.ups, self.convs, strict=True):
            features = conv(up(features) + pyramid.pop()).relu_()
        return self.head(features)
