"""Rotating an occupancy grid about its centre."""

import numpy as np
from jaxtyping import Float, Shaped
from scipy import ndimage

from shapehd.geometry.frames import GRID_SIZE, Axis, world_rotation


def rotate_grid(
    grid: Shaped[np.ndarray, "128 128 128"],
    rotation: Float[np.ndarray, "3 3"],
    first: tuple[int, int, int] = (0, 0, 0),
    stride: int = 1,
) -> Shaped[np.ndarray, "x y z"]:
    """Rotate each point p to `rotation @ p`, and return every `stride`-th voxel from `first`.

    Resampling is nearest-neighbour, so that thin parts keep their volume and their occupancy.
    """
    centre = np.full(3, (GRID_SIZE - 1) / 2)
    offset = centre + rotation.T @ (first - centre)
    shape = (GRID_SIZE // stride,) * 3
    return ndimage.affine_transform(grid, stride * rotation.T, offset, shape, order=0)


def grid_to_world(
    grid: Shaped[np.ndarray, "a b c"], up: Axis, front: Axis
) -> Shaped[np.ndarray, "x y z"]:
    """Permute and flip a grid's axes into the world frame, given its own `up` and `front`."""
    rotation = world_rotation(up, front)
    flipped = tuple(axis for axis in range(3) if rotation[axis].sum() < 0)
    return np.ascontiguousarray(np.flip(grid.transpose(np.abs(rotation).argmax(axis=1)), flipped))
