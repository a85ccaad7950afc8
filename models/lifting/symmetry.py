"""Refining a depth map's pose to a fraction of a degree, which detail at 128^3 needs.

The pose head's rotations are 2 degrees apart, and have no roll. The plane of symmetry fixes yaw,
roll and the sideways translation, and Manhattan-world alignment fixes pitch. Both are searches near
the estimate, which they leave alone where the object has no such structure.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.models.lifting.similarity import CropIntrinsics, PointMap, Similarity
from shapehd.models.preprocess import DEPTH_GAIN

_POINTS = 700
# These were chosen on validation shapes.
_PLANE_RANGE = (math.radians(4), math.radians(3), 0.02)
"""The first round's reach in yaw, roll and crop widths. Each later round halves it."""
_ROUNDS = 5
_DEPTH_TOLERANCE = 0.005
"""In crop widths."""
_NORMAL_TOLERANCE = math.radians(1.5)
_FREE_SPACE_WEIGHT, _MANHATTAN_WEIGHT, _PLANE_PRIOR = 3.0, 0.3, 0.01
_PITCH_DEGREES, _PITCH_TOLERANCE, _PITCH_PRIOR = 6, 0.5, 0.12


def refine_by_symmetry(
    sketch: Float[Tensor, "1 5 s s"], intrinsics: CropIntrinsics, estimate: Similarity
) -> Similarity:
    seen = PointMap.from_sketch(sketch, 1, intrinsics)
    (kept,) = (seen.weights[0, :, 0] > 0.9).nonzero(as_tuple=True)
    if not len(kept):
        return estimate
    kept = kept[torch.linspace(0, len(kept) - 1, _POINTS).long()]
    points, normals = seen.points[0, kept], functional.normalize(seen.normals[0, kept], dim=1)
    rotation, scale, translation = (part[0] for part in estimate)
    centroid = points.mean(dim=0)
    placed = (scale * centroid @ rotation.T + translation)[0]
    right, offset = _symmetry_plane(
        sketch, intrinsics, points, normals, rotation, placed[0] / scale.item()
    )
    up = functional.normalize(rotation[1] - (rotation[1] @ right) * right, dim=0)
    rotation = _levelled(torch.stack([right, up, right.cross(up, dim=0)]), normals)
    placed[0] = scale.item() * offset
    return Similarity(rotation[None], scale[None], (placed - scale * centroid @ rotation.T)[None])


def _symmetry_plane(
    sketch: Float[Tensor, "1 5 s s"],
    intrinsics: CropIntrinsics,
    points: Float[Tensor, "n 3"],
    normals: Float[Tensor, "n 3"],
    rotation: Float[Tensor, "3 3"],
    offset: Tensor,
) -> tuple[Float[Tensor, "3"], Tensor]:
    """Return the plane's normal in the camera's frame, and the centroid's distance from it.

    Mirrored points should land on the visible surface or behind it, and never in free space.
    """
    silhouette = sketch[:, 4:]
    surface = torch.where(silhouette > 0.3, sketch[:, :1] / DEPTH_GAIN / silhouette, 1)
    maps = torch.cat([surface, functional.normalize(sketch[:, 1:4], dim=1)], dim=1)
    steps = torch.cartesian_prod(*[torch.linspace(-1, 1, 5).to(sketch)] * 3)
    best, centred = steps.new_zeros(3), points - points.mean(dim=0)
    for reach in (0.5**number for number in range(_ROUNDS)):
        moves, slack = best + reach * steps, max(2 * reach, 1)
        yaw, roll, shift = (moves * moves.new_tensor(_PLANE_RANGE)).split(1, dim=1)
        planes = functional.normalize(rotation[0] + yaw * rotation[2] + roll * rotation[1], dim=1)
        distances, cosines = planes @ centred.T + offset + shift, planes @ normals.T
        images = points.T - 2 * distances[:, None] * planes[..., None]
        in_crop = intrinsics.project(images).transpose(0, 1)
        found = functional.grid_sample(maps, in_crop, "nearest", "border", False)[0].transpose(0, 1)
        in_front = (found[:, 0] - images[:, 2]) / (slack * _DEPTH_TOLERANCE)
        facing = (found[:, 1:] * (normals.T - 2 * cosines[:, None] * planes[..., None])).sum(dim=1)
        tolerance = slack * _NORMAL_TOLERANCE
        # A face of a man-made object tends to be parallel to the plane, or at right angles to it.
        sines = torch.minimum(cosines.square(), 1 - cosines.square()).abs().sqrt()
        scores = (
            _gaussian(in_front) * facing.clamp(min=0) ** 4
            - _FREE_SPACE_WEIGHT * (in_front - 0.5).clamp(0, 1)
            + _MANHATTAN_WEIGHT * _gaussian(sines / tolerance)
        )
        chosen = (scores.mean(dim=1) - _PLANE_PRIOR * moves.square().sum(dim=1)).argmax()
        best = moves[chosen]
    return planes[chosen], offset + shift[chosen, 0]


def _levelled(rotation: Float[Tensor, "3 3"], normals: Float[Tensor, "n 3"]) -> Tensor:
    """Pitch a rotation until most surface is horizontal or vertical."""
    x, y, z = rotation @ normals.T
    pitches = torch.linspace(-_PITCH_DEGREES, _PITCH_DEGREES, 121).to(normals)
    apart = (torch.atan2(z, y).rad2deg() - pitches[:, None] + 45) % 90 - 45
    aligned = ((1 - x.square()) * _gaussian(apart / _PITCH_TOLERANCE)).mean(dim=1)
    pitch = pitches[((aligned + 0.02).log() - _PITCH_PRIOR * pitches.square()).argmax()].deg2rad()
    right, up, back = rotation
    cosine, sine = pitch.cos(), pitch.sin()
    return torch.stack([right, cosine * up + sine * back, cosine * back - sine * up])


def _gaussian(values: Tensor) -> Tensor:
    # The clamp keeps the result from being subnormal, which is slow.
    return (-values.square().clamp(max=50) / 2).exp()
