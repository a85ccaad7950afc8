"""ShapeNet doubles its faces with the opposite winding, and each twin has its own material."""

import numpy as np
from jaxtyping import Float, Int
from numba import njit


@njit(cache=True, nogil=True)
def pair_faces(
    triangles: Float[np.ndarray, "n 3 3"],
) -> tuple[Int[np.ndarray, "m"], Int[np.ndarray, "m"], Int[np.ndarray, "m 3"]]:
    """Return the first face at each place that has any, the face that shows on its back, and
    that face's corners in the order of the first's. A face with no twin is its own back."""
    count = len(triangles)
    # Corners within a millionth of the object's size get the same name.
    names = np.zeros((count, 3), np.int64)
    for face in range(count):
        for corner in range(3):
            for axis in range(3):
                step = int((np.float64(triangles[face, corner, axis]) + 0.5) * 2**20 + 0.5)
                names[face, corner] = names[face, corner] << 21 | step

    fronts, backs = np.empty(count, np.int64), np.empty(count, np.int64)
    corners = np.empty((count, 3), np.int64)
    places = {(0, 0, 0): 0}
    places.clear()
    for face in range(count):
        a, b, c = names[face]
        low, high = min(a, b, c), max(a, b, c)
        key, new = (low, a ^ b ^ c ^ low ^ high, high), len(places)
        place = places.setdefault(key, new)
        if place == new:
            fronts[place] = backs[place] = face
            corners[place] = 0, 1, 2
        elif backs[place] == fronts[place]:
            first = names[fronts[place]]
            x = 0 if a == first[0] else 1 if b == first[0] else 2
            if names[face, (x + 1) % 3] != first[1]:
                backs[place] = face
                corners[place] = x, (x + 2) % 3, (x + 1) % 3
    return fronts[: len(places)], backs[: len(places)], corners[: len(places)]
