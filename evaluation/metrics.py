"""IoU under the Pix3D protocol (Sun et al., CVPR 2018)."""

import numpy as np
from jaxtyping import Float, Shaped

from shapehd.voxelize.clouds import LEVEL
from shapehd.voxelize.surface import bounds

THRESHOLDS = np.arange(1, 50) / 100

_SIZE = 32


def align(occupancy: Shaped[np.ndarray, "128 128 128"]) -> Float[np.ndarray, "32 32 32"]:
    """Max-pool a grid to 32^3, and resample it so that the object is centred and fills the cube."""
    pooled = occupancy
    for _ in range(3):
        pooled = np.moveaxis(pooled.reshape(_SIZE, -1, *pooled.shape[1:]).max(axis=1), 0, -1)
    if not (solid := pooled >= LEVEL).any():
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
