"""Deforming exemplars to fit a predicted occupancy.

Each axis gets a piecewise linear warp, and those of x and z may change with height. So seats stay
level and faces nearly flat, while legs can splay and backs can lean.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.prior.exemplars import Exemplars, density_penalty
from shapehd.models.recognition.dinov2 import Features
from shapehd.voxelize.surface import bounds, surface_level

# These were chosen on validation shapes.
_BOX_LEVEL = 0.2
_MARGIN = 0.08
"""An exemplar may grow past each side of the prediction's box by this fraction."""
_CELLS = (20, 32, 20)
_KNOTS, _LEVELS = 7, 3
_CANDIDATES = (32, 8)
"""So many exemplars are compared as they are, and the best of them deformed."""
_STEPS, _LEARNING_RATE = 24, 0.008
_STIFFNESS, _SHEAR_STIFFNESS = 0.3, 1.0


class Fit(NamedTuple):
    """An exemplar, and where each knot of the `box` lies in the exemplar's own, from 0 to 1."""

    shape: Float[Tensor, "a b c"]
    box: tuple[slice, ...]
    knots: Float[Tensor, "1 3 levels knots"]
    score: float
    """Its cosine similarity to the occupancy, less penalties on its density and its deformation."""

    def occupancy(self) -> Float[Tensor, "x y z"]:
        """Return the deformed exemplar, in the cells of `box`."""
        size = tuple(span.stop - span.start for span in self.box)
        return _warped(self.shape[None], self.knots, size)[0]

    def points(self) -> Float[Tensor, "n 3"]:
        """Return world-frame points that fill the deformed exemplar, two cells apart."""
        size = tuple((span.stop - span.start) // 2 or 1 for span in self.box)
        cells = (_warped(self.shape[None], self.knots, size)[0] > 0.1).nonzero()
        starts, stops = torch.tensor([(span.start, span.stop) for span in self.box]).T
        return (starts + (cells + 0.5) * (stops - starts) / torch.tensor(size)) / GRID_SIZE - 0.5


@torch.inference_mode(False)
def fit_exemplars(
    exemplars: Exemplars, occupancy: Float[Tensor, "128 128 128"], features: Features | None = None
) -> list[Fit]:
    """Return the exemplars that fit an occupancy best once they are deformed."""
    if not len(exemplars.sizes):
        return []
    tight = bounds((occupancy >= surface_level(occupancy.numpy(), _BOX_LEVEL)).numpy())
    box, starts = [], []
    for span in tight:
        margin = round(_MARGIN * (size := span.stop - span.start))
        box.append(slice(max(span.start - margin, 0), min(span.stop + margin, GRID_SIZE)))
        starts.append((torch.linspace(box[-1].start, box[-1].stop, _KNOTS) - span.start) / size)
    start = torch.stack(starts)[None, :, None].expand(1, 3, _LEVELS, _KNOTS)
    target = _coarse(occupancy[*box]).flatten()[None]
    shapes = list(
        map(exemplars.shape, exemplars.nearest(occupancy[tight], _CANDIDATES[0], features))
    )
    coarse = torch.stack(list(map(_coarse, shapes)))

    def scores(grids: Tensor, change: Tensor) -> Tensor:
        warped = _warped(grids, start + _symmetric(change), _CELLS).flatten(1)
        strain = change.diff(dim=3).square().mean(dim=2).sum(dim=(1, 2))
        shear = change.diff(dim=2).square().mean(dim=3).sum(dim=(1, 2))
        similarity = functional.cosine_similarity(warped, target)
        similarity = similarity - density_penalty(warped.mean(dim=1).detach(), target.mean())
        return similarity - _STIFFNESS * strain - _SHEAR_STIFFNESS * shear

    change = torch.zeros(len(shapes), 3, _LEVELS, _KNOTS)
    kept = scores(coarse, change).argsort(descending=True)[: _CANDIDATES[1]]
    coarse, change = coarse[kept], change[kept].requires_grad_()
    squares, momentum = torch.zeros_like(change), torch.zeros_like(change)
    for step in range(_STEPS):
        with torch.enable_grad():
            final = scores(coarse, change)
            (gradient,) = torch.autograd.grad(final.sum(), change)
        # Each knot moves by its momentum over its root mean square gradient, as in Adam.
        momentum.lerp_(gradient, 0.3)
        squares.lerp_(gradient.square(), 1 / (step + 1))
        change.data += _LEARNING_RATE * momentum / (squares.sqrt() + 1e-8)
    knots = start + _symmetric(change.detach())
    return [
        Fit(shapes[index], tuple(box), own, score)
        for index, own, score in zip(kept.tolist(), knots.split(1), final.tolist(), strict=True)
    ]


def _coarse(box: Float[Tensor, "x y z"]) -> Float[Tensor, "a b c"]:
    return functional.adaptive_avg_pool3d(box[None], _CELLS)[0]


def _symmetric(change: Float[Tensor, "k 3 levels knots"]) -> Float[Tensor, "k 3 levels knots"]:
    """Keep the plane of symmetry in place, and give y one warp for all heights."""
    x, y, z = change.unbind(dim=1)
    return torch.stack([(x - x.flip(2)) / 2, y.mean(dim=1, keepdim=True).expand_as(y), z], dim=1)


def _warped(
    grids: Float[Tensor, "k a b c"], knots: Float[Tensor, "k 3 levels knots"], size: tuple[int, ...]
) -> Float[Tensor, "k x y z"]:
    weights = []
    for axis, (before, after) in enumerate(zip(grids.shape[1:], size, strict=True)):
        heights = _interpolation(_LEVELS, 1 if axis == 1 else size[1])
        positions = heights @ knots[:, axis] @ _interpolation(_KNOTS, after).T
        weights.append(_tents(before * positions - 0.5, before))
    x, y, z = weights
    slices = (y[:, 0] @ grids.transpose(1, 2).flatten(2)).unflatten(2, grids.shape[1::2])
    return (x @ slices @ z.mT).transpose(1, 2)


def _interpolation(knots: int, cells: int) -> Float[Tensor, "cells knots"]:
    return _tents((torch.arange(cells) + 0.5) / cells * (knots - 1), knots)


def _tents(positions: Float[Tensor, "*n"], count: int) -> Float[Tensor, "*n count"]:
    """Return the weights of linear interpolation among `count` samples, with zeros beyond."""
    return (1 - (positions[..., None] - torch.arange(count)).abs()).relu()
