"""The connected components of a shape. Voxels connect by their faces."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from shapehd.voxelize.surface import bounds

_ONE_PIECE = 0.99
_CRUMB = 0.05
"""A component with less than this fraction of the largest's voxels is a crumb."""


def largest_share(solid: Bool[np.ndarray, "x y z"]) -> float:
    """Return the fraction of the voxels that are in the largest component, or 0 for no shape."""
    if not solid.any():
        return 0
    _, sizes = _components(solid[bounds(solid)])
    return float(sizes.max() / sizes.sum())


def is_one_piece(solid: Bool[np.ndarray, "x y z"]) -> bool:
    return largest_share(solid) >= _ONE_PIECE


def without_crumbs(
    occupancy: Float[np.ndarray, "x y z"], level: float
) -> Float[np.ndarray, "x y z"]:
    """Return a copy in which small components are emptied, and closed cavities are filled."""
    cleaned = occupancy.astype(np.float32)
    if (solid := cleaned > level).any():
        box = bounds(solid)
        labels, sizes = _components(solid[box])
        cleaned[box][solid[box] & (sizes < _CRUMB * sizes.max())[labels]] = 0
        air, _ = ndimage.label(np.pad(cleaned[box] <= level, 1, constant_values=True))
        cleaned[box][air[1:-1, 1:-1, 1:-1] > 1] = cleaned.max()
    return cleaned


def _components(
    solid: Bool[np.ndarray, "x y z"],
) -> tuple[Int[np.ndarray, "x y z"], Int[np.ndarray, "labels"]]:
    """Return each voxel's label and each label's size. Empty voxels have label 0, of size 0."""
    labels, _ = ndimage.label(solid)
    return labels, np.bincount(labels[solid])
