"""A sketch as points, and the similarity that takes them from the camera's frame to the world's."""

from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.cameras import pixel_directions, world_points
from shapehd.models.preprocess import RELIEF_GAIN, Crop
from shapehd.store.view import View

STRIDE = 4
"""A map of places has one for every so many pixels of its sketch, each way."""

_CROP_WIDTH = 0.42
"""Over the distance. A sketch does not say, so it is taken to be a typical render's."""


def centres(count: int, like: Tensor) -> Float[Tensor, "count"]:
    """Return the middles of so many pixels or cells that span -0.5 to 0.5."""
    return (torch.arange(count).to(like) + 0.5) / count - 0.5


class Pixels(NamedTuple):
    points: Float[Tensor, "b n 3"]
    normals: Float[Tensor, "b n 3"]
    weights: Float[Tensor, "b n 1"]
    """0 off the object."""

    @classmethod
    def of_sketch(cls, sketch: Float[Tensor, "b 5 s s"], stride: int = STRIDE) -> Self:
        """Return what the camera sees, in its own frame and in widths of the crop."""
        side = sketch.shape[-1] // stride
        maps = functional.interpolate(sketch, side, mode="nearest-exact").flatten(2).mT
        surface, silhouette = maps[..., :4] / maps[..., 4:].clamp(min=0.05), maps[..., 4:]
        across = centres(side, maps)
        plane = torch.cartesian_prod(across, across).flip(1)
        relief = surface[..., :1] / RELIEF_GAIN
        points = torch.cat([plane * (1 + _CROP_WIDTH * relief), relief], dim=2)
        return cls(points, surface[..., 1:], (2 * silhouette - 0.6).clamp(0, 1))

    def mean(self, values: Float[Tensor, "b n c"]) -> Float[Tensor, "b 1 c"]:
        return (self.weights * values).sum(1, True) / self.weights.sum(1, True).clamp(min=1e-6)


class Placement(NamedTuple):
    """Takes a point p of `Pixels.of_sketch` to `scale * rotation @ p + shift` in the world."""

    rotation: Float[Tensor, "b 3 3"]
    scale: Float[Tensor, "b 1 1"]
    shift: Float[Tensor, "b 1 3"]

    @classmethod
    def fitted(cls, rotation: Float[Tensor, "b 3 3"], seen: Pixels, world: Pixels) -> Self:
        """Match middles, and sizes across the image. A predicted relief is too flat to go by."""
        sides = seen.points, world.points @ rotation
        here, there = (world.mean(points) for points in sides)
        sizes = [world.mean((p - world.mean(p))[..., :2].square()).sum(2, True) for p in sides]
        scale = ((sizes[1] + 1e-9) / (sizes[0] + 1e-9)).sqrt().clamp(0.4, 1.3)
        return cls(rotation, scale, (there - scale * here) @ rotation.mT)

    def __call__(self, seen: Pixels) -> Pixels:
        points = self.scale * seen.points @ self.rotation.mT + self.shift
        return Pixels(points, seen.normals @ self.rotation.mT, seen.weights)

    def seen_at(
        self, places: Float[Tensor, "n 3"]
    ) -> tuple[Float[Tensor, "b 1 n 2"], Float[Tensor, "b n"]]:
        """Return where places lie in the crop, from -1 to 1, and their depth as `Pixels` has it."""
        back = (self.rotation / self.scale).mT
        points = torch.baddbmm(-back @ self.shift.mT, back, places.T.expand(len(back), 3, -1))
        # At a small scale, a corner of the grid may reach the camera.
        distance = (1 + _CROP_WIDTH * points[:, 2:]).clamp_(min=0.2)
        return (2 * points[:, :2] / distance).mT[:, None], points[:, 2]


class Truth(NamedTuple):
    """What training knows of a sketch's place."""

    pixels: Float[Tensor, "b n 7"]
    """The fields of `Pixels`, in the world frame."""
    rotation: Float[Tensor, "b 3 3"]


def true_pixels(view: View, crop: Crop, side: int) -> Float[np.ndarray, "side side 7"]:
    """Return a crop's part of `Truth.pixels`."""
    steps = ((np.arange(side) + 0.5) * crop.side / side).astype(int)
    rows, columns = np.meshgrid(crop.top + steps, crop.left + steps, indexing="ij")
    inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < len(view.ray_depth))
    rows, columns = rows * inside, columns * inside
    ray_depth, pose = view.ray_depth[rows, columns] * inside, view.world_to_camera
    points = world_points(ray_depth, pixel_directions(rows, columns, view.intrinsics), pose)
    normals = view.normal[rows, columns] @ pose[:3, :3]
    return np.dstack([points, normals, inside]) * (ray_depth > 0)[..., None]
