"""ShapeHD's networks (section 3). Presets change their widths and depths, and nothing else."""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.frames import GRID_SIZE
from shapehd.models.device import channels_last, mixed_precision

Phase = tuple[int, int, int]
"""Selects the cells `[x::stride, y::stride, z::stride]` of a grid."""

_LOGIT_GAIN = 4.0
"""Sure cells need logits of about 10, which unit-sized features would take long to reach."""


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        nn.init.constant_(self.bn2.weight, 0.3)  # A block that starts near identity trains faster.
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (self.downsample(features) + change).relu_()


class ResNet(nn.Module):
    """ResNet-18 without its classifier, at any width."""

    def __init__(self, inputs: int, config: NetworkConfig) -> None:
        super().__init__()
        width = config.encoder_width
        self.widths = [width, width, 2 * width, 4 * width, 8 * width]
        self.conv1 = nn.Conv2d(inputs, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                _Block(before, after, after // before),
                *(_Block(after, after, 1) for _ in range(config.encoder_blocks - 1)),
            )
            for before, after in pairwise(self.widths)
        )

    def forward(self, maps: Float[Tensor, "b c s s"]) -> list[Tensor]:
        """Return the features at 1/2, 1/4, 1/8, 1/16 and 1/32 of the size."""
        levels = [self.bn1(self.conv1(channels_last(maps))).relu_()]
        features = functional.max_pool2d(levels[0], 3, 2, 1)
        for layer in self.layers:
            levels.append(features := layer(features))
        return levels


class SketchNet(nn.Module):
    """Image to 2.5D sketch, with skip connections as in the released code."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.encoder = ResNet(3, config)
        widths = self.encoder.widths[::-1]
        self.ups = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(before, after, 2, 2, bias=False), nn.BatchNorm2d(after)
            )
            for before, after in pairwise(widths)
        )
        self.blends = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)
            )
            for width in widths[1:]
        )
        self.head = nn.Sequential(nn.Conv2d(widths[-1], 5 * 4, 3, 1, 1), nn.PixelShuffle(2))

    def forward(
        self, image: Float[Tensor, "b 3 s s"]
    ) -> tuple[Float[Tensor, "b 4 s s"], Float[Tensor, "b 1 s s"]]:
        """Return relief and normals, which mean nothing off the object; and silhouette logits."""
        with mixed_precision(image):
            levels = self.encoder(image)
            features = levels.pop()
            for up, blend in zip(self.ups, self.blends, strict=True):
                features = blend(up(features) + levels.pop())
            maps = self.head(features)
        surface, logits = maps.float().split([4, 1], dim=1)
        return surface, logits

    def sketch(self, image: Float[Tensor, "b 3 s s"]) -> Float[Tensor, "b 5 s s"]:
        """Return the sketch, laid out as in `preprocess`."""
        surface, logits = self(image)
        silhouette = logits.sigmoid()
        return torch.cat([surface * silhouette, silhouette], dim=1)


class _ToLogits(nn.Module):
    """A transposed convolution (kernel 4, stride 2, padding 1) to one channel, made fast.

    One output channel leaves the vector units idle, so the eight cells of each 2^3 block are
    computed as channels, and then shuffled into place.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, 8, 2, padding=1, bias=False)

    def forward(self, features: Float[Tensor, "b c s s s"]) -> Float[Tensor, "b 2*s 2*s 2*s"]:
        blocks = self.conv(features).unflatten(1, (2, 2, 2))
        side = 2 * blocks.shape[-1]
        cells = blocks.permute(0, 4, 1, 5, 2, 6, 3).reshape(-1, side, side, side)
        return cells[:, 1:-1, 1:-1, 1:-1]


class GridDecoder(nn.Module):
    """Code to 128^3 logits. It is the shape network's second half, and the prior's generator.

    Each width adds a layer that doubles the resolution. With fewer than five, the last logits are
    interpolated to 128^3, which places surfaces to a cell but cannot draw the finest parts.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths = config.decoder_widths
        self.stride = config.stride
        self.seed = nn.Linear(config.code_size, 4**3 * widths[0], bias=False)
        self.layers = nn.Sequential()
        doublings = [nn.ConvTranspose3d(a, b, 4, 2, 1, bias=False) for a, b in pairwise(widths)]
        for width, doubling in zip(widths, [*doublings, _ToLogits(widths[-1])], strict=True):
            self.layers.extend([nn.BatchNorm3d(width), nn.ReLU(inplace=True), doubling])
        self.bias = nn.Parameter(torch.tensor(-3.0))  # Most of any grid is empty.
        identity = torch.eye(GRID_SIZE // self.stride)[None]
        weights = functional.interpolate(identity, GRID_SIZE, mode="linear")[0]
        self.interpolation = nn.Buffer(weights, persistent=False)

    def forward(
        self, code: Float[Tensor, "b code"], phase: Phase | None = None
    ) -> Float[Tensor, "b x y z"]:
        """Return the logits of all cells, or of those in `phase`."""
        with mixed_precision(code):
            features = self.seed(code).view(len(code), 4, 4, 4, -1).permute(0, 4, 1, 2, 3)
            logits = self.layers(features)
        logits = _LOGIT_GAIN * logits.float() + self.bias
        if self.stride == 1:
            return logits
        for axis in range(3):
            cells = slice(phase[axis], None, self.stride) if phase else slice(None)
            logits = torch.tensordot(logits, self.interpolation[:, cells], ([1], [0]))
        return logits


class ShapeNet(nn.Module):
    """Masked depth and normals to a grid in the world frame, through a short code."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.encoder = ResNet(4, config)
        self.code = nn.Linear(self.encoder.widths[-1], config.code_size)
        self.decoder = GridDecoder(config)

    def forward(
        self, sketch: Float[Tensor, "b 5 s s"], phase: Phase | None = None
    ) -> Float[Tensor, "b x y z"]:
        with mixed_precision(sketch):
            code = self.code(self.encoder(sketch[:, :4])[-1].mean(dim=(2, 3)))
        return self.decoder(code, phase)


class Critic(nn.Module):
    """Scores how natural a shape is, from the cells of one `Phase`.

    It has no batch norm, which would tie together the samples whose gradients are penalised.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise((1, *config.critic_widths)):
            self.layers.extend([nn.Conv3d(before, after, 4, 2, 1), nn.LeakyReLU(0.2)])
        self.layers.append(nn.Conv3d(config.critic_widths[-1], 1, 4))

    def forward(self, occupancy: Float[Tensor, "b x y z"]) -> Float[Tensor, "b"]:
        with mixed_precision(occupancy):
            return self.layers(channels_last(occupancy[:, None])).flatten().float()
