"""Finding the faces that are no part of an object, and would shrink it in its box or bury it."""

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.soup import area_vectors

Triangles = Float[np.ndarray, "n 3 3"]
Faces = Bool[np.ndarray, "n"]
Boxes = Float[np.ndarray, "2 3 n"]
"""Each face has a lowest and a highest coordinate on each axis."""

_BINS = 128
_REACH = 0.5
"""A face belongs to the object if it is within this many of the object's diagonals of it."""
_STRAY_AREA = 0.02
_STRAY_FACES = 12
"""The others are debris if they have less of the area than that, or are no more than this."""
_SPIKE = 3
"""A vertex is a spike if the mesh is this many times as large with it as without it."""
_GROUND_THICKNESS = 0.03
"""A ground plane's thickness is at most this fraction of its width."""
_GROUND_BELOW, _GROUND_ELSEWHERE = (2, 1), (4, 4)
"""It is this many times as wide as the object, and as the object is high.

A plane that is not below must be larger, since it may be the top of a pedestal table.
"""


def find_debris(triangles: Triangles) -> tuple[Faces, str] | None:
    """Return some faces to remove from world-frame triangles, and what they are."""
    boxes = _boxes(triangles)
    if (faces := _stray(triangles, boxes)) is not None:
        return faces, "stray faces"
    for axis in range(3):
        if (faces := _spike(triangles, boxes, axis)) is not None:
            return faces, "faces of a stray vertex"
    whole = _extent(boxes)
    is_outer = np.maximum(-boxes[0], boxes[1]) > 0.48 * whole[:, None]
    for axis in range(3):
        rim = is_outer[axis - 1] | is_outer[axis - 2]
        if (faces := _ground(triangles, boxes, axis, rim, whole)) is not None:
            return faces, "faces of a ground plane"
    return None


def _extent(boxes: Boxes, faces: Faces | bool = True) -> Float[np.ndarray, "3"]:
    return boxes[1].max(1, where=faces, initial=-1) - boxes[0].min(1, where=faces, initial=1)


def _stray(triangles: Triangles, boxes: Boxes) -> Faces | None:
    """Grow the object from its median face, and find the faces that it does not reach."""
    if max(_widest_gap(boxes[0, axis], boxes[1, axis]) for axis in range(3)) < 0.05:
        return None
    centres = boxes.mean(axis=0).T
    near = np.arange(len(centres)) == np.abs(centres - np.median(centres, axis=0)).sum(1).argmin()
    while True:
        low, high = boxes[0][:, near].min(axis=1), boxes[1][:, near].max(axis=1)
        gaps = np.maximum(low - boxes[1].T, boxes[0].T - high).clip(0)
        distances = np.linalg.norm(gaps, axis=1) / np.linalg.norm(high - low)
        if (reached := distances <= _REACH).all():
            return None
        if reached.sum() == near.sum():
            break
        near = reached
    areas = np.linalg.norm(area_vectors(triangles), axis=1)
    # If the median face is debris, it lies outside the box of the rest.
    for side in (~near, near)[: 1 + (np.linalg.norm(_extent(boxes, ~near)) < 1 - _REACH / 2)]:
        is_slight = areas[side].sum() < _STRAY_AREA * areas.sum() and (~side).sum() > _STRAY_FACES
        if is_slight or _are_few(side):
            return side
    if distances[~near].min() > 1 and areas[near].sum() > 5 * _STRAY_AREA * areas.sum():
        raise ShapeHDError("it holds several objects that lie far apart: save each on its own")
    return None


def _are_few(faces: Faces) -> bool:
    return int(np.count_nonzero(faces)) <= min(_STRAY_FACES, len(faces) // 5)


def _spike(triangles: Triangles, boxes: Boxes, axis: int) -> Faces | None:
    """Find the faces of one vertex that has been flung far from the others."""
    for side, pick in enumerate((np.argmin, np.argmax)):
        face = pick(boxes[side, axis])
        faces = boxes[side, axis] == boxes[side, axis, face]
        if not _are_few(faces):
            continue
        points = triangles[faces].reshape(-1, 3)
        tips = points[points[:, axis] == boxes[side, axis, face]]
        if (tips == tips[0]).all() and _SPIKE * np.linalg.norm(_extent(boxes, ~faces)) < 1:
            return faces
    return None


def _ground(
    triangles: Triangles, boxes: Boxes, axis: int, rim: Faces, whole: Float[np.ndarray, "3"]
) -> Faces | None:
    """Find a thin slab across `axis` that the object stands on, and that is far wider than it.

    The `rim` faces are those at the sides of the `whole` box, which must all be in the slab.
    """
    width = whole[across := [axis - 1, axis - 2]].min()
    low, high = boxes[0, axis][rim].min(initial=1), boxes[1, axis][rim].max(initial=-1)
    if high - low > _GROUND_THICKNESS * width:
        return None
    slab = (boxes[0, axis] >= low - 1e-5) & (boxes[1, axis] <= high + 1e-5)
    if slab.all():
        return None
    extent = _extent(boxes, ~slab)
    above, below = whole[axis] / 2 - high, low + whole[axis] / 2
    ratio, over_height = _GROUND_BELOW if axis == 1 and above > below else _GROUND_ELSEWHERE
    is_wide = whole[across].prod() > ratio**2 * extent[across].prod()
    is_wide &= (whole[across] > ratio**0.25 * extent[across]).all()
    is_wide &= width > over_height * extent[axis]
    if not is_wide or min(above, below) > 0.1 * extent[axis]:
        return None
    return _connected(triangles, slab, rim)


def _connected(triangles: Triangles, among: Faces, seeds: Faces) -> Faces:
    """Return the faces that are joined to `seeds`. The soles of the object's feet are not."""
    from scipy.sparse import coo_array  # SciPy is slow to import, and this is seldom reached.
    from scipy.sparse.csgraph import connected_components

    points, faces = np.unique(triangles[among].reshape(-1, 3), axis=0, return_inverse=True)
    faces = faces.reshape(-1, 3)
    links = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    graph = coo_array((np.ones(faces.size), links), shape=(len(points),) * 2)
    labels = connected_components(graph, directed=False)[1][faces[:, 0]]
    joined = among.copy()
    joined[among] = np.isin(labels, labels[seeds[among]])
    return joined


@njit(cache=True, nogil=True)
def _boxes(triangles: Triangles) -> Boxes:
    boxes = np.empty((2, 3, len(triangles)), np.float32)
    for face in range(len(triangles)):
        for axis in range(3):
            a, b, c = triangles[face, 0, axis], triangles[face, 1, axis], triangles[face, 2, axis]
            boxes[0, axis, face], boxes[1, axis, face] = min(a, b, c), max(a, b, c)
    return boxes


@njit(cache=True, nogil=True)
def _widest_gap(lows: Float[np.ndarray, "n"], highs: Float[np.ndarray, "n"]) -> float:
    """Return the width of the widest gap between intervals that lie in -0.5..0.5."""
    reach = np.full(_BINS + 1, -1)
    for at in range(len(lows)):
        start = int((lows[at] + 0.5) * _BINS)
        reach[start] = max(reach[start], int((highs[at] + 0.5) * _BINS))
    end, widest = -1, 0
    for start in range(_BINS + 1):
        if reach[start] >= 0:
            widest = max(widest, (start - end - 1) * (end >= 0))
            end = max(end, reach[start])
    return widest / _BINS
