"""IoU and Chamfer distance under the Pix3D protocol (Sun et al., CVPR 2018)."""

import numpy as np
from jaxtyping import Float, Shaped
from scipy.spatial import KDTree

from shapehd.voxelize.surface import bounds, isosurface

THRESHOLDS = np.arange(1, 50) / 100
POINTS = 1024

_SIZE = 32
_LEVEL = 0.1


def align(occupancy: Shaped[np.ndarray, "128 128 128"]) -> Float[np.ndarray, "32 32 32"]:
    """Max-pool a grid to 32^3, and resample it so that the object is centred and fills the cube."""
    pooled = occupancy
    for _ in range(3):
        pooled = np.moveaxis(pooled.reshape(_SIZE, -1, *pooled.shape[1:]).max(axis=1), 0, -1)
    if not (solid := pooled >= _LEVEL).any():
        return np.zeros(pooled.shape)
    aligned = pooled[bounds(solid)].astype(np.float64)
    half = (max(aligned.shape) - 1) / 2
    for length in aligned.shape:
        # Rounding decides whether a point on the crop's edge is inside, so keep this arithmetic.
        middle = (length - 1) / 2
        places = np.linspace(middle - half, middle + half, _SIZE)[:, None]
        inside = (places >= 0) & (places <= length - 1)
        weights = (1 - np.abs(places - np.arange(length))).clip(min=0) * inside
        aligned = np.tensordot(aligned, weights, (0, 1))
    return aligned


def iou_sweep(
    prediction: Float[np.ndarray, "32 32 32"], truth: Float[np.ndarray, "32 32 32"]
) -> Float[np.ndarray, "thresholds"]:
    """Return the IoU of two aligned grids, with both cut at each of `THRESHOLDS`."""
    both, either = (
        cells.size - np.searchsorted(np.sort(cells, axis=None), THRESHOLDS, side="right")
        for cells in (np.minimum(prediction, truth), np.maximum(prediction, truth))
    )
    return both / np.maximum(either, 1)


def surface_points(
    occupancy: Shaped[np.ndarray, "s s s"], random: np.random.Generator
) -> Float[np.ndarray, "1024 3"]:
    """Sample the surface at 0.1, centred on its box and scaled to a longest side of 1.

    As in the official script, every triangle is equally likely. A grid with no surface gives
    points at the centre alone, so that it scores badly instead of dropping out of a mean.
    """
    vertices, faces = isosurface(occupancy, _LEVEL)
    if not len(faces):
        return np.zeros((POINTS, 3))
    corners = vertices[faces[random.choice(len(faces), POINTS, replace=len(faces) < POINTS)]]
    points = np.einsum("nc,ncd->nd", random.dirichlet((1, 1, 1), POINTS), corners)
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) / ((high - low).max() or 1)


def chamfer(a: Float[np.ndarray, "n 3"], b: Float[np.ndarray, "m 3"]) -> float:
    """Return the sum of the two mean distances, unsquared, from one cloud to the other."""
    return float(KDTree(b).query(a)[0].mean() + KDTree(a).query(b)[0].mean())
