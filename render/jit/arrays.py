"""Dr.Jit arrays, and quasi-random samples for them."""

import sys
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

JitArray = Any
"""A Dr.Jit array has one lane for each pixel. Its class depends on Mitsuba's variant."""


def floats(values: Any, padded: bool = False) -> JitArray:
    """Upload values. `padded` extends the last axis to four, which one instruction can gather."""
    return mi.Float(_aligned(np.asarray(values), np.float32, padded))


def integers(values: Any, padded: bool = False) -> JitArray:
    return mi.UInt32(_aligned(np.asarray(values), np.uint32, padded))


def _aligned(values: np.ndarray, dtype: type, padded: bool) -> np.ndarray:
    """Copy to a 64-byte boundary. Dr.Jit compiles another kernel for each alignment it meets."""
    width = values.shape[-1]
    size = values.size // width * 4 if padded else values.size
    buffer: np.ndarray = np.zeros(size + 16, dtype)
    flat = buffer[-buffer.ctypes.data % 64 // 4 :][:size]
    flat.reshape(*values.shape[:-1], -1)[..., :width] = values
    return flat


def interleave(*vectors: JitArray) -> JitArray:
    """Return one flat array with all of the first lane's numbers, then the second's, and so on."""
    parts = [part for vector in vectors for part in vector]
    return dr.ravel(sys.modules[mi.Float.__module__].ArrayXf(*parts))


def lattice_point(sample: JitArray, samples: int, shift_x: JitArray, shift_y: JitArray) -> JitArray:
    """Return a point of a rank-1 golden-ratio lattice on the unit square.

    The random shift (a Cranley-Patterson rotation) makes each point uniform on its own.
    """
    x = sample * ((1 << 32) // samples % (1 << 32)) + shift_x
    y = sample * 0x9E3779B9 + shift_y
    return mi.Point2f(x >> 8, y >> 8) * 2.0**-24
