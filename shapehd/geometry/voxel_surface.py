"""Surface samples and signed distances of an occupancy grid, without meshing or transforming it.

The solid is the union of the occupied voxels, taken as cubes. Its surface is the set of faces
between an occupied voxel and an empty one.
"""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numba import njit

from shapehd.errors import ShapeHDError
from shapehd.geometry.frames import GRID_SIZE, to_cells

Points = Float[np.ndarray, "n 3"]

_RADIUS = 3
"""A normal is the gradient of the occupancy, smoothed over this many voxels around its face."""
_MARGIN = _RADIUS + 1


class VoxelSurface:
    """The surface of a grid, which is packed along z as `Dataset.grid_bits` returns it."""

    def __init__(self, bits: UInt8[np.ndarray, "128 128 16"]) -> None:
        slices = np.bitwise_or.reduce(bits, axis=0)
        if not slices.any():
            raise ShapeHDError("an empty grid has no surface")
        used = (
            bits.any(axis=(1, 2)),
            slices.any(axis=1),
            np.unpackbits(np.bitwise_or.reduce(slices)),
        )
        x, y, z = box = [slice(found[0], found[-1] + 1) for found in map(np.flatnonzero, used)]
        self._voxels = np.pad(np.unpackbits(bits[x, y], axis=2)[..., z], _MARGIN).view(bool)
        self._origin = np.array([side.start - _MARGIN for side in box])
        # A face is named by its axis, and by the flat index of the voxel on its lower side.
        flat = self._voxels.ravel()
        faces = [np.flatnonzero(flat[step:] != flat[:-step]) for step in self._voxels.strides]
        self._faces, self._z_faces = np.concatenate(faces), faces[2]
        self._ends = np.cumsum([len(part) for part in faces])

    def sample(self, count: int, random: np.random.Generator) -> tuple[Points, Points]:
        """Return world points spread uniformly by area, and their outward unit normals."""
        drawn = random.integers(len(self._faces), size=2 * count + 64)
        faces, axes = self._faces[drawn], np.searchsorted(self._ends, drawn, side="right")
        # A staircase has |n_x| + |n_y| + |n_z| times the area of the slope that it stands for,
        # at most 1.74 times. Rejection sampling undoes that, and keeps enough of twice the count.
        offsets, weights = _gradient_kernel()
        steps = offsets @ self._voxels.strides
        kept, normals = _accept(
            self._voxels, faces, axes, steps, weights, random.random(len(faces)), count
        )
        within = random.random((count, 3))
        within[np.arange(count), axes[kept]] = 1
        voxels = np.transpose(np.unravel_index(faces[kept], self._voxels.shape)) + self._origin
        return (voxels + within) / GRID_SIZE - 0.5, normals

    def signed_distance(self, points: Points) -> Float[np.ndarray, "n"]:
        """Return the exact distance from world points to the surface, negative inside."""
        width, height, length = self._voxels.shape
        columns, below = np.divmod(self._z_faces, length)
        starts = np.searchsorted(columns, np.arange(width * height + 1))
        local = to_cells(points.astype(np.float64)) - self._origin
        return _signed_distance(self._voxels, starts, below + 1.0, local) / GRID_SIZE


@cache
def _gradient_kernel() -> tuple[Int[np.ndarray, "3 k 3"], Float[np.ndarray, "3 k 3"]]:
    """Return the voxel offsets and derivative-of-Gaussian weights for a face of each axis."""
    cube = np.indices((2 * _RADIUS + 1,) * 3).reshape(3, -1).T - _RADIUS
    offsets = np.array([cube[((cube - e / 2) ** 2).sum(axis=1) < _RADIUS**2] for e in np.eye(3)])
    from_face = offsets - np.eye(3)[:, None] / 2
    return offsets, -from_face * np.exp(-(from_face**2).sum(axis=2, keepdims=True) / (2 * 1.5**2))


@njit(cache=True, nogil=True, fastmath=True)
def _accept(
    voxels: Bool[np.ndarray, "x y z"],
    faces: Int[np.ndarray, "m"],
    axes: Int[np.ndarray, "m"],
    steps: Int[np.ndarray, "3 k"],
    weights: Float[np.ndarray, "3 k 3"],
    uniform: Float[np.ndarray, "m"],
    count: int,
) -> tuple[Int[np.ndarray, "n"], Points]:
    """Return the indices of `count` faces that pass the rejection test, and their normals."""
    flat, kept, normals, found = voxels.ravel(), np.empty(count, np.int64), np.empty((count, 3)), 0
    for at, face in enumerate(faces):
        if found == count:
            break
        axis, x, y, z = axes[at], 0.0, 0.0, 0.0
        for tap, step in enumerate(steps[axis]):
            occupied = flat[np.uint64(face + step)]
            x += occupied * weights[axis, tap, 0]
            y += occupied * weights[axis, tap, 1]
            z += occupied * weights[axis, tap, 2]
        outward = 1.0 if flat[face] else -1.0
        if (x, y, z)[axis] * outward < 1e-6:  # A nearby part has swamped the gradient.
            x, y, z = outward * (axis == 0), outward * (axis == 1), outward * (axis == 2)
        length = np.sqrt(x * x + y * y + z * z)
        is_needed = len(faces) - at == count - found
        if is_needed or uniform[at] * (abs(x) + abs(y) + abs(z)) < length:
            kept[found], normals[found] = at, (x / length, y / length, z / length)
            found += 1
    return kept, normals


@njit(cache=True, nogil=True)
def _signed_distance(
    voxels: Bool[np.ndarray, "x y z"],
    starts: Int[np.ndarray, "columns+1"],
    crossings: Float[np.ndarray, "c"],
    points: Points,
) -> Float[np.ndarray, "n"]:
    """Search columns of voxels for the nearest of the other kind, by branch and bound.

    A column is run-length encoded: from `starts[column]` on, `crossings` lists where it changes.
    """
    width, height, length = voxels.shape
    distances = np.empty(len(points))
    for at, (x, y, z) in enumerate(points):
        i, j = _clamp(x, width), _clamp(y, height)
        inside, best = voxels[i, j, _clamp(z, length)], 1e18
        for turn in range(2 * width):  # Slices are visited outward: i, i - 1, i + 1, i - 2...
            a = i - (turn + 1) // 2 if turn % 2 else i + turn // 2
            across = _gap(x, a) ** 2
            if 0 <= a < width and across < best:
                reach = np.sqrt(best - across)
                for b in range(_clamp(y - reach, height), _clamp(y + reach, height) + 1):
                    column = np.uint64(a * height + b)
                    occupied, along = False, 1e9
                    for crossing in range(starts[column], starts[column + np.uint64(1)]):
                        offset = crossings[np.uint64(crossing)] - z
                        occupied, along = occupied ^ (offset <= 0), min(along, abs(offset))
                    best = min(best, across + _gap(y, b) ** 2 + along**2 * (occupied == inside))
        distances[at] = -np.sqrt(best) if inside else np.sqrt(best)
    return distances


@njit(cache=True)
def _clamp(position: float, size: int) -> int:
    return int(min(max(position, 0), size - 1))


@njit(cache=True)
def _gap(position: float, voxel: int) -> float:
    """Return the distance along one axis from a position to a voxel."""
    return max(abs(position - voxel - 0.5) - 0.5, 0.0)
