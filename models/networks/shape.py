"""The shape completion network of ShapeHD (section 3) and MarrNet."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.networks.backbones import ResNet
from shapehd.models.networks.interfaces import Latent, ShapeContext, ShapeNetwork, ShapeOutput
from shapehd.models.networks.layers import ConvNorm, conv_to_grid
from shapehd.models.networks.subgrid import WHOLE_GRID, Subgrid, upsample


class ShapeEncoder(ShapeNetwork):
    """A ResNet from masked depth and normals, or from an image, to a shape code."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.encoder = ResNet(config.shape_channels, config)
        self.code = nn.Linear(self.encoder.widths[-1], config.code_size)

    def code_and_pyramid(
        self, maps: Float[Tensor, "b c s s"], features: Tensor | None = None
    ) -> tuple[Float[Tensor, "b code"], list[Tensor]]:
        with mixed_precision(maps):
            pyramid = self.encoder(maps[:, : self.config.shape_channels], features)
            return self.code(pyramid[-1].mean(dim=(2, 3))).float(), pyramid

    def encoder_features(self, maps: Float[Tensor, "b c s s"]) -> Float[Tensor, "b f h w"]:
        return self.code_and_pyramid(maps)[1][-1]


class ShapeNet(ShapeEncoder):
    """The paper's network: the encoder, then a voxel decoder that sees the code alone."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.decoder = VoxelDecoder(config)

    def forward(self, maps: Float[Tensor, "b c s s"], context: ShapeContext) -> ShapeOutput:
        code, _ = self.code_and_pyramid(maps, context.features)
        return ShapeOutput(self.decoder(code, context.subgrid))

    def encode(self, maps: Float[Tensor, "1 c s s"], context: ShapeContext) -> Latent:
        return Latent(self.code_and_pyramid(maps, context.features)[0], self.decoder)


class VoxelDecoder(nn.Module):
    """Transposed 3D convolutions from a code to 128^3 logits. It is the prior's generator too.

    Each width adds a layer that doubles the resolution. With fewer than five, the last logits are
    interpolated to 128^3, which places surfaces to a cell but cannot draw the finest parts.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths, self.gain = config.decoder_widths, config.logit_gain
        self.project = nn.Linear(config.code_size, 4**3 * widths[0], bias=False)
        self.layers = upconvolutions(widths)
        self.kernel, self.bias = output_layer(widths[-1])

    def forward(
        self, code: Float[Tensor, "b code"], subgrid: Subgrid = WHOLE_GRID
    ) -> Float[Tensor, "b x y z"]:
        with mixed_precision(code):
            features = self.project(code).view(len(code), 4, 4, 4, -1).movedim(4, 1)
            logits = conv_to_grid(self.layers(features), self.gain * self.kernel)
            return upsample(logits, subgrid).float() + self.bias


def upconvolutions(widths: Sequence[int]) -> nn.Sequential:
    """Return a norm and a ReLU for the first width, and a doubling layer to each of the others."""
    layers = nn.Sequential(nn.BatchNorm3d(widths[0]), nn.ReLU(inplace=True))
    for before, after in pairwise(widths):
        upconv = nn.ConvTranspose3d(before, after, 4, 2, 1, bias=False)
        layers.extend([ConvNorm(upconv), nn.ReLU(inplace=True)])
    return layers


def output_layer(width: int) -> tuple[nn.Parameter, nn.Parameter]:
    """Return the kernel for `conv_to_grid`, and a bias that starts most of a grid empty."""
    bound = (8 * width) ** -0.5
    kernel = torch.empty(width, 1, 4, 4, 4).uniform_(-bound, bound)
    return nn.Parameter(kernel), nn.Parameter(torch.tensor(-3.0))
