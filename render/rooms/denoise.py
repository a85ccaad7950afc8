"""Reconstructing the light at every pixel from paths at a few, by cross-bilateral filters."""

import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit

from shapehd.geometry.cameras import IMAGE_SIZE

_PLANE_RANGE = 0.012
"""For each pixel of stride, a neighbour this far from the tangent plane has no weight."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def reconstruct(
    strides: UInt8[np.ndarray, "h w"],
    pixels: Int[np.ndarray, "n"],
    features: Float[np.ndarray, "n 16"],
    probes: Int[np.ndarray, "m"],
    lighting: Float[np.ndarray, "m 16"],
    sigma: float,
) -> Float[np.ndarray, "n 4"]:
    """Return the RGBA of one view's `pixels`, by the ratio estimator of Heitz et al. (2018).

    Paths start at the pixels in `probes`, which are `strides` apart. Their light is filtered over
    `sigma` strides, and then upsampled. Rows of `features` and `lighting` start with a normal and
    a point. The first go on with unshadowed radiance, reflectance and coverage, and the second
    with unshadowed, direct and indirect light and a weight.
    """
    rows = np.full(IMAGE_SIZE**2, -1, np.int32)
    for at, pixel in enumerate(probes):
        rows[pixel] = at
    filtered = lighting.copy()
    filtered[:, 6:] = _filter(
        strides, probes, lighting, rows, lighting, int(1.3 * sigma + 1), sigma
    )
    sums = _filter(strides, pixels, features, rows, filtered, 1, 0.65)
    rgba = np.empty((len(pixels), 4), np.float32)
    for at in range(len(pixels)):
        for channel in range(3):
            visibility = (sums[at, 3 + channel] + 1e-20) / (sums[at, channel] + 1e-20)
            indirect = sums[at, 6 + channel] / (sums[at, 9] + 1e-20)
            direct = features[at, 6 + channel] * visibility
            rgba[at, channel] = direct + features[at, 9 + channel] * indirect
        rgba[at, 3] = features[at, 12]
    return rgba


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _filter(
    strides: UInt8[np.ndarray, "h w"],
    pixels: Int[np.ndarray, "n"],
    guide: Float[np.ndarray, "n 16"],
    rows: Int[np.ndarray, "pixels"],
    lighting: Float[np.ndarray, "m 16"],
    radius: int,
    sigma: float,
) -> Float[np.ndarray, "n 10"]:
    """Return weighted sums of the probes around each pixel. `rows` is -1 where there is none."""
    sums, zero, one = np.empty((len(pixels), 10), np.float32), np.float32(0), np.float32(1)
    gaussian = np.exp(-0.5 * (np.arange(4 * radius + 4) / (4 * sigma)) ** 2).astype(np.float32)
    for at in range(len(pixels)):
        y, x = pixels[at] // IMAGE_SIZE, pixels[at] % IMAGE_SIZE
        stride = np.int64(strides[y, x])
        quarters, sharpness = 4 >> (stride >> 1), np.float32(1 / (_PLANE_RANGE * stride))
        nx, ny, nz = guide[at, 0], guide[at, 1], guide[at, 2]
        offset = nx * guide[at, 3] + ny * guide[at, 4] + nz * guide[at, 5]
        top = ((y + (stride >> 1)) & -stride) - radius * stride
        left = ((x + (stride >> 1)) & -stride) - radius * stride
        a = b = c = d = e = f = g = h = i = j = zero
        for down in range(2 * radius + 1):
            row = top + down * stride
            if not 0 <= row < IMAGE_SIZE:
                continue
            vertical = gaussian[np.uint64(abs(row - y) * quarters)]
            for across in range(2 * radius + 1):
                column = left + across * stride
                if not 0 <= column < IMAGE_SIZE or rows[np.uint64(row * IMAGE_SIZE + column)] < 0:
                    continue
                k = np.uint64(rows[np.uint64(row * IMAGE_SIZE + column)])
                cosine = max(nx * lighting[k, 0] + ny * lighting[k, 1] + nz * lighting[k, 2], zero)
                height = nx * lighting[k, 3] + ny * lighting[k, 4] + nz * lighting[k, 5] - offset
                cosine *= cosine
                cosine *= cosine
                height *= sharpness
                # Where no probe is on the same surface, all of them count a little.
                weight = cosine * cosine * max(one - height * height, zero) + np.float32(1e-4)
                weight *= vertical * gaussian[np.uint64(abs(column - x) * quarters)]
                a, b = a + weight * lighting[k, 6], b + weight * lighting[k, 7]
                c, d = c + weight * lighting[k, 8], d + weight * lighting[k, 9]
                e, f = e + weight * lighting[k, 10], f + weight * lighting[k, 11]
                g, h = g + weight * lighting[k, 12], h + weight * lighting[k, 13]
                i, j = i + weight * lighting[k, 14], j + weight * lighting[k, 15]
        for channel, total in enumerate((a, b, c, d, e, f, g, h, i, j)):
            sums[at, channel] = total
    return sums
