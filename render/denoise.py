"""From a pixel's light paths to its light."""

import numpy as np
from jaxtyping import Float, Int
from numba import njit

from shapehd.geometry.cameras import IMAGE_SIZE

_BORROWED_PATHS = 3.0
"""The most that a neighbour's paths count for, however many it has. So the more paths there are,
the less is borrowed, and the image converges to the unblurred one."""
_STEP = 0.02
"""Neighbours further apart in depth than this, which is four pixels' width, share nothing."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def pooled_light(
    pixels: Int[np.ndarray, "n"],
    sums: Float[np.ndarray, "n 6 3"],
    guide: Float[np.ndarray, "n 4"],
    paths: int,
) -> Float[np.ndarray, "n 3"]:
    """Return the light of `pixels`, which are flat indices in rising order.

    What the light would be without shadows is known exactly, so the paths are asked only for the
    share that gets through, and for what bounces. Both change slowly over a surface, so each pixel
    borrows the paths of its eight neighbours there, while textures and edges stay sharp (Heitz et
    al., 2018). `sums` has, over a pixel's camera rays, the unshadowed light and the albedo; and
    over its paths, the albedo, and the unshadowed, direct and bounced light. `guide` has its mean
    normal and ray depth.
    """
    light = np.empty((len(pixels), 3), np.float32)
    pool = np.empty((4, 3), np.float32)
    share = _BORROWED_PATHS / (_BORROWED_PATHS + paths)
    cursors = np.zeros(3, np.int64)
    for own, pixel in enumerate(pixels):
        pool[:] = 1e-9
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
                    nearness = 1 - ((guide[own, 3] - guide[other, 3]) / _STEP) ** 2
                    weight = share * max(nearness, 0) * max(cosine, 0) ** 4
                for kind in range(4):
                    for channel in range(3):
                        pool[kind, channel] += np.float32(weight) * sums[other, 2 + kind, channel]
        for channel in range(3):
            direct = sums[own, 0, channel] * pool[2, channel] / pool[1, channel]
            bounced = sums[own, 1, channel] * pool[3, channel] / pool[0, channel]
            light[own, channel] = direct + bounced
    return light
