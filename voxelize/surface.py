"""Extracting meshes from occupancy grids with marching cubes."""

import numpy as np
from jaxtyping import Float, Int, Shaped


def bounds(cells: Shaped[np.ndarray, "..."], margin: int = 0) -> tuple[slice, ...]:
    """Return the bounding box of the non-zero elements, of which there must be one."""
    box = []
    for axis, size in enumerate(cells.shape):
        found = np.flatnonzero(cells.any(axis=tuple(set(range(cells.ndim)) - {axis})))
        box.append(slice(max(found[0] - margin, 0), min(found[-1] + 1 + margin, size)))
        cells = cells[(slice(None),) * axis + (box[-1],)]
    return tuple(box)


def surface_level(occupancy: Float[np.ndarray, "x y z"], level: float) -> float:
    """Return `level`, or a lower one if the occupancy is so low that little would be left."""
    return min(level, 0.6 * float(occupancy.max()))


def isosurface(
    occupancy: Shaped[np.ndarray, "x y z"], level: float
) -> tuple[Float[np.ndarray, "v 3"], Int[np.ndarray, "f 3"]]:
    """Return the isosurface at `level`, with outward faces and with voxel i's centre at i.

    It is open where the shape meets the grid's border, and empty where there is no shape.
    """
    from skimage.measure import marching_cubes  # Slow to import, and most callers want `bounds`.

    inside = occupancy > level
    if not inside.any() or inside.all():
        return np.empty((0, 3), np.float32), np.empty((0, 3), np.int32)
    box = bounds(inside, margin=1)
    vertices, faces, _, _ = marching_cubes(
        occupancy[box].astype(np.float32), level, gradient_direction="ascent"
    )
    return vertices + [side.start for side in box], faces


def world_mesh(
    occupancy: Shaped[np.ndarray, "s s s"], level: float
) -> tuple[Float[np.ndarray, "v 3"], Int[np.ndarray, "f 3"]]:
    """Return the watertight isosurface at `level`, in the world frame."""
    vertices, faces = isosurface(np.pad(occupancy, 1), level)
    return (vertices - 0.5) / len(occupancy) - 0.5, faces
