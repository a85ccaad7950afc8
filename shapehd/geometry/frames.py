"""The world frame and its grid.

The world has +Y up, and an object faces -Z, centred on its bounding box, whose diagonal is 1.
The grid is indexed [x, y, z] and covers [-0.5, 0.5]^3, so any rotation of an object fits.
"""

import re
from typing import Literal, cast, get_args

import numpy as np
from jaxtyping import Float

from shapehd.errors import ShapeHDError

GRID_SIZE = 128

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]


def parse_axis(text: str) -> Axis:
    """Read an axis as users type it, such as `z`, `+Z` or `-y`."""
    if (axis := text.strip().lower().removeprefix("+")) not in get_args(Axis):
        raise ShapeHDError(f"an axis is one of {', '.join(get_args(Axis))}, not {text!r}")
    return cast(Axis, axis)


def parse_partial_axes(text: str) -> tuple[Axis | None, Axis | None]:
    """Read `UP,FRONT`, such as `z,-y`. A side that is left empty, as in `,-x`, is None."""
    sides = re.split(r"\s*[,;]\s*|\s+", text.strip())
    if len(sides) != 2:
        raise ShapeHDError(f"the axes are UP,FRONT, such as z,-y, not {text!r}")
    up, front = (parse_axis(side) if side else None for side in sides)
    if up and front:
        check_axes(up, front)
    return up, front


def parse_axes(text: str) -> tuple[Axis, Axis]:
    """Read `UP,FRONT`, of which both sides are required."""
    up, front = parse_partial_axes(text)
    if not (up and front):
        raise ShapeHDError(f"the axes are UP,FRONT, and {text!r} leaves one out")
    return up, front


def check_axes(up: Axis, front: Axis) -> None:
    if up[-1] == front[-1]:
        raise ShapeHDError(f"up ({up}) and front ({front}) lie on the same axis")


def to_cells(points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
    """Convert world points to grid coordinates, in which voxel i spans i to i + 1."""
    return (points + 0.5) * GRID_SIZE


def to_world(
    triangles: Float[np.ndarray, "n 3 3"], up: Axis, front: Axis
) -> Float[np.ndarray, "n 3 3"]:
    """Rotate, centre and scale triangles whose own `up` and `front` axes are given."""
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


def axes_of(rotation: Float[np.ndarray, "3 3"]) -> tuple[Axis, Axis]:
    """Return the `up` and `front` that `world_rotation` makes an axis-aligned rotation of."""
    up, front = (
        max(get_args(Axis), key=lambda a: _unit(a) @ v) for v in (rotation[1], -rotation[2])
    )
    return up, front


def _unit(axis: Axis) -> Float[np.ndarray, "3"]:
    return np.eye(3)["xyz".index(axis[-1])] * (-1 if axis.startswith("-") else 1)
