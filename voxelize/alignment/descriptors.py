"""Describing a grid by its six orthographic depth maps, in a form that is cheap to turn."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from scipy.spatial import ConvexHull

from shapehd.voxelize.alignment.turns import (
    AXES,
    BACK,
    BOTTOM,
    FRONT,
    LEFT,
    RIGHT,
    ROTATIONS,
    SIDES,
    TOP,
)
from shapehd.voxelize.rotate import grid_to_world
from shapehd.voxelize.surface import bounds

_CELLS = 10
DESCRIPTOR = np.dtype(
    [("surfaces", "<f2", (6, _CELLS**3)), ("extents", "<f4", 3), ("prior", "<f4", len(AXES))]
)
"""A descriptor has a histogram of the surface seen from each side, over the shape's own bounding
box; the logarithms of that box's sides; and the log-odds that each turn is the right one."""

_TURNED_CELLS = np.array(
    [grid_to_world(np.arange(_CELLS**3).reshape((_CELLS,) * 3), *axes).ravel() for axes in AXES]
)
_EXTENT_WEIGHT = 0.39

_PRIOR: dict[int, dict[str, float]] = {
    TOP: {"contact": 3, "support": -1.5, "depth": -2, "symmetry": -1.5},
    BOTTOM: {"support": 2.5, "feet": 3, "flatness": 2, "symmetry": -1.5},
    FRONT: {"coverage": -2.5, "support": -1, "flatness": -0.5, "detail": 1.5},
    BACK: {"coverage": -2.5, "contact": 3, "depth": 1, "detail": -0.5},
    LEFT: {"symmetry": 4},
    RIGHT: {"symmetry": 4},
}
"""A manufactured object stands on its feet, is mirror-symmetric, and has a plain back.

These weights and the next are a sparse logistic regression's, on generated and CC0 models.
"""
_TOP_LEANS_BACK, _BASE_LEANS_BACK = 9, -3


def describe(grid: Bool[np.ndarray, "128 128 128"]) -> np.ndarray:
    """Return the `DESCRIPTOR` of a grid that is not empty."""
    solid, descriptor = grid[bounds(grid)], np.zeros((), DESCRIPTOR)
    cues, histograms = [], []
    for side in range(6):
        axis, is_negative = divmod(side, 2)
        away = np.moveaxis(solid if is_negative else np.flip(solid, axis), axis, 2)
        covered, depth = away.max(axis=2), away.argmax(axis=2)
        cues.append(_cues(away, covered, depth))
        voxels = list(np.nonzero(covered))
        voxels.insert(axis, depth[covered] if is_negative else away.shape[2] - 1 - depth[covered])
        cells = (np.transpose(voxels) + 0.5) * _CELLS // solid.shape @ [_CELLS**2, _CELLS, 1]
        counts = np.bincount(cells.astype(int), minlength=_CELLS**3).reshape((_CELLS,) * 3)
        histograms.append(ndimage.gaussian_filter(counts / covered.size, 0.8).ravel())
    descriptor["surfaces"] = np.sqrt(histograms / np.sum(histograms))
    descriptor["extents"] = np.log(solid.shape) - np.log(solid.shape).mean()

    points = (np.argwhere(solid)[::7] + 0.5) / solid.shape - 0.5
    for turn, (sides, rotation) in enumerate(zip(SIDES, ROTATIONS, strict=True)):
        odds = sum(w * cues[sides[s]][cue] for s, own in _PRIOR.items() for cue, w in own.items())
        height, backward = rotation[1:] @ points.T
        for weight, part in ((_TOP_LEANS_BACK, height > 0.3), (_BASE_LEANS_BACK, height < -0.3)):
            odds += weight * backward[part].sum() / max(part.sum(), 1)
        descriptor["prior"][turn] = odds
    return descriptor


def distances(shapes: np.ndarray, others: np.ndarray) -> Float[np.ndarray, "shapes 24 others"]:
    """Return the squared distance of each of `shapes`, in each turn, from each of `others`."""
    fixed = _vectors(others, 0)
    lengths = np.square(_vectors(shapes, 0)).sum(axis=1)[:, None] + np.square(fixed).sum(axis=1)
    products = [_vectors(shapes, turn) @ fixed.T for turn in range(len(AXES))]
    return (lengths[:, None] - 2 * np.stack(products, axis=1)).clip(0)


def _vectors(shapes: np.ndarray, turn: int) -> Float[np.ndarray, "shapes length"]:
    cells = (SIDES[turn, :, None] * _CELLS**3 + _TURNED_CELLS[turn]).ravel()
    surfaces = shapes["surfaces"].reshape(len(shapes), -1).take(cells, axis=1)
    extents = _EXTENT_WEIGHT * shapes["extents"][:, SIDES[turn, ::2] // 2]
    return np.hstack([surfaces, extents])


def _cues(
    away: Bool[np.ndarray, "a b away"], covered: Bool[np.ndarray, "a b"], depth: np.ndarray
) -> dict[str, float]:
    """Measure one side of a shape, given its depth map. Each cue is between 0 and 1."""
    contact = covered & (depth <= 1)
    corners = np.argwhere(contact & ~ndimage.binary_erosion(contact))[:, None] + [*np.ndindex(2, 2)]
    relief = np.where(covered, depth, away.shape[2])
    is_bent = np.any([ndimage.correlate1d(relief, [1, -2, 1], axis) for axis in (0, 1)], axis=0)
    mirrored = np.count_nonzero(away & away[..., ::-1]) / np.count_nonzero(away)
    return {
        "coverage": covered.mean(),
        "contact": np.sqrt(contact.mean()),
        "support": ConvexHull(corners.reshape(-1, 2)).volume / covered.size,
        "feet": min(ndimage.label(contact)[1], 4) / 4,
        "depth": depth[covered].mean() / away.shape[2],
        "flatness": np.bincount(depth[covered]).max() / covered.sum(),
        "detail": np.sqrt((is_bent & ndimage.binary_erosion(covered)).sum() / covered.sum()),
        "symmetry": -np.log(1.02 - mirrored) / 4,
    }
