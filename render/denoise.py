"""Denoising path-traced light with a cross-bilateral filter."""

import numpy as np
from jaxtyping import Float, Int
from numba import njit

from shapehd.geometry.cameras import IMAGE_SIZE

_NEIGHBOUR_PATHS = 3.0
"""A neighbour counts as at most this many paths, so the filter fades as the sample count grows."""
_DEPTH_RANGE = 0.02
"""Neighbours whose depths differ by more than this, which is four pixels' width, have no weight."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def denoise(
    pixels: Int[np.ndarray, "n"],
    sums: Float[np.ndarray, "n 6 3"],
    guide: Float[np.ndarray, "n 4"],
    paths: int,
) -> Float[np.ndarray, "n 3"]:
    """Return the radiance of `pixels`, which are flat indices in ascending order.

    This is a ratio estimator (Heitz et al., 2018). Unshadowed light is known exactly, so paths
    estimate only visibility and indirect light. Both vary slowly over a surface and are filtered
    over 3 x 3 pixels, while textures and edges stay sharp. `sums` holds the unshadowed light and
    albedo of a pixel's camera rays, then the albedo and the unshadowed, direct and indirect light
    of its paths. `guide` holds its mean normal and ray depth.
    """
    light = np.empty((len(pixels), 3), np.float32)
    filtered = np.empty((4, 3), np.float32)
    spatial_weight = _NEIGHBOUR_PATHS / (_NEIGHBOUR_PATHS + paths)
    cursors = np.zeros(3, np.int64)
    for own, pixel in enumerate(pixels):
        filtered[:] = 1e-9
        for row in range(3):
            middle = pixel + (row - 1) * IMAGE_SIZE
            while cursors[row] < len(pixels) and pixels[cursors[row]] < middle - 1:
                cursors[row] += 1
            for other in range(cursors[row], min(cursors[row] + 3, len(pixels))):
                if pixels[other] > middle + 1:
                    break
                weight = 1.0
                if other != own:
                    cosine = 0.0
                    for axis in range(3):
                        cosine += guide[own, axis] * guide[other, axis]
                    depth_weight = 1 - ((guide[own, 3] - guide[other, 3]) / _DEPTH_RANGE) ** 2
                    weight = spatial_weight * max(depth_weight, 0) * max(cosine, 0) ** 4
                for kind in range(4):
                    for channel in range(3):
                        filtered[kind, channel] += (
                            np.float32(weight) * sums[other, 2 + kind, channel]
                        )
        for channel in range(3):
            direct = sums[own, 0, channel] * filtered[2, channel] / filtered[1, channel]
            indirect = sums[own, 1, channel] * filtered[3, channel] / filtered[0, channel]
            light[own, channel] = direct + indirect
    return light
