"""Estimating the similarity that takes a sketch from the camera's frame to the world's.

Each pixel regresses its object coordinates (NOCS) and its world normal, with a log-confidence.
Every upright rotation is scored by how well it maps the sketch onto those predictions, and by its
Manhattan-world alignment. The box around the rotated surface then refines scale and translation.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.models.device import mixed_precision
from shapehd.models.lifting.manhattan import (
    MANHATTAN_FEATURES,
    manhattan_alignment,
    upright_rotations,
)
from shapehd.models.lifting.similarity import PointMap, PoseTargets, Similarity
from shapehd.models.networks.layers import ConvNorm

PIXEL_FEATURES = 48

_COORDINATE_GAIN = 4.0
"""Brings object coordinates to about the size of normals."""
_ROBUST_SCALE = 4.0
"""Past this residual, a rotation's score falls only by its logarithm."""
_NEARBY_TRACES = (1 + 2 * np.cos(np.radians([3, 10]))).tolist()
"""The traces of rotations by those many degrees."""
_OUTLIERS = 2
"""The points that may lie beyond each side of the bounding box."""
_BOX_FEATURES = 16


class PoseEstimate(NamedTuple):
    to_world: Similarity
    confidence: Float[Tensor, "b 2"]
    """The probabilities that the rotation is within three degrees, and within ten."""
    manhattan: Float[Tensor, "b manhattan"]
    """The Manhattan-world alignment of the chosen rotation."""
    pixel_features: Float[Tensor, "b n features"]
    loss: Tensor | float = 0
    metrics: dict[str, Tensor] = {}  # noqa: RUF012


class NocsPrediction(NamedTuple):
    pixel_features: Float[Tensor, "b n features"]
    nocs: Float[Tensor, "b n 6"]
    """Each pixel's object coordinates, times the gain, and its normal in the world frame."""
    log_confidence: Float[Tensor, "b n 2"]
    """The negative log-scales of Laplace distributions around those two."""
    rotation_prior: Float[Tensor, "b 9"]
    """The parameters of a matrix Fisher distribution, from the global features."""
    weights: Float[Tensor, "b 1 6+manhattan"]
    """Of each camera axis of the points and of the normals, and of each Manhattan feature."""

    def point_map(self, seen: PointMap, weight_by: int = 0) -> PointMap:
        """Return the predictions, weighted by the confidence of the points (0) or normals (1)."""
        weights = seen.weights * (2 * self.log_confidence[..., weight_by, None]).exp()
        return PointMap(self.nocs[..., :3] / _COORDINATE_GAIN, self.nocs[..., 3:], weights)


class PoseHead(nn.Module):
    """A feature pyramid network for NOCS regression, and the pose solver that follows it."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        width = PIXEL_FEATURES
        self.global_head = nn.Linear(widths[-1], width + 9 + 6 + MANHATTAN_FEATURES)
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in widths[:0:-1])
        self.convs = nn.ModuleList(
            ConvNorm(nn.Conv2d(width, width, size, 1, size // 2, bias=False))
            for size in (3, 3, 3, 1)
        )
        self.point_embedding = nn.Conv2d(6, width, 1)
        self.nocs_head = nn.Sequential(
            nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, 8, 1)
        )
        self.context = nn.Linear(widths[-1], width)
        self.scale_head = nn.Sequential(
            nn.Linear(_BOX_FEATURES + width, 128),
            nn.GELU(),
            nn.Linear(128, 128),
            nn.GELU(),
            nn.Linear(128, 4),
        )

    def forward(
        self, sketch: Tensor, pyramid: list[Tensor], targets: PoseTargets | None
    ) -> PoseEstimate:
        """With `targets`, add the loss, and return the true scale and translation instead."""
        seen, dense = PointMap.from_sketch(sketch), PointMap.from_sketch(sketch, 2)
        predicted, rotations = self.regress(pyramid, seen), upright_rotations(sketch.device)
        manhattan = manhattan_alignment(dense.normals, dense.weights)
        logits = rotation_logits(seen, predicted, manhattan)
        with torch.no_grad():
            best = logits.nan_to_num().argmax(dim=1)
            traces, posterior = rotations[best] @ rotations.T, logits.softmax(dim=1)
            nearby = [(posterior * (traces > least)).sum(dim=1) for least in _NEARBY_TRACES]
            confidence = torch.stack(nearby, dim=1)
            rough = Similarity.fit(rotations[best].view(-1, 3, 3), seen, predicted.point_map(seen))
        to_world = self._refine_scale(rough, dense, confidence, pyramid[-1])
        extras = confidence, manhattan[torch.arange(len(best)), :, best], predicted.pixel_features
        if targets is None:
            return PoseEstimate(to_world, *extras)

        true = PointMap(*targets.nocs.split([3, 3, 1], dim=2))
        true = true._replace(weights=true.weights * seen.weights)
        true_nocs = torch.cat([_COORDINATE_GAIN * true.points, true.normals], dim=2)
        errors = (predicted.nocs - true_nocs).abs().unflatten(2, (2, 3)).mean(dim=3)
        log_confidence = predicted.log_confidence
        nocs_loss = true.mean(errors * log_confidence.exp() - log_confidence).mean()
        traces = targets.rotation.flatten(1) @ rotations.T
        rotation_loss = functional.cross_entropy(logits, traces.argmax(dim=1))
        teacher = Similarity.fit(to_world.rotation, seen, true)
        offsets = to_world(seen).points - teacher(seen).points
        scale_loss = true.mean(offsets.abs()).mean()
        # The decoder must learn to bear the errors that spoil a shape: those of the rotation, and
        # of the plane of symmetry. Other errors of scale and translation would only blur it.
        sideways = true.mean(offsets.detach()).clamp(-0.03, 0.03) * offsets.new_tensor([1, 0, 0])
        teacher = teacher._replace(translation=teacher.translation + sideways)
        loss = nocs_loss + 0.2 * rotation_loss + 20 * scale_loss
        cosines = (traces.gather(1, best[:, None]) - 1) / 2
        degrees = cosines.clamp(-1, 1).acos().rad2deg().median()
        metrics = {"placing": loss, "degrees": degrees, "drift": scale_loss}
        return PoseEstimate(teacher, *extras, loss, metrics)

    def regress(self, pyramid: list[Tensor], seen: PointMap) -> NocsPrediction:
        with mixed_precision(seen.points):
            parts = self.global_head(pyramid[-1].mean(dim=(2, 3)))
            features, prior, weights = parts.split([PIXEL_FEATURES, 9, 6 + MANHATTAN_FEATURES], 1)
            features = features[..., None, None]
            for level, lateral, conv in zip(pyramid[:0:-1], self.laterals, self.convs, strict=True):
                features = functional.interpolate(features, level.shape[2:]) + lateral(level)
                features = conv(features).relu_()
            geometry = torch.cat([_COORDINATE_GAIN * seen.points, seen.normals], dim=2).mT
            features = features + self.point_embedding(geometry.unflatten(2, features.shape[2:]))
            nocs, log_confidence = self.nocs_head(features).flatten(2).mT.float().split([6, 2], 2)
        weights = (3 * (weights[:, None].float() / 6).tanh()).exp()
        return NocsPrediction(
            features.flatten(2).mT, nocs, log_confidence.clamp(max=4), prior.float(), weights
        )

    def _refine_scale(
        self, rough: Similarity, seen: PointMap, confidence: Tensor, top: Tensor
    ) -> Similarity:
        """Correct scale and translation, since a whole shape's box is centred, with diagonal 1."""
        with mixed_precision(top):
            context = self.context(top.mean(dim=(2, 3))).float()
        world = rough(seen)
        centroid = world.mean(world.points)
        points = torch.where(seen.weights > 0.5, world.points, centroid)
        extremes = torch.cat([points, -points], dim=2).topk(_OUTLIERS + 1, dim=1).values[:, -1]
        high, low = extremes[:, :3], -extremes[:, 3:]
        diagonal = (high - low).norm(dim=1, keepdim=True)
        box = 10 * (high + low), 5 * (high - low) - 2.5, 10 * (diagonal - 0.9), 10 * centroid[:, 0]
        pose = rough.rotation[..., 2], confidence, 5 * (rough.scale[:, 0] - 0.9), context
        with mixed_precision(top):
            change = self.scale_head(torch.cat([*box, *pose], dim=1)).float()
        log_scale, shift = (0.4 * (change[:, None] / 8).tanh()).split([1, 3], dim=2)
        scale, translation = log_scale.exp() * rough.scale, log_scale.exp() * rough.translation
        return Similarity(rough.rotation, scale, translation + shift)


def rotation_logits(
    seen: PointMap, predicted: NocsPrediction, manhattan: Float[Tensor, "b manhattan rotations"]
) -> Float[Tensor, "b rotations"]:
    """Score each upright rotation from the camera's frame to the world's."""
    points, normals = predicted.point_map(seen, 0), predicted.point_map(seen, 1)
    source, target = (cloud - points.mean(cloud) for cloud in (seen.points, points.points))
    point_covariance = _COORDINATE_GAIN**2 * (points.weights * target).mT @ source
    normal_covariance = (normals.weights * normals.normals).mT @ seen.normals
    of_points, of_normals, of_manhattan = predicted.weights.split([3, 3, MANHATTAN_FEATURES], dim=2)
    fisher = (of_points * point_covariance + of_normals * normal_covariance).flatten(1)
    fisher = fisher / seen.weights.sum(dim=1).clamp(min=1) + 2 * predicted.rotation_prior
    # Under a matrix Fisher distribution, a rotation's log-likelihood is linear in its entries.
    likelihoods = fisher @ upright_rotations(manhattan.device).T
    # NOCS of an unfamiliar shape are confident and wrong, so a bad fit must not rule a pose out.
    residuals = likelihoods.amax(dim=1, keepdim=True) - likelihoods
    return (of_manhattan @ manhattan)[:, 0] - _ROBUST_SCALE * (residuals / _ROBUST_SCALE).log1p()
