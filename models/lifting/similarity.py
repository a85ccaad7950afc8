"""A sketch as points, and the similarity that takes them from the camera's frame to the world's."""

from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.cameras import pixel_directions, ray_length, world_points
from shapehd.models.preprocess import DEPTH_GAIN, Crop
from shapehd.store.view import View

STRIDE = 4
"""A point map has one point for every so many pixels of its sketch, each way."""


class CropIntrinsics(NamedTuple):
    """Where a crop lies on the plane z = 1. A photo does not say, and gets these defaults."""

    width: float = 0.42
    right: float = 0
    down: float = 0

    @classmethod
    def of(cls, crop: Crop, image_shape: tuple[int, ...], focal_px: float) -> Self:
        height, width = image_shape[:2]
        x, y = crop.left + (crop.side - width) / 2, crop.top + (crop.side - height) / 2
        return cls(crop.side / focal_px, x / focal_px, y / focal_px)

    def project(self, points: Float[Tensor, "b 3 n"]) -> Float[Tensor, "b 1 n 2"]:
        """Return where the points of a `PointMap` lie in the crop, from -1 to 1."""
        across, z_offset = points[:, :2], points[:, 2:]
        across = across - z_offset * points.new_tensor([[self.right], [self.down]])
        # At a small scale, a corner of the grid may reach the camera.
        distance = (1 + self.width * z_offset).clamp_(min=0.2)
        return (2 * across / distance).mT[:, None]


UNKNOWN_INTRINSICS = CropIntrinsics()


def centres(count: int, like: Tensor) -> Float[Tensor, "count"]:
    """Return the centres of `count` pixels or cells that span -0.5 to 0.5."""
    return (torch.arange(count).to(like) + 0.5) / count - 0.5


class PointMap(NamedTuple):
    """One weighted, oriented point for each pixel, row by row."""

    points: Float[Tensor, "b n 3"]
    normals: Float[Tensor, "b n 3"]
    weights: Float[Tensor, "b n 1"]
    """They are 0 off the object."""

    @classmethod
    def from_sketch(
        cls,
        sketch: Float[Tensor, "b 5 s s"],
        stride: int = STRIDE,
        intrinsics: CropIntrinsics = UNKNOWN_INTRINSICS,
    ) -> Self:
        """Unproject a sketch. Points have the camera's axes, and the crop's centre and width."""
        side = sketch.shape[-1] // stride
        maps = functional.interpolate(sketch, side, mode="nearest-exact").flatten(2).mT
        surface, silhouette = maps[..., :4] / maps[..., 4:].clamp(min=0.05), maps[..., 4:]
        across = centres(side, maps)
        plane = torch.cartesian_prod(across, across).flip(1)
        z_offset = surface[..., :1] / DEPTH_GAIN
        width, *centre = intrinsics
        plane = plane * (1 + width * z_offset) + z_offset * maps.new_tensor(centre)
        points = torch.cat([plane, z_offset], dim=2)
        return cls(points, surface[..., 1:], (2 * silhouette - 0.6).clamp(0, 1))

    def mean(self, values: Float[Tensor, "b n c"]) -> Float[Tensor, "b 1 c"]:
        return (self.weights * values).sum(1, True) / self.weights.sum(1, True).clamp(min=1e-6)


class Similarity(NamedTuple):
    """Takes a sketch's point p to `scale * rotation @ p + translation` in the world frame."""

    rotation: Float[Tensor, "b 3 3"]
    scale: Float[Tensor, "b 1 1"]
    translation: Float[Tensor, "b 1 3"]

    @classmethod
    def fit(cls, rotation: Float[Tensor, "b 3 3"], seen: PointMap, world: PointMap) -> Self:
        """Match centroids, and spreads in the image plane. Predicted depth is too flat to use."""
        clouds = seen.points, world.points @ rotation
        source, target = (world.mean(points) for points in clouds)
        spreads = [world.mean((p - world.mean(p))[..., :2].square()).sum(2, True) for p in clouds]
        scale = ((spreads[1] + 1e-9) / (spreads[0] + 1e-9)).sqrt().clamp(0.4, 1.3)
        return cls(rotation, scale, (target - scale * source) @ rotation.mT)

    def __call__(self, seen: PointMap) -> PointMap:
        points = self.scale * seen.points @ self.rotation.mT + self.translation
        return PointMap(points, seen.normals @ self.rotation.mT, seen.weights)

    def project(
        self, world: Float[Tensor, "n 3"], intrinsics: CropIntrinsics = UNKNOWN_INTRINSICS
    ) -> tuple[Float[Tensor, "b 1 n 2"], Float[Tensor, "b n"]]:
        """Return where world points lie in the crop, from -1 to 1, and their z in a `PointMap`."""
        inverse = (self.rotation / self.scale).mT
        columns = world.T.expand(len(inverse), 3, -1)
        points = torch.baddbmm(-inverse @ self.translation.mT, inverse, columns)
        return intrinsics.project(points), points[:, 2]

    def split(self) -> list["Similarity"]:
        """Return each example's own, as a batch of one."""
        return [Similarity(*parts) for parts in zip(*(part.split(1) for part in self), strict=True)]


class PoseTargets(NamedTuple):
    """The ground truth on which the pose head is trained."""

    nocs: Float[Tensor, "b n 7"]
    """The fields of a `PointMap`, in the world frame."""
    rotation: Float[Tensor, "b 3 3"]
    """From the camera's frame to the world's."""


MIRROR_CAMERA = np.array([1, -1, 1, 1, -1, -1, -1, 1, 1, -1, 1, 1, 1, -1, 1, 1], np.float32)
"""Multiplies a `true_camera` into that of the mirrored view."""


def true_camera(
    view: View, ray_depth: Float[np.ndarray, "h w"], crop: Crop
) -> Float[np.ndarray, "16"]:
    """Return the `CropIntrinsics` and then the `Similarity` of the sketch of a view's depth."""
    rows, columns = ray_depth.nonzero()
    inside = (np.minimum(rows - crop.top, columns - crop.left) >= 0) & (
        np.maximum(rows - crop.top, columns - crop.left) < crop.side
    )
    rays = pixel_directions(rows[inside], columns[inside], view.intrinsics)
    z_depth = ray_depth[rows[inside], columns[inside]] / ray_length(rays)
    mean = z_depth.mean() if len(z_depth) else view.world_to_camera[2, 3]
    intrinsics = CropIntrinsics.of(crop, ray_depth.shape, view.intrinsics[0, 0])
    centre = mean * np.array([intrinsics.right, intrinsics.down, 1])
    rotation = view.world_to_camera[:3, :3].T
    translation = rotation @ (centre - view.world_to_camera[:3, 3])
    return np.r_[intrinsics, rotation.ravel(), intrinsics.width * mean, translation].astype("f4")


def true_nocs(view: View, crop: Crop, side: int) -> Float[np.ndarray, "side side 7"]:
    """Return a crop's part of `PoseTargets.nocs`."""
    steps = ((np.arange(side) + 0.5) * crop.side / side).astype(int)
    rows, columns = np.meshgrid(crop.top + steps, crop.left + steps, indexing="ij")
    inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < len(view.ray_depth))
    rows, columns = rows * inside, columns * inside
    ray_depth, pose = view.ray_depth[rows, columns] * inside, view.world_to_camera
    points = world_points(ray_depth, pixel_directions(rows, columns, view.intrinsics), pose)
    normals = view.normal[rows, columns] @ pose[:3, :3]
    return np.dstack([points, normals, inside]) * (ray_depth > 0)[..., None]
