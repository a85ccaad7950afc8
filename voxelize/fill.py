"""Filling the inside of a surface that may have cracks.

A row of 128 cells along z is two 64-bit words, so one operation treats half a row.
"""

import numpy as np
from jaxtyping import Bool, UInt64
from numba import njit

from shapehd.voxelize.surface import bounds

Bits = UInt64[np.ndarray, "x y 2"]
Row = tuple[np.uint64, np.uint64]

_WIDEST_CRACK = 8
"""In cells."""
_ONE, _LAST, _ALL = np.uint64(1), np.uint64(63), ~np.uint64(0)


def unpack(bits: Bits) -> Bool[np.ndarray, "x y 128"]:
    return (
        np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool).reshape(len(bits), -1, 128)
    )


def fill(surface: Bits) -> Bits:
    """Add the cells that are hidden from outside, or are seen only through a crack.

    A cell is hidden if it is seen along none of the six axis directions, and along at most one of
    the 20 diagonals, which find open air such as that between the beds of a bunk.

    A flood fill would leak through one crack into the whole inside. Here a crack shows only the
    cells in line with it, and those give themselves away: they lie between hidden cells, where a
    true gap, as between slats, lies between surfaces.
    """
    solid, rows = surface.copy(), (surface[..., 0] | surface[..., 1]) > 0
    if rows.any():
        box = solid[bounds(rows)]
        free = np.full((box.shape[0] + 2, box.shape[1] + 2, 2), _ALL)
        free[1:-1, 1:-1] = ~box
        box |= _with_cracks(free & ~_seen(free), free)[1:-1, 1:-1]
    return solid


@njit(cache=True, nogil=True)
def _seen(free: Bits) -> Bits:
    """Return the cells that are not hidden, given a border of free rows."""
    width, height, _ = free.shape
    lit, glimpsed, seen = free.copy(), np.zeros_like(free), free.copy()
    seen[1:-1, 1:-1] = 0
    all_lit, all_glimpsed, all_seen = lit.ravel(), glimpsed.ravel(), seen.ravel()
    for direction in range(27):
        dx, dy, dz = direction // 9 - 1, direction // 3 % 3 - 1, direction % 3 - 1
        for i in range(1, width - 1):
            x = i if dx >= 0 else width - 1 - i
            here, before, is_free = lit[x], lit[x - dx], free[x]
            for j in range(1, height - 1):
                y = np.uint64(j if dy >= 0 else height - 1 - j)
                if dx or dy:
                    last = np.uint64(np.int64(y) - dy)
                    low, high = _shifted(before[last, 0], before[last, 1], dz, _ONE)
                else:
                    low, high = _open_end(is_free[y, 0], is_free[y, 1], dz)
                here[y, 0], here[y, 1] = low & is_free[y, 0], high & is_free[y, 1]
        is_axis = _ALL if abs(dx) + abs(dy) + abs(dz) == 1 else ~_ALL
        for at in range(len(all_lit)):
            all_seen[at] |= all_lit[at] & (all_glimpsed[at] | is_axis)
            all_glimpsed[at] |= all_lit[at]
    return seen


@njit(cache=True, nogil=True)
def _with_cracks(hidden: Bits, free: Bits) -> Bits:
    """Return the hidden cells, and each short run of free ones that has one at either end."""
    width, height, _ = free.shape
    inside, run = hidden.copy(), np.empty((_WIDEST_CRACK + 1, 2), np.uint64)
    for dx, dy, dz in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
        for x in range(1, width - 1):
            for y in range(1, height - 1):
                # Walk out from this row's hidden cells while the way is free...
                low, high, length = hidden[x, y, 0], hidden[x, y, 1], 0
                while low | high and length <= _WIDEST_CRACK:
                    i, j = x + (length + 1) * dx, y + (length + 1) * dy
                    if i == width or j == height:
                        break
                    low, high = _shifted(low, high, dz, ~_ALL)
                    run[length] = low & hidden[i, j, 0], high & hidden[i, j, 1]
                    low &= free[i, j, 0] & ~hidden[i, j, 0]
                    high &= free[i, j, 1] & ~hidden[i, j, 1]
                    length += 1
                # ...and back from those that were reached.
                low = high = ~_ALL
                for step in range(length - 1, 0, -1):
                    low, high = _shifted(low | run[step, 0], high | run[step, 1], -dz, ~_ALL)
                    inside[x + step * dx, y + step * dy, 0] |= low
                    inside[x + step * dx, y + step * dy, 1] |= high
    return inside


@njit(cache=True, inline="always")
def _shifted(low: np.uint64, high: np.uint64, dz: int, entering: np.uint64) -> Row:
    if dz > 0:
        return low << _ONE | entering, high << _ONE | low >> _LAST
    if dz < 0:
        return low >> _ONE | high << _LAST, high >> _ONE | entering << _LAST
    return low, high


@njit(cache=True, inline="always")
def _open_end(low: np.uint64, high: np.uint64, dz: int) -> Row:
    """Return the free cells of a row that come before its first wall, going toward `dz`."""
    if dz == 0:
        return ~_ALL, ~_ALL
    for power in range(6):
        reach = _ONE << np.uint64(power)
        low &= ~(~low << reach if dz > 0 else ~low >> reach)
        high &= ~(~high << reach if dz > 0 else ~high >> reach)
    if dz > 0:
        return low, high if low == _ALL else ~_ALL
    return low if high == _ALL else ~_ALL, high
