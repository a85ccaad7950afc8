"""Solid voxelization of a surface that need not be watertight, by visibility.

The grid is bit-packed: a row of 128 voxels along z is two 64-bit words.
"""

import numpy as np
from jaxtyping import Bool, UInt64
from numba import njit

from shapehd.voxelize.surface import bounds

Bits = UInt64[np.ndarray, "x y 2"]
Row = tuple[np.uint64, np.uint64]

_MAX_CRACK_VOXELS = 8
_ONE, _LAST, _ALL = np.uint64(1), np.uint64(63), ~np.uint64(0)


def unpack(bits: Bits) -> Bool[np.ndarray, "x y 128"]:
    return (
        np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool).reshape(len(bits), -1, 128)
    )


def fill(surface: Bits) -> Bits:
    """Add the voxels that are hidden from outside, or are visible only through a crack.

    A voxel is hidden if it is visible along none of the six axis directions, and along at most one
    of the 20 diagonals, which find open space such as that between the beds of a bunk.

    A flood fill would leak through one crack into the whole interior. Here a crack exposes only the
    voxels in line with it. Those lie between hidden voxels, whereas a true gap, as between slats,
    lies between surfaces.
    """
    solid, rows = surface.copy(), (surface[..., 0] | surface[..., 1]) > 0
    if rows.any():
        box = solid[bounds(rows)]
        empty = np.full((box.shape[0] + 2, box.shape[1] + 2, 2), _ALL)
        empty[1:-1, 1:-1] = ~box
        box |= _close_cracks(empty & ~_visible(empty), empty)[1:-1, 1:-1]
    return solid


@njit(cache=True, nogil=True)
def _visible(empty: Bits) -> Bits:
    """Sweep the grid in all 26 directions to find the visible voxels. Its border must be empty."""
    width, height, _ = empty.shape
    reached, earlier, visible = empty.copy(), np.zeros_like(empty), empty.copy()
    visible[1:-1, 1:-1] = 0
    flat_reached, flat_earlier, flat_visible = reached.ravel(), earlier.ravel(), visible.ravel()
    for direction in range(27):
        dx, dy, dz = direction // 9 - 1, direction // 3 % 3 - 1, direction % 3 - 1
        for i in range(1, width - 1):
            x = i if dx >= 0 else width - 1 - i
            here, before, is_empty = reached[x], reached[x - dx], empty[x]
            for j in range(1, height - 1):
                y = np.uint64(j if dy >= 0 else height - 1 - j)
                if dx or dy:
                    last = np.uint64(np.int64(y) - dy)
                    low, high = _shifted(before[last, 0], before[last, 1], dz, _ONE)
                else:
                    low, high = _empty_prefix(is_empty[y, 0], is_empty[y, 1], dz)
                here[y, 0], here[y, 1] = low & is_empty[y, 0], high & is_empty[y, 1]
        is_axis = _ALL if abs(dx) + abs(dy) + abs(dz) == 1 else ~_ALL
        for at in range(len(flat_reached)):
            flat_visible[at] |= flat_reached[at] & (flat_earlier[at] | is_axis)
            flat_earlier[at] |= flat_reached[at]
    return visible


@njit(cache=True, nogil=True)
def _close_cracks(hidden: Bits, empty: Bits) -> Bits:
    """Return the hidden voxels, and each short run of empty ones that has one at either end."""
    width, height, _ = empty.shape
    inside, run = hidden.copy(), np.empty((_MAX_CRACK_VOXELS + 1, 2), np.uint64)
    for dx, dy, dz in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
        for x in range(1, width - 1):
            for y in range(1, height - 1):
                # March out from this row's hidden voxels through empty ones...
                low, high, length = hidden[x, y, 0], hidden[x, y, 1], 0
                while low | high and length <= _MAX_CRACK_VOXELS:
                    i, j = x + (length + 1) * dx, y + (length + 1) * dy
                    if i == width or j == height:
                        break
                    low, high = _shifted(low, high, dz, ~_ALL)
                    run[length] = low & hidden[i, j, 0], high & hidden[i, j, 1]
                    low &= empty[i, j, 0] & ~hidden[i, j, 0]
                    high &= empty[i, j, 1] & ~hidden[i, j, 1]
                    length += 1
                # ...and back from those that were reached.
                low = high = ~_ALL
                for step in range(length - 1, 0, -1):
                    low, high = _shifted(low | run[step, 0], high | run[step, 1], -dz, ~_ALL)
                    inside[x + step * dx, y + step * dy, 0] |= low
                    inside[x + step * dx, y + step * dy, 1] |= high
    return inside


@njit(cache=True, inline="always")
def _shifted(low: np.uint64, high: np.uint64, dz: int, carry: np.uint64) -> Row:
    if dz > 0:
        return low << _ONE | carry, high << _ONE | low >> _LAST
    if dz < 0:
        return low >> _ONE | high << _LAST, high >> _ONE | carry << _LAST
    return low, high


@njit(cache=True, inline="always")
def _empty_prefix(low: np.uint64, high: np.uint64, dz: int) -> Row:
    """Return the empty voxels of a row that precede its first occupied one, going toward `dz`."""
    if dz == 0:
        return ~_ALL, ~_ALL
    for power in range(6):
        reach = _ONE << np.uint64(power)
        low &= ~(~low << reach if dz > 0 else ~low >> reach)
        high &= ~(~high << reach if dz > 0 else ~high >> reach)
    if dz > 0:
        return low, high if low == _ALL else ~_ALL
    return low if high == _ALL else ~_ALL, high
