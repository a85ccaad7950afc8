"""Voxelizing triangles into a solid occupancy grid."""

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from shapehd.geometry.frames import GRID_SIZE
from shapehd.voxelize.fill import Bits, fill, unpack


def voxelize(triangles: Float[np.ndarray, "n 3 3"]) -> Bool[np.ndarray, "128 128 128"]:
    """Return the voxels that world-frame triangles touch or enclose."""
    return unpack(fill(surface_cells(_snap_to_grid(triangles))))


@njit(cache=True, nogil=True)
def _snap_to_grid(triangles: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3 3"]:
    """Convert to grid coordinates, and snap values that are almost on a voxel boundary onto it.

    Many faces lie in a plane of symmetry, and the rounding in a file must not decide their side.
    """
    coordinates = (triangles.ravel().astype(np.float64) + 0.5) * GRID_SIZE
    for at, value in enumerate(coordinates):
        coordinates[at] = np.rint(value) if abs(value - np.rint(value)) < 1e-3 else value
    return coordinates.reshape(triangles.shape)


@njit(cache=True, nogil=True, error_model="numpy")
def surface_cells(triangles: Float[np.ndarray, "n 3 3"]) -> Bits:
    """Voxelize the surface conservatively, in a grid where voxel i spans i to i + 1.

    A triangle intersects a voxel when their boxes overlap, its plane crosses the voxel, and their
    projections along each axis overlap (Schwarz and Seidel, 2010). The search walks the columns
    along the normal's dominant axis, in which the plane crosses three voxels at most.
    """
    grid = np.zeros((GRID_SIZE, GRID_SIZE, 2), np.uint64)
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    normal, edges = np.empty(3), np.empty((3, 3, 3))
    for corners in triangles:
        for axis in range(3):
            a, b, c = corners[0, axis], corners[1, axis], corners[2, axis]
            low[axis] = max(int(np.floor(min(a, b, c))), 0)
            high[axis] = min(int(np.floor(max(a, b, c))), GRID_SIZE - 1)
        # A triangle within one line of voxels, as most of a fine mesh's are, touches all of them.
        if (high[0] != low[0]) + (high[1] != low[1]) + (high[2] != low[2]) <= 1:
            for x in range(low[0], high[0] + 1):
                for y in range(low[1], high[1] + 1):
                    for z in range(low[2], high[2] + 1):
                        _set_voxel(grid, x, y, z)
            continue
        w = 0
        for axis in range(3):
            normal[axis] = _edge_functions(corners, axis, edges[axis])
            if abs(normal[axis]) > abs(normal[w]):
                w = axis
        if normal[w] == 0:
            continue
        u, v = (w + 1) % 3, (w + 2) % 3
        slope_u, slope_v = -normal[u] / normal[w], -normal[v] / normal[w]
        half_extent = (abs(slope_u) + abs(slope_v)) / 2
        for i in range(low[u], high[u] + 1):
            for j in range(low[v], high[v] + 1):
                if not _overlaps(edges, w, i, j):
                    continue
                middle = (
                    corners[0, w]
                    + slope_u * (i + 0.5 - corners[0, u])
                    + slope_v * (j + 0.5 - corners[0, v])
                )
                first = max(int(np.floor(middle - half_extent)), low[w])
                last = min(int(np.floor(middle + half_extent)), high[w])
                for k in range(first, last + 1):
                    if _overlaps(edges, u, j, k) and _overlaps(edges, v, k, i):
                        x, y, z = (k, i, j) if w == 0 else (j, k, i) if w == 1 else (i, j, k)
                        _set_voxel(grid, x, y, z)
    return grid


@njit(cache=True, inline="always")
def _set_voxel(grid: Bits, x: int, y: int, z: int) -> None:
    grid[np.uint64(x), np.uint64(y), np.uint64(z >> 6)] |= np.uint64(1) << np.uint64(z & 63)


@njit(cache=True, inline="always")
def _edge_functions(
    corners: Float[np.ndarray, "3 3"], axis: int, edges: Float[np.ndarray, "3 3"]
) -> float:
    """Write the edge functions of the projection along `axis`, and return twice its signed area.

    An edge is (a, b, c), with a i + b j + c >= 0 where some of the square (i, j) is inside it.
    """
    u, v = (axis + 1) % 3, (axis + 2) % 3
    area = (corners[1, u] - corners[0, u]) * (corners[2, v] - corners[0, v]) - (
        corners[1, v] - corners[0, v]
    ) * (corners[2, u] - corners[0, u])
    inward = 1.0 if area >= 0 else -1.0
    for start in range(3):
        end = (start + 1) % 3
        a = inward * (corners[start, v] - corners[end, v])
        b = inward * (corners[end, u] - corners[start, u])
        edges[start, 0], edges[start, 1] = a, b
        edges[start, 2] = max(a, 0) + max(b, 0) - a * corners[start, u] - b * corners[start, v]
    return area


@njit(cache=True, inline="always")
def _overlaps(edges: Float[np.ndarray, "3 3 3"], axis: int, i: int, j: int) -> bool:
    inside = True
    for edge in range(3):
        inside &= edges[axis, edge, 0] * i + edges[axis, edge, 1] * j + edges[axis, edge, 2] > -1e-9
    return inside
