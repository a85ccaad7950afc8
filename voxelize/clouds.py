"""Surface sampling and Chamfer distance, after the Pix3D protocol (Sun et al., CVPR 2018)."""

from functools import cache

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.spatial import KDTree

from shapehd.voxelize.surface import bounds

POINTS = 1024
LEVEL = 0.1

Cloud = Float[np.ndarray, "n 3"]

_CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T
"""Eight voxel centres span a cube, and bit i of its case says whether corner i is inside."""


class Surface:
    """Samples points from a grid's marching-cubes isosurface at 0.1.

    Triangles are only counted until a sample falls on one, which is faster than meshing. Unless
    it is `closed`, the surface has a hole wherever the shape touches the grid's border, as it does
    in Pix3D's official script.
    """

    def __init__(self, occupancy: Shaped[np.ndarray, "x y z"], closed: bool = True) -> None:
        inside = occupancy > LEVEL
        box = bounds(inside, margin=1) if inside.any() else (slice(0, 2),) * 3
        self._field, inside = occupancy[box], inside[box]
        if closed:
            touches = [[int(inside.take(end, axis).any()) for end in (0, -1)] for axis in range(3)]
            self._field, inside = np.pad(self._field, touches), np.pad(inside, touches)
        cases = inside.astype(np.uint8)
        cases = cases[:, :, :-1] | cases[:, :, 1:] * 2
        cases = cases[:, :-1] | cases[:, 1:] * 4
        cases = cases[:-1] | cases[1:] * 16
        self._sides, self._cubes = cases.shape, np.flatnonzero(cases + 1 > 1)  # Not 0 or 255.
        self._cases = cases.take(self._cubes)
        self._ends = _case_table()[0].take(self._cases).cumsum()
        self.triangles = int(self._ends[-1]) if len(self._ends) else 0

    def sample(self, count: int, random: np.random.Generator) -> Cloud:
        """Return points centred on their box, and scaled to a longest side of 1.

        As in the official script, every triangle is equally likely. With no surface all points
        are at the centre, so that the grid scores badly instead of dropping out of a mean.
        """
        if not self.triangles:
            return np.zeros((count, 3))
        rounds, rest = divmod(count, self.triangles)
        chosen = random.choice(self.triangles, rest, replace=False)
        if rounds:
            every = self._corners(np.arange(self.triangles))
            corners = every[random.permutation(np.r_[np.arange(count - rest) % len(every), chosen])]
        else:
            corners = self._corners(chosen)
        shares = random.standard_exponential((count, 3), np.float32)
        points = np.einsum("nc,ncd->dn", shares / shares.sum(axis=1, keepdims=True), corners)
        points = np.ascontiguousarray(points, np.float64)
        low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
        return np.ascontiguousarray(((points - (low + high) / 2) / ((high - low).max() or 1)).T)

    def _corners(self, triangles: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n 3 3"]:
        cubes = np.searchsorted(self._ends, triangles, side="right")
        origins = np.unravel_index(self._cubes[cubes], self._sides)
        edges = _case_table()[1][self._cases[cubes], self._ends[cubes] - 1 - triangles]
        offsets = np.array(np.ravel_multi_index(_CORNERS.T, self._field.shape))
        cells = np.ravel_multi_index(origins, self._field.shape)[:, None, None] + offsets[edges]
        near, far = self._field.ravel()[cells].astype(np.float32).transpose(2, 0, 1)
        start, end = (_CORNERS.astype(np.float32).take(edges[..., i], axis=0) for i in (0, 1))
        crossing = start + (end - start) * ((LEVEL - near) / (far - near))[..., None]
        return crossing + np.stack(origins, axis=1, dtype=np.float32)[:, None]


@cache
def _case_table() -> tuple[Int[np.ndarray, "256"], Int[np.ndarray, "256 5 3 2"]]:
    """Return each case's number of triangles, and the two corners between which each vertex lies.

    They are read off scikit-image's meshes of the 256 cubes.
    """
    from skimage.measure import marching_cubes

    counts, edges = np.zeros(256, int), np.zeros((256, 5, 3, 2), np.uint8)
    for case in range(1, 255):
        cube = (case >> np.arange(8) & 1).reshape(2, 2, 2).astype(np.float32)
        vertices, faces, _, _ = marching_cubes(cube, 0.5, method="lorensen")
        ends = np.stack([np.floor(vertices), np.ceil(vertices)], axis=1) @ (4, 2, 1)
        counts[case], edges[case, : len(faces)] = len(faces), ends[faces]
    return counts, edges


def surface_points(occupancy: Shaped[np.ndarray, "x y z"], random: np.random.Generator) -> Cloud:
    return Surface(occupancy).sample(POINTS, random)


def chamfer(a: Cloud, b: Cloud) -> float:
    """Return the sum of the two mean distances, unsquared, from one cloud to the other."""
    return float(KDTree(b).query(a)[0].mean() + KDTree(a).query(b)[0].mean())
