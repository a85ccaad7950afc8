"""The world frame and its grid.

The world has +Y up, and an object faces -Z, centred on its bounding box, whose diagonal is 1.
The grid is indexed [x, y, z] and covers [-0.5, 0.5]^3, so any rotation of an object fits.
"""

from typing import Literal

import numpy as np
from jaxtyping import Float

from shapehd.errors import ShapeHDError

GRID_SIZE = 128

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]


def to_cells(points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    """Convert world points to grid coordinates, in which cell i spans i to i + 1."""
    return (points + 0.5) * GRID_SIZE


def to_world(
    triangles: Float[np.ndarray, "n 3 3"], up: Axis, front: Axis
) -> Float[np.ndarray, "n 3 3"]:
    """Turn, centre and scale triangles whose own `up` and `front` axes are given."""
    points = world_rotation(up, front) @ triangles.reshape(-1, 3).T
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    diagonal = np.linalg.norm(high - low)
    if not 0 < diagonal < np.inf:
        raise ShapeHDError("its vertices are all in one place, or not finite")
    points -= (low + high) / 2
    points /= diagonal
    return np.ascontiguousarray(points.T, np.float32).reshape(-1, 3, 3)


def world_rotation(up: Axis, front: Axis) -> Float[np.ndarray, "3 3"]:
    y, z = _unit(up), -_unit(front)
    return np.array([np.cross(y, z), y, z])


def _unit(axis: Axis) -> Float[np.ndarray, "3"]:
    return np.eye(3)["xyz".index(axis[-1])] * (-1 if axis.startswith("-") else 1)
