"""Where in the world a sketch's surface lies.

Each pixel guesses its own place and normal in the world frame, and says how sure it is. Every
upright camera is then scored by how well it turns what is seen into those guesses. Most normals of
made things lie along the axes, so they are guessed far better than an angle could be regressed.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.camera import world_to_camera
from shapehd.models.device import mixed_precision
from shapehd.models.layers import Normed
from shapehd.models.preprocess import RELIEF_GAIN, Crop
from shapehd.view import View

SIDE = 32
"""Pixels across a map of guesses."""
CROP_WIDTH = 0.42
"""Over the distance. A sketch does not say, so it is taken to be a typical render's."""

_PLACE_GAIN = 4.0
"""Brings places to about the size of normals."""
_WIDTH = 48
_STEP = 2
"""Degrees between the cameras that are scored."""
_NEAR = 1 + 2 * np.cos(np.radians(8))
"""The trace of a turn by eight degrees."""


class Pixels(NamedTuple):
    points: Float[Tensor, "b n 3"]
    normals: Float[Tensor, "b n 3"]
    weights: Float[Tensor, "b n 1"]
    """0 off the object."""

    @classmethod
    def of_sketch(cls, sketch: Float[Tensor, "b 5 s s"], side: int) -> Self:
        """Return what the camera sees, in its own frame and in widths of the crop."""
        maps = functional.interpolate(sketch, side, mode="nearest-exact").flatten(2).mT
        surface, silhouette = maps[..., :4] / maps[..., 4:].clamp(min=0.05), maps[..., 4:]
        across = (torch.arange(side).to(maps) + 0.5) / side - 0.5
        plane = torch.cartesian_prod(across, across).flip(1)
        relief = surface[..., :1] / RELIEF_GAIN
        points = torch.cat([plane * (1 + CROP_WIDTH * relief), relief], dim=2)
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


class Truth(NamedTuple):
    """What training knows of a sketch's place."""

    pixels: Float[Tensor, "b n 7"]
    """The fields of `Pixels`, in the world frame."""
    rotation: Float[Tensor, "b 3 3"]


class Placed(NamedTuple):
    placement: Placement
    sureness: Float[Tensor, "b 1"]
    """The probability that the rotation is within eight degrees."""
    figures: dict[str, Tensor]
    """In training, `placing` is a loss."""


class Placer(nn.Module):
    """From an encoder's features to a placement."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.whole = nn.Linear(widths[-1], _WIDTH + 15)
        self.sides = nn.ModuleList(nn.Conv2d(width, _WIDTH, 1) for width in widths[:0:-1])
        self.blends = nn.ModuleList(
            Normed(nn.Conv2d(_WIDTH, _WIDTH, size, 1, size // 2, bias=False))
            for size in (3, 3, 3, 1)
        )
        self.own = nn.Conv2d(6, _WIDTH, 1)
        self.last = nn.Sequential(nn.Conv2d(_WIDTH, _WIDTH, 1), nn.ReLU(), nn.Conv2d(_WIDTH, 8, 1))

    def forward(self, sketch: Tensor, levels: list[Tensor], truth: Truth | None) -> Placed:
        seen = Pixels.of_sketch(sketch, SIDE)
        guesses, hunch, trust = self._guess(levels, seen)
        sureness = guesses[..., 6:].clamp(max=4)
        weights = seen.weights * (2 * sureness).exp()
        places = Pixels(guesses[..., :3] / _PLACE_GAIN, guesses[..., 3:6], weights[..., :1])

        # A rotation's score is the sum of its entries times these: a matrix Fisher distribution.
        here, there = (points - places.mean(points) for points in (seen.points, places.points))
        by_places = _PLACE_GAIN**2 * (places.weights * there).mT @ here
        by_normals = (weights[..., 1:] * places.normals).mT @ seen.normals
        trust = (0.5 * trust).exp() / seen.weights.sum(1, True).clamp(min=1)
        evidence = (trust[..., :3] * by_places + trust[..., 3:] * by_normals).flatten(1) + 2 * hunch
        cameras = _upright_cameras(sketch.device)
        scores = evidence @ cameras.T
        with torch.no_grad():
            best = cameras[scores.nan_to_num().argmax(dim=1)]
            chance = (scores.softmax(dim=1) * (best @ cameras.T > _NEAR)).sum(dim=1, keepdim=True)
            found = Placement.fitted(best.view(-1, 3, 3), seen, places)
        if truth is None:
            return Placed(found, chance, {})

        true = Pixels(*truth.pixels.split([3, 3, 1], dim=2))
        true = true._replace(weights=true.weights * seen.weights)
        wanted = torch.cat([_PLACE_GAIN * true.points, true.normals], dim=2)
        errors = (guesses[..., :6] - wanted).abs().unflatten(2, (2, 3)).mean(dim=3)
        laplace = true.mean(errors * sureness.exp() - sureness).mean()
        fisher = (
            scores.logsumexp(dim=1) - (evidence * truth.rotation.flatten(1)).sum(dim=1)
        ).mean()
        cosines = ((best * truth.rotation.flatten(1)).sum(dim=1) - 1) / 2
        figures = {
            "placing": laplace + 0.1 * fisher,
            "degrees": cosines.clamp(-1, 1).acos().rad2deg().median(),
        }
        return Placed(_for_training(found, seen, true), chance, figures)

    def _guess(self, levels: list[Tensor], seen: Pixels) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pixels' places, normals and the logarithms of their sureness; a hunch of the
        rotation from the whole sketch; and how far to trust each axis of what is seen."""
        with mixed_precision(seen.points):
            whole, hunch, trust = self.whole(levels[-1].mean(dim=(2, 3))).split([_WIDTH, 9, 6], 1)
            features = whole[..., None, None]
            for level, side, blend in zip(levels[:0:-1], self.sides, self.blends, strict=True):
                features = functional.interpolate(features, level.shape[2:]) + side(level)
                features = blend(features).relu_()
            own = torch.cat([_PLACE_GAIN * seen.points, seen.normals], dim=2).mT
            features = functional.interpolate(features, SIDE) + self.own(
                own.unflatten(2, (SIDE, -1))
            )
            return self.last(features).flatten(2).mT.float(), hunch.float(), trust[:, None].float()


def _for_training(found: Placement, seen: Pixels, true: Pixels) -> Placement:
    """Keep the errors that spoil a shape: of the rotation, and of the plane of symmetry.

    One that is a little too large or too high is as good, and the decoder must not blur for it.
    """
    taught = Placement.fitted(found.rotation, seen, true)
    sideways = true.mean(found(seen).points - taught(seen).points)[..., 0]
    taught.shift[..., 0] += sideways.clamp(-0.03, 0.03)
    return taught


@cache
def _upright_cameras(device: torch.device) -> Float[Tensor, "cameras 9"]:
    """Return rotations from the camera's frame to the world's."""
    turns = [world_to_camera(azimuth, 0)[:3, :3].T for azimuth in range(0, 360, _STEP)]
    tilts = [turns[0].T @ world_to_camera(0, up)[:3, :3].T for up in range(1 - 90, 90, _STEP)]
    return torch.from_numpy(np.array(turns)[:, None] @ tilts).view(-1, 9).to(device, torch.float32)


def true_pixels(view: View, crop: Crop) -> Float[np.ndarray, "side side 7"]:
    """Return a crop's part of `Truth.pixels`."""
    steps = ((np.arange(SIDE) + 0.5) * crop.side / SIDE).astype(int)
    rows, columns = np.meshgrid(crop.top + steps, crop.left + steps, indexing="ij")
    inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < len(view.ray_depth))
    rows, columns = rows * inside, columns * inside
    ray_depth = (view.ray_depth[rows, columns] * inside)[..., None]
    rays = (
        np.dstack([columns + 0.5, rows + 0.5, np.ones_like(rows)])
        @ np.linalg.inv(view.intrinsics).T
    )
    rotation, shift = view.world_to_camera[:3, :3], view.world_to_camera[:3, 3]
    points = (rays * ray_depth / np.linalg.norm(rays, axis=2, keepdims=True) - shift) @ rotation
    return np.dstack([points, view.normal[rows, columns] @ rotation, inside]) * (ray_depth > 0)
