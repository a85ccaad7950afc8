"""Grid to points, and the Chamfer distance, under the Pix3D protocol (Sun et al., CVPR 2018)."""

import numpy as np
from jaxtyping import Float, Shaped
from scipy.spatial import KDTree

from shapehd.voxelize.surface import isosurface

POINTS = 1024
LEVEL = 0.1


def surface_points(
    occupancy: Shaped[np.ndarray, "s s s"], random: np.random.Generator
) -> Float[np.ndarray, "1024 3"]:
    """Sample the surface at 0.1, centred on its box and scaled to a longest side of 1.

    As in the official script, every triangle is equally likely. A grid with no surface gives
    points at the centre alone, so that it scores badly instead of dropping out of a mean.
    """
    vertices, faces = isosurface(occupancy, LEVEL)
    if not len(faces):
        return np.zeros((POINTS, 3))
    corners = vertices[faces[random.choice(len(faces), POINTS, replace=len(faces) < POINTS)]]
    points = np.einsum("nc,ncd->nd", random.dirichlet((1, 1, 1), POINTS), corners)
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) / ((high - low).max() or 1)


def chamfer(a: Float[np.ndarray, "n 3"], b: Float[np.ndarray, "m 3"]) -> float:
    """Return the sum of the two mean distances, unsquared, from one cloud to the other."""
    return float(KDTree(b).query(a)[0].mean() + KDTree(a).query(b)[0].mean())
