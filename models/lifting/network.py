"""The lifted shape network, in which the visible surface bypasses the shape code.

It estimates the camera's pose, unprojects the sketch into a feature volume in the world frame, and
completes that with a 3D U-Net. The U-Net works on a folded volume: the half with x > 0, with
channels for each cell and for its mirror image.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.lifting import feature_volume
from shapehd.models.lifting.manhattan import MANHATTAN_FEATURES
from shapehd.models.lifting.pose_head import PIXEL_FEATURES, PoseEstimate, PoseHead
from shapehd.models.lifting.similarity import PointMap, Similarity
from shapehd.models.networks.interfaces import Latent, ShapeContext, ShapeOutput
from shapehd.models.networks.layers import ConvNorm, conv_to_grid
from shapehd.models.networks.shape import ShapeEncoder, output_layer, upconvolutions
from shapehd.models.networks.subgrid import WHOLE_GRID, Subgrid, upsample

_POSE_LOSS_WEIGHT = 0.05
_MAX_CARVING = 16.0
"""The most that space carving subtracts from a logit."""


class Lifted(NamedTuple):
    skips: list[Tensor]
    """The U-Net's skip connections, from 4^3 up."""
    carving: Float[Tensor, "b n n n"]
    """Negative logits for the space that the camera sees through."""


class LiftedShapeNet(ShapeEncoder):
    needs_pose_targets = True

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.decoder = FoldedDecoder(config)
        self.lifter = Lifter(self.encoder.widths, config)

    def forward(self, maps: Float[Tensor, "b 5 s s"], context: ShapeContext) -> ShapeOutput:
        code, lifted, pose = self.lift(maps, context)
        logits = self.decoder(code, lifted, context.subgrid)
        return ShapeOutput(logits, _POSE_LOSS_WEIGHT * pose.loss, pose.metrics)

    def encode(self, maps: Float[Tensor, "1 5 s s"], context: ShapeContext) -> Latent:
        code, lifted, pose = self.lift(maps, context)
        return Latent(code, partial(self.decoder, lifted=lifted), pose.to_world)

    def lift(
        self,
        maps: Float[Tensor, "b 5 s s"],
        context: ShapeContext,
        correct_pose: Callable[[Similarity], Similarity] | None = None,
    ) -> tuple[Float[Tensor, "b code"], Lifted, PoseEstimate]:
        """Return the decoder's two inputs, and the pose at which the sketch was unprojected."""
        code, pyramid = self.code_and_pyramid(maps, context.features)
        pose = self.lifter.pose_head(maps, pyramid, context.pose_targets)
        if correct_pose:
            pose = pose._replace(to_world=correct_pose(pose.to_world))
        return code, self.lifter(maps, pyramid, pose), pose


class Lifter(nn.Module):
    """The pose head, the unprojection, and the contracting half of the U-Net."""

    def __init__(self, encoder_widths: list[int], config: NetworkConfig) -> None:
        super().__init__()
        widths = config.decoder_widths[-2::-1]
        self.side, self.pose_head = 4 << len(widths), PoseHead(encoder_widths)
        self.gates = nn.Linear(encoder_widths[-1] + 2 + MANHATTAN_FEATURES, 2 * widths[0])
        self.pixel_projection = nn.Linear(PIXEL_FEATURES, widths[0])
        self.downs = nn.ModuleList(
            ConvNorm(nn.Conv3d(before, after, 2, 2, bias=False))
            for before, after in pairwise((feature_volume.CHANNELS, *widths))
        )
        # oneDNN's bf16 weight gradient is wrong for a kernel of three on a depth of two.
        kernels = [3] * (len(widths) - 1) + [(1, 3, 3)]
        self.convs = nn.ModuleList(
            ConvNorm(nn.Conv3d(width, width, kernel, padding="same", bias=False))
            for width, kernel in zip(widths, kernels, strict=True)
        )
        self.carving = nn.Parameter(torch.zeros(MANHATTAN_FEATURES + 1))

    def forward(
        self, sketch: Float[Tensor, "b 5 s s"], pyramid: list[Tensor], pose: PoseEstimate
    ) -> Lifted:
        geometry = feature_volume.geometry_volume(sketch, pose.to_world, self.side)
        points = pose.to_world(PointMap.from_sketch(sketch))
        with mixed_precision(sketch):
            features = 2 * self.pixel_projection(pose.pixel_features)
            learned = feature_volume.splat(points, features, self.side // 2)
            # FiLM gating lets the code count for more where the sketch or the pose is poor.
            pooled = pyramid[-1].mean(dim=(2, 3))
            condition = torch.cat([pooled, 8 * pose.confidence - 4, 2 * pose.manhattan - 2], 1)
            gain, bias = self.gates(condition)[..., None, None, None].chunk(2, dim=1)
            volume = torch.addcmul(bias, self.downs[0](geometry) + learned, 2 * gain.sigmoid())
            skips = [self.convs[0](volume.relu())]
            for down, conv in zip(self.downs[1:], self.convs[1:], strict=True):
                skips.append(conv(down(skips[-1].relu()).relu_()))
        # The decoder knows the training shapes, and only unfamiliar ones need carving. So its
        # strength may depend on how clean the normals are, but not on what the sketch shows.
        strength = 4 * functional.pad(pose.manhattan - 1, (0, 1), value=1) @ self.carving
        free = feature_volume.free_space(sketch, pose.to_world)
        carved = strength.sigmoid().view(-1, 1, 1, 1) * free
        return Lifted(skips[::-1], -_MAX_CARVING * carved)


class FoldedDecoder(nn.Module):
    """The expanding half of the U-Net: a voxel decoder that unfolds before its last layer."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        (*widths, last), self.gain = config.decoder_widths, config.logit_gain
        self.project = nn.Linear(config.code_size, 2 * 4 * 4 * widths[0], bias=False)
        self.layers = upconvolutions([*widths, 2 * last])
        self.kernel, self.bias = output_layer(last)

    def forward(
        self, code: Float[Tensor, "b code"], lifted: Lifted, subgrid: Subgrid = WHOLE_GRID
    ) -> Float[Tensor, "b x y z"]:
        with mixed_precision(code):
            features, skips = self.project(code), list(lifted.skips)
            features = features.view(len(code), 2, 4, 4, -1).movedim(4, 1)
            for layer in self.layers:
                features = layer(features)
                if skips and not isinstance(layer, nn.ReLU):
                    features = features + skips.pop(0)
            left, right = features.movedim(1, 4).chunk(2, dim=4)
            features = torch.cat([left.flip(1), right], dim=1).movedim(4, 1)
            logits = upsample(conv_to_grid(features, self.gain * self.kernel), subgrid)
            return (logits + upsample(lifted.carving, subgrid)).float() + self.bias
