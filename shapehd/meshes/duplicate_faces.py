"""Merging duplicate faces. ShapeNet repeats each with the opposite winding and another material."""

import numpy as np
from jaxtyping import Float, Int
from numba import njit


@njit(cache=True, nogil=True)
def merge_duplicate_faces(
    triangles: Float[np.ndarray, "n 3 3"],
) -> tuple[Int[np.ndarray, "m"], Int[np.ndarray, "m"], Int[np.ndarray, "m 3"]]:
    """Return each unique face, its back face, and the back's corners in the front's order.

    A face that has no reversed duplicate is its own back.
    """
    count = len(triangles)
    # Vertices are welded by quantising them to a millionth of the object's size.
    vertex_keys = np.zeros((count, 3), np.int64)
    for face in range(count):
        for corner in range(3):
            for axis in range(3):
                step = int((np.float64(triangles[face, corner, axis]) + 0.5) * 2**20 + 0.5)
                vertex_keys[face, corner] = vertex_keys[face, corner] << 21 | step

    fronts, backs = np.empty(count, np.int64), np.empty(count, np.int64)
    corners = np.empty((count, 3), np.int64)
    unique = {(0, 0, 0): 0}
    unique.clear()
    for face in range(count):
        a, b, c = vertex_keys[face]
        low, high = min(a, b, c), max(a, b, c)
        key, new = (low, a ^ b ^ c ^ low ^ high, high), len(unique)
        index = unique.setdefault(key, new)
        if index == new:
            fronts[index] = backs[index] = face
            corners[index] = 0, 1, 2
        elif backs[index] == fronts[index]:
            first = vertex_keys[fronts[index]]
            x = 0 if a == first[0] else 1 if b == first[0] else 2
            if vertex_keys[face, (x + 1) % 3] != first[1]:
                backs[index] = face
                corners[index] = x, (x + 2) % 3, (x + 1) % 3
    return fronts[: len(unique)], backs[: len(unique)], corners[: len(unique)]
