"""Triangles to a solid grid."""

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from shapehd.frames import GRID_SIZE, to_cells


def voxelize(triangles: Float[np.ndarray, "n 3 3"]) -> Bool[np.ndarray, "128 128 128"]:
    """Return the cells that world-frame triangles touch or enclose."""
    grid = surface_cells(to_cells(triangles.astype(np.float64)), GRID_SIZE)
    fill_hidden(grid)
    return grid


@njit(cache=True, nogil=True)
def surface_cells(triangles: Float[np.ndarray, "n 3 3"], size: int) -> Bool[np.ndarray, "s s s"]:
    """Return the cells that triangles touch, in a grid where cell i spans i to i + 1.

    A triangle meets a cell when their boxes overlap, its plane crosses the cell, and they overlap
    as seen along each axis (Schwarz and Seidel, 2010). The search walks the columns of cells along
    the normal's largest axis, in which the plane crosses three cells at most.
    """
    grid = np.zeros((size, size, size), np.bool_)
    low, high, cell = np.empty(3, np.int64), np.empty(3, np.int64), np.empty(3, np.int64)
    normal, edges = np.empty(3), np.empty((3, 3, 3))
    for corners in triangles:
        w = 0
        for axis in range(3):
            a, b, c = corners[0, axis], corners[1, axis], corners[2, axis]
            low[axis] = max(int(np.floor(min(a, b, c))), 0)
            high[axis] = min(int(np.floor(max(a, b, c))), size - 1)
            normal[axis] = _outline(corners, axis, edges[axis])
            if abs(normal[axis]) > abs(normal[w]):
                w = axis
        if normal[w] == 0:
            continue
        u, v = (w + 1) % 3, (w + 2) % 3
        slope_u, slope_v = -normal[u] / normal[w], -normal[v] / normal[w]
        reach = (abs(slope_u) + abs(slope_v)) / 2
        for i in range(low[u], high[u] + 1):
            for j in range(low[v], high[v] + 1):
                if not _overlaps(edges, w, i, j):
                    continue
                middle = (
                    corners[0, w]
                    + slope_u * (i + 0.5 - corners[0, u])
                    + slope_v * (j + 0.5 - corners[0, v])
                )
                first = max(int(np.floor(middle - reach)), low[w])
                last = min(int(np.floor(middle + reach)), high[w])
                for k in range(first, last + 1):
                    if _overlaps(edges, u, j, k) and _overlaps(edges, v, k, i):
                        cell[u], cell[v], cell[w] = i, j, k
                        grid[cell[0], cell[1], cell[2]] = True
    return grid


@njit(cache=True, inline="always")
def _outline(
    corners: Float[np.ndarray, "3 3"], axis: int, edges: Float[np.ndarray, "3 3"]
) -> float:
    """Write the triangle's edges as seen along `axis`, and return twice its signed area there.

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


@njit(cache=True, nogil=True)
def fill_hidden(grid: Bool[np.ndarray, "s s s"]) -> None:
    """Fill, in place, the cells that cannot be seen from any of the six axis directions.

    A flood fill would leak through one crack into the whole inside; here a crack costs only the
    cells straight behind it.
    """
    size = len(grid)
    # For each axis, the first and last occupied cell of every line along it.
    first = np.full((3, size, size), size, np.int16)
    last = np.full((3, size, size), -1, np.int16)
    for x in range(size):
        for y in range(size):
            occupied = 0
            for z in range(size):
                occupied += grid[x, y, z]
            if not occupied:
                continue
            for z in range(size):
                if grid[x, y, z]:
                    first[0, y, z], last[0, y, z] = min(first[0, y, z], x), x
                    first[1, x, z], last[1, x, z] = min(first[1, x, z], y), y
                    first[2, x, y], last[2, x, y] = min(first[2, x, y], z), z
    for x in range(size):
        for y in range(size):
            for z in range(first[2, x, y] + 1, last[2, x, y]):
                if first[0, y, z] < x < last[0, y, z] and first[1, x, z] < y < last[1, x, z]:
                    grid[x, y, z] = True
