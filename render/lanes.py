"""Dr.Jit arrays, and random numbers for them."""

import sys
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

Lanes = Any
"""A Dr.Jit array, with one lane for each pixel. Its class depends on Mitsuba's variant."""


def floats(values: Any, padded: bool = False) -> Lanes:
    """With `padded`, the last axis is filled up to four, which one instruction can gather."""
    return mi.Float(_aligned(np.asarray(values), np.float32, padded))


def integers(values: Any, padded: bool = False) -> Lanes:
    return mi.UInt32(_aligned(np.asarray(values), np.uint32, padded))


def _aligned(values: np.ndarray, dtype: type, padded: bool) -> np.ndarray:
    """Copy to a 64-byte boundary. Dr.Jit compiles another kernel for each alignment it meets."""
    width = values.shape[-1]
    size = values.size // width * 4 if padded else values.size
    room: np.ndarray = np.zeros(size + 16, dtype)
    flat = room[-room.ctypes.data % 64 // 4 :][:size]
    flat.reshape(*values.shape[:-1], -1)[..., :width] = values
    return flat


def interleave(*vectors: Lanes) -> Lanes:
    """Return one flat array with all of the first lane's numbers, then the second's, and so on."""
    parts = [part for vector in vectors for part in vector]
    return dr.ravel(sys.modules[mi.Float.__module__].ArrayXf(*parts))


def lattice_point(sample: Lanes, samples: int, shift_x: Lanes, shift_y: Lanes) -> Lanes:
    """Return a point of a golden-ratio lattice on the unit square.

    With a random shift each point is uniform on its own, while together they cover it evenly.
    """
    x = sample * ((1 << 32) // samples % (1 << 32)) + shift_x
    y = sample * 0x9E3779B9 + shift_y
    return mi.Point2f(x >> 8, y >> 8) * 2.0**-24
