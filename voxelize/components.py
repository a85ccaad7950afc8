"""The connected components of a shape. Voxels connect by their faces."""

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage

from shapehd.voxelize.surface import bounds

_ONE_PIECE = 0.99


def largest_share(solid: Bool[np.ndarray, "x y z"]) -> float:
    """Return the fraction of the voxels that are in the largest component, or 0 for no shape."""
    if not solid.any():
        return 0
    _, sizes = _components(solid[bounds(solid)])
    return float(sizes.max() / sizes.sum())


def is_one_piece(solid: Bool[np.ndarray, "x y z"]) -> bool:
    return largest_share(solid) >= _ONE_PIECE


def _components(
    solid: Bool[np.ndarray, "x y z"],
) -> tuple[Int[np.ndarray, "x y z"], Int[np.ndarray, "labels"]]:
    """Return each voxel's label and each label's size. Empty voxels have label 0, of size 0."""
    labels, _ = ndimage.label(solid)
    return labels, np.bincount(labels[solid])
