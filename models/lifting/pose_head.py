"""The network that finds where in the world a sketch's surface lies.

Each pixel guesses its own place and normal in the world frame, and says how sure it is. Every
upright camera is scored by how well it turns what is seen into those guesses, and by how square it
makes the faces. The box around the turned surface then settles the scale and the shift.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.models.device import mixed_precision
from shapehd.models.lifting.manhattan import SQUARENESS, squareness, upright_cameras
from shapehd.models.lifting.similarity import Pixels, Placement, Truth
from shapehd.models.networks.layers import Normed

WIDTH = 48
"""Features of a pixel."""

_PLACE_GAIN = 4.0
"""Brings places to about the size of normals."""
_TAIL = 4.0
"""The misfit past which a camera's score falls only by its logarithm."""
_NEAR = (1 + 2 * np.cos(np.radians([3, 10]))).tolist()
"""The traces of turns by those many degrees."""
_STRAYS = 2
"""Pixels that may lie beyond each side of the box."""
_MEASURES = 16


class Placed(NamedTuple):
    placement: Placement
    chances: Float[Tensor, "b 2"]
    """That the rotation is within three degrees, and within ten."""
    squareness: Float[Tensor, "b squareness"]
    features: Float[Tensor, "b n width"]
    figures: dict[str, Tensor]
    """In training, `placing` is a loss."""


class Guesses(NamedTuple):
    features: Float[Tensor, "b n width"]
    world: Float[Tensor, "b n 6"]
    """Each pixel's place and normal."""
    sureness: Float[Tensor, "b n 2"]
    """Of those two, as logarithms."""
    hunch: Float[Tensor, "b 9"]
    """Of the rotation, from the whole sketch."""
    trust: Float[Tensor, "b 1 6+squareness"]
    """In each axis of the seen points and normals, and in each kind of squareness."""

    def pixels(self, seen: Pixels, kind: int = 0) -> Pixels:
        """Return the guesses, weighted by the sureness of the places (0) or the normals (1)."""
        weights = seen.weights * (2 * self.sureness[..., kind, None]).exp()
        return Pixels(self.world[..., :3] / _PLACE_GAIN, self.world[..., 3:], weights)


class Placer(nn.Module):
    """From an encoder's features to a placement."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.whole = nn.Linear(widths[-1], WIDTH + 9 + 6 + SQUARENESS)
        self.sides = nn.ModuleList(nn.Conv2d(width, WIDTH, 1) for width in widths[:0:-1])
        self.blends = nn.ModuleList(
            Normed(nn.Conv2d(WIDTH, WIDTH, size, 1, size // 2, bias=False)) for size in (3, 3, 3, 1)
        )
        self.own = nn.Conv2d(6, WIDTH, 1)
        self.last = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.ReLU(), nn.Conv2d(WIDTH, 8, 1))
        self.context = nn.Linear(widths[-1], WIDTH)
        self.sizer = nn.Sequential(
            nn.Linear(_MEASURES + WIDTH, 128),
            nn.GELU(),
            nn.Linear(128, 128),
            nn.GELU(),
            nn.Linear(128, 4),
        )

    def forward(self, sketch: Tensor, levels: list[Tensor], truth: Truth | None) -> Placed:
        seen, fine = Pixels.of_sketch(sketch), Pixels.of_sketch(sketch, 2)
        guesses, cameras = self.guess(levels, seen), upright_cameras(sketch.device)
        square = squareness(fine.normals, fine.weights)
        scores = camera_scores(seen, guesses, square)
        with torch.no_grad():
            best = scores.nan_to_num().argmax(dim=1)
            traces, odds = cameras[best] @ cameras.T, scores.softmax(dim=1)
            chances = torch.stack([(odds * (traces > near)).sum(dim=1) for near in _NEAR], dim=1)
            rough = Placement.fitted(cameras[best].view(-1, 3, 3), seen, guesses.pixels(seen))
        found = self._resized(rough, fine, chances, levels[-1])
        evidence = chances, square[torch.arange(len(best)), :, best], guesses.features
        if truth is None:
            return Placed(found, *evidence, {})

        true = Pixels(*truth.pixels.split([3, 3, 1], dim=2))
        true = true._replace(weights=true.weights * seen.weights)
        wanted = torch.cat([_PLACE_GAIN * true.points, true.normals], dim=2)
        errors = (guesses.world - wanted).abs().unflatten(2, (2, 3)).mean(dim=3)
        laplace = true.mean(errors * guesses.sureness.exp() - guesses.sureness).mean()
        traces = truth.rotation.flatten(1) @ cameras.T
        choice = functional.cross_entropy(scores, traces.argmax(dim=1))
        taught = Placement.fitted(found.rotation, seen, true)
        drift = found(seen).points - taught(seen).points
        sizing = true.mean(drift.abs()).mean()
        # The decoder must put up with errors that spoil a shape: of the rotation, and of the plane
        # of symmetry. One that is a little too large or too high is as good, and needs no blur.
        sideways = true.mean(drift.detach()).clamp(-0.03, 0.03) * drift.new_tensor([1, 0, 0])
        cosines = (traces.gather(1, best[:, None]) - 1) / 2
        figures = {
            "placing": laplace + 0.2 * choice + 20 * sizing,
            "degrees": cosines.clamp(-1, 1).acos().rad2deg().median(),
            "drift": sizing,
        }
        return Placed(taught._replace(shift=taught.shift + sideways), *evidence, figures)

    def guess(self, levels: list[Tensor], seen: Pixels) -> Guesses:
        with mixed_precision(seen.points):
            parts = self.whole(levels[-1].mean(dim=(2, 3)))
            whole, hunch, trust = parts.split([WIDTH, 9, 6 + SQUARENESS], dim=1)
            features = whole[..., None, None]
            for level, side, blend in zip(levels[:0:-1], self.sides, self.blends, strict=True):
                features = functional.interpolate(features, level.shape[2:]) + side(level)
                features = blend(features).relu_()
            own = torch.cat([_PLACE_GAIN * seen.points, seen.normals], dim=2).mT
            features = features + self.own(own.unflatten(2, features.shape[2:]))
            world, sureness = self.last(features).flatten(2).mT.float().split([6, 2], dim=2)
        trust = (3 * (trust[:, None].float() / 6).tanh()).exp()
        return Guesses(features.flatten(2).mT, world, sureness.clamp(max=4), hunch.float(), trust)

    def _resized(self, rough: Placement, seen: Pixels, chances: Tensor, top: Tensor) -> Placement:
        """Correct the scale and the shift: a whole shape's box is centred, with a diagonal of 1."""
        with mixed_precision(top):
            context = self.context(top.mean(dim=(2, 3))).float()
        placed = rough(seen)
        middle = placed.mean(placed.points)
        points = torch.where(seen.weights > 0.5, placed.points, middle)
        reach = torch.cat([points, -points], dim=2).topk(_STRAYS + 1, dim=1).values[:, -1]
        high, low = reach[:, :3], -reach[:, 3:]
        diagonal = (high - low).norm(dim=1, keepdim=True)
        measures = (
            10 * (high + low),
            5 * (high - low) - 2.5,
            10 * (diagonal - 0.9),
            10 * middle[:, 0],
        )
        pose = rough.rotation[..., 2], chances, 5 * (rough.scale[:, 0] - 0.9), context
        with mixed_precision(top):
            change = self.sizer(torch.cat([*measures, *pose], dim=1)).float()
        growth, move = (0.4 * (change[:, None] / 8).tanh()).split([1, 3], dim=2)
        return Placement(
            rough.rotation, growth.exp() * rough.scale, growth.exp() * rough.shift + move
        )


def camera_scores(
    seen: Pixels, guesses: Guesses, square: Float[Tensor, "b squareness cameras"]
) -> Float[Tensor, "b cameras"]:
    """Return the logits of the upright cameras."""
    places, normals = guesses.pixels(seen, 0), guesses.pixels(seen, 1)
    here, there = (points - places.mean(points) for points in (seen.points, places.points))
    by_places = _PLACE_GAIN**2 * (places.weights * there).mT @ here
    by_normals = (normals.weights * normals.normals).mT @ seen.normals
    in_places, in_normals, in_square = guesses.trust.split([3, 3, SQUARENESS], dim=2)
    evidence = (in_places * by_places + in_normals * by_normals).flatten(1)
    evidence = evidence / seen.weights.sum(dim=1).clamp(min=1) + 2 * guesses.hunch
    # A rotation's fit is the sum of its entries times these, as in a matrix Fisher distribution.
    fits = evidence @ upright_cameras(square.device).T
    # Guesses at a strange shape are sure and wrong, so a bad fit does not rule a camera out.
    misfits = _TAIL * ((fits.amax(dim=1, keepdim=True) - fits) / _TAIL).log1p()
    return (in_square @ square)[:, 0] - misfits
