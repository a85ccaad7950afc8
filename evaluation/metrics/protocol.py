"""IoU, Chamfer distance and EMD after the Pix3D protocol (Sun et al., CVPR 2018), and F-score.

The metrics have two variants. The default does not depend on where a shape lies in its grid, or on
how much of the grid it fills. The `official` one repeats the arithmetic of Pix3D's evaluation
script, which depends on both, and is the only one that may be set beside published results.
"""

from collections.abc import Collection
from functools import reduce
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
SAVED_METRICS = {
    "saved_iou": "saved IoU 32³",
    "saved_chamfer": "saved Chamfer",
    "one_piece": "one piece",
}
"""These describe the shape that a user saves: the occupancy cut at its `surface_level`."""
LOWER_IS_BETTER = ("chamfer", "emd", "saved_chamfer")
EMPTY = np.zeros((4, 4, 4), bool)

_F_DISTANCE = 0.01
_F_POINTS = 65_536
"""The F-score's point clouds are so dense that a chair scores 1.00 against itself."""
_F_QUERIES = 4096
"""Precision and recall are estimated from this many points of each cloud."""


def describe_protocol(official: bool, thresholds_from: str) -> dict[str, Any]:
    """Return the `protocol` field of a summary's rows."""
    return {
        "name": "pix3d" if official else "pix3d-normalised",
        "comparable_with_published": official and thresholds_from == "test sweep",
        "thresholds_from": thresholds_from,
        "surface_level": LEVEL,
        "points": POINTS,
        "fscore_distance": _F_DISTANCE,
        "fscore_points": _F_POINTS,
    }


class PreparedGrid:
    """Holds the resampled grids and the point clouds that `metrics` need, drawn with `seed`."""

    def __init__(
        self,
        occupancy: Shaped[np.ndarray, "x y z"],
        metrics: Collection[str],
        *seed: object,
        official: bool = False,
    ) -> None:
        self._metrics, resample = metrics, resample_official if official else fill_cube
        self._quantised = {
            name: quantise(resample(occupancy, size))
            for name, size in IOU_SIZES.items()
            if name in metrics
        }
        self.is_empty = False
        if set(metrics) - set(IOU_SIZES):
            surface, random = Surface(occupancy, closed=not official), random_for(*seed)
            self._points, self.is_empty = surface.sample(POINTS, random), not surface.triangles
        if "fscore" in metrics:
            dense = surface.sample(_F_POINTS, random)
            self._tree = KDTree(dense, 32, compact_nodes=False, balanced_tree=False)

    def against(self, truth: "PreparedGrid") -> dict[str, Any]:
        """Return each metric. An IoU is an array, with one value for each of `THRESHOLDS`."""
        scores: dict[str, Any] = {
            name: iou_sweep(cells, truth._quantised[name])
            for name, cells in self._quantised.items()
        }
        for name, distance in {"chamfer": chamfer, "emd": earth_movers}.items():
            if name in self._metrics:
                scores[name] = distance(self._points, truth._points)
        if "fscore" in self._metrics:
            precision, recall = self._fraction_near(truth), truth._fraction_near(self)
            scores["fscore"] = 2 * precision * recall / (precision + recall or 1)
        return scores | {"empty": self.is_empty}

    def _fraction_near(self, other: "PreparedGrid") -> float:
        if self.is_empty or other.is_empty:
            return 0
        queries = self._tree.data[:_F_QUERIES]
        return np.isfinite(other._tree.query(queries, distance_upper_bound=_F_DISTANCE)[0]).mean()


def fill_cube(
    occupancy: Shaped[np.ndarray, "x y z"], size: int = 32
) -> Shaped[np.ndarray, "s s s"]:
    """Centre a shape's bounding box in a cube, scale it to fit, and then max-pool it to `size`.

    The box runs through the centres of the outermost voxels, where the surface lies on average.
    An output voxel is the maximum of the input voxels centred inside it, or else the nearest one.
    """
    grid = _cropped(occupancy)
    longest = max(grid.shape) - 1
    # Positions are integers in units of 1 / (2 size) of an input voxel, so nothing is rounded.
    reach = max(longest - size, 0)
    for axis, length in enumerate(grid.shape):
        centres = length * size + (2 * np.arange(size) + 1 - size) * longest
        first = np.maximum((centres - reach - 1) // (2 * size), 0)
        last = np.minimum((centres + reach) // (2 * size), length - 1)
        first, last = first[first <= last], last[first <= last]
        steps = range((last - first).max() + 1)
        grid = reduce(np.maximum, (grid.take(np.minimum(first + n, last), axis) for n in steps))
    return np.pad(grid, [((size - side) // 2,) * 2 for side in grid.shape])


def resample_official(
    occupancy: Shaped[np.ndarray, "x y z"], size: int = 32
) -> Float[np.ndarray, "s s s"]:
    """Max-pool first, then crop and resample trilinearly to fill a cube, as Pix3D's script does.

    The script pools only grids of more than 100 voxels a side, always by 4, and only for 32^3.
    """
    for _ in range(3 if size == 32 and max(occupancy.shape) > 100 else 0):
        blocks = occupancy[: len(occupancy) // 4 * 4].reshape(-1, 4, *occupancy.shape[1:])
        occupancy = np.moveaxis(blocks.max(axis=1), 0, -1) if blocks.size else EMPTY
    grid = _cropped(occupancy).astype(np.float32)
    half = (max(grid.shape) - 1) / 2
    for length in grid.shape:
        # Rounding decides whether a sample on the crop's edge is inside, so keep this arithmetic.
        middle = (length - 1) / 2
        samples = np.linspace(middle - half, middle + half, size)[:, None]
        inside = (samples >= 0) & (samples <= length - 1)
        weights = (1 - np.abs(samples - np.arange(length))).clip(min=0) * inside
        grid = np.tensordot(grid, weights.astype(np.float32), (0, 1))
    return grid


def _cropped(occupancy: Shaped[np.ndarray, "x y z"]) -> Shaped[np.ndarray, "a b c"]:
    return occupancy[bounds(solid)] if (solid := occupancy >= LEVEL).any() else EMPTY


def quantise(occupancy: Shaped[np.ndarray, "s s s"]) -> UInt8[np.ndarray, "s s s"]:
    """Return how many of `THRESHOLDS` each voxel exceeds by more than a rounding error."""
    hundredths = occupancy * np.float32(100 - 1e-4)
    return np.minimum(hundredths.astype(np.uint8), len(THRESHOLDS))


def iou_sweep(
    prediction: UInt8[np.ndarray, "s s s"], truth: UInt8[np.ndarray, "s s s"]
) -> Float[np.ndarray, "thresholds"]:
    """Return the IoU of two `quantise`d grids, with both binarised at each of `THRESHOLDS`."""
    intersection, union = (
        np.bincount(cells[cells > 0], minlength=len(THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]
        for cells in (np.minimum(prediction, truth), np.maximum(prediction, truth))
    )
    return (intersection / np.maximum(union, 1)).astype(np.float32)
