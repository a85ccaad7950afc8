"""The Pix3D protocol's metrics (Sun et al., CVPR 2018), and the F-score."""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped, UInt8
from scipy.spatial import KDTree

from shapehd.evaluation.metrics.emd import earth_movers
from shapehd.seeds import random_for
from shapehd.voxelize.clouds import LEVEL, POINTS, Surface, chamfer
from shapehd.voxelize.surface import bounds

THRESHOLDS = np.arange(1, 50) / 100
IOU_SIZES = {"iou": 32, "iou_128": 128}
METRICS = {
    "iou": "IoU 32³",
    "iou_128": "IoU 128³",
    "chamfer": "Chamfer",
    "emd": "EMD",
    "fscore": "F-score",
}
LOWER_IS_BETTER = ("chamfer", "emd")

_F_DISTANCE = 0.01
_F_POINTS = 65_536
"""So dense that a chair scores 1.00 against itself."""
_F_PROBES = 4096
"""Of those points are looked up in the other cloud."""

PROTOCOL = {
    "name": "pix3d",
    "surface_level": LEVEL,
    "points": POINTS,
    "fscore_distance": _F_DISTANCE,
    "fscore_points": _F_POINTS,
}


class Measured:
    """A grid in the forms that some `metrics` compare. Its points follow from `seed`."""

    def __init__(
        self, occupancy: Shaped[np.ndarray, "x y z"], metrics: Collection[str], *seed: object
    ) -> None:
        self._metrics = metrics
        self._passed = {
            name: thresholds_passed(align(occupancy, size))
            for name, size in IOU_SIZES.items()
            if name in metrics
        }
        self.is_empty = False
        if set(metrics) - set(IOU_SIZES):
            surface, random = Surface(occupancy), random_for(*seed)
            self._points, self.is_empty = surface.sample(POINTS, random), not surface.triangles
        if "fscore" in metrics:
            dense = surface.sample(_F_POINTS, random)
            self._tree = KDTree(dense, 32, compact_nodes=False, balanced_tree=False)

    def against(self, truth: "Measured") -> dict[str, Any]:
        """Return the scores. An IoU is a sweep, with one value for each of `THRESHOLDS`."""
        scores: dict[str, Any] = {
            name: iou_sweep(passed, truth._passed[name]) for name, passed in self._passed.items()
        }
        for name, distance in {"chamfer": chamfer, "emd": earth_movers}.items():
            if name in self._metrics:
                scores[name] = distance(self._points, truth._points)
        if "fscore" in self._metrics:
            precision, recall = self._share_near(truth), truth._share_near(self)
            scores["fscore"] = 2 * precision * recall / (precision + recall or 1)
        return scores | {"empty": self.is_empty}

    def _share_near(self, other: "Measured") -> float:
        if self.is_empty or other.is_empty:
            return 0
        probes = self._tree.data[:_F_PROBES]
        return np.isfinite(other._tree.query(probes, distance_upper_bound=_F_DISTANCE)[0]).mean()


def align(occupancy: Shaped[np.ndarray, "x y z"], size: int = 32) -> Float[np.ndarray, "s s s"]:
    """Max-pool a grid to `size`, and resample it so that the object is centred and fills a cube."""
    pooled = _max_pooled(occupancy, max(occupancy.shape) // size)
    if not (solid := pooled >= LEVEL).any():
        return np.zeros((size,) * 3, np.float32)
    aligned = pooled[bounds(solid)].astype(np.float32)
    half = (max(aligned.shape) - 1) / 2
    for length in aligned.shape:
        # Rounding decides whether a point on the crop's edge is inside, so keep this arithmetic.
        middle = (length - 1) / 2
        places = np.linspace(middle - half, middle + half, size)[:, None]
        inside = (places >= 0) & (places <= length - 1)
        weights = (1 - np.abs(places - np.arange(length))).clip(min=0) * inside
        aligned = np.tensordot(aligned, weights.astype(np.float32), (0, 1))
    return aligned


def _max_pooled(grid: np.ndarray, factor: int) -> np.ndarray:
    for _ in range(3 * (factor > 1)):
        if rest := -len(grid) % factor:
            grid = np.pad(grid, [(0, rest), (0, 0), (0, 0)])
        grid = np.moveaxis(grid.reshape(-1, factor, *grid.shape[1:]).max(axis=1), 0, -1)
    return grid


def thresholds_passed(aligned: Float[np.ndarray, "s s s"]) -> UInt8[np.ndarray, "s s s"]:
    """Return how many of `THRESHOLDS` each cell is above. One that rounding lifted is not."""
    hundredths = aligned * np.float32(100 - 1e-4)
    return np.minimum(hundredths.astype(np.uint8), len(THRESHOLDS))


def iou_sweep(
    prediction: UInt8[np.ndarray, "s s s"], truth: UInt8[np.ndarray, "s s s"]
) -> Float[np.ndarray, "thresholds"]:
    """Return the IoU with both grids cut at each threshold, given their `thresholds_passed`."""
    both, either = (
        np.bincount(cells[cells > 0], minlength=len(THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]
        for cells in (np.minimum(prediction, truth), np.maximum(prediction, truth))
    )
    return (both / np.maximum(either, 1)).astype(np.float32)
