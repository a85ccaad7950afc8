"""Whether a shape is in one piece."""

import numpy as np
from jaxtyping import Bool
from scipy import ndimage

from shapehd.voxelize.surface import bounds

_LARGEST_SHARE = 0.99


def is_one_piece(solid: Bool[np.ndarray, "x y z"]) -> bool:
    """Say whether 99% of the voxels are in one component. Voxels connect by their faces."""
    if not solid.any():
        return False
    labels, _ = ndimage.label(inside := solid[bounds(solid)])
    sizes = np.bincount(labels[inside])
    return bool(sizes.max() >= _LARGEST_SHARE * sizes.sum())
