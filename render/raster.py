"""Rasterisation and panorama look-ups, which need no ray tracer."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numba import njit

from shapehd.geometry.cameras import IMAGE_SIZE, Camera, intrinsics, pixel_rays
from shapehd.images import Picture


def covered_pixels(
    triangles: Float[np.ndarray, "n 3 3"], cameras: Sequence[Camera]
) -> Bool[np.ndarray, "views h w"]:
    """Rasterise conservatively: a pixel counts if any triangle covers any part of it."""
    poses = np.array([camera.world_to_camera for camera in cameras])
    return _rasterize(triangles, poses, np.array([camera.focal_px for camera in cameras]))


@njit(cache=True, nogil=True, error_model="numpy")
def _rasterize(
    triangles: Float[np.ndarray, "n 3 3"],
    world_to_camera: Float[np.ndarray, "views 4 4"],
    focal_px: Float[np.ndarray, "views"],
) -> Bool[np.ndarray, "views h w"]:
    covered = np.zeros((len(world_to_camera), IMAGE_SIZE, IMAGE_SIZE), np.bool_)
    a, b, c = np.ascontiguousarray(triangles.reshape(-1, 3).T)
    xs, ys = np.empty_like(a), np.empty_like(a)
    for view, pose in enumerate(world_to_camera.astype(np.float32)):
        focal = np.float32(focal_px[view])
        for at in range(len(a)):
            z = pose[2, 0] * a[at] + pose[2, 1] * b[at] + pose[2, 2] * c[at] + pose[2, 3]
            x = pose[0, 0] * a[at] + pose[0, 1] * b[at] + pose[0, 2] * c[at] + pose[0, 3]
            y = pose[1, 0] * a[at] + pose[1, 1] * b[at] + pose[1, 2] * c[at] + pose[1, 3]
            xs[at], ys[at] = focal * x / z, focal * y / z
        image = covered[view]
        for at in range(0, len(a), 3):
            _draw(image, (xs[at], xs[at + 1], xs[at + 2]), (ys[at], ys[at + 1], ys[at + 2]))
    return covered


@njit(cache=True, inline="always", error_model="numpy")
def _draw(covered: Bool[np.ndarray, "h w"], x: tuple[float, ...], y: tuple[float, ...]) -> None:
    first, last = _pixel(min(x[0], x[1], x[2])), _pixel(max(x[0], x[1], x[2]))
    for row in range(_pixel(min(y[0], y[1], y[2])), _pixel(max(y[0], y[1], y[2])) + 1):
        # Most triangles are small, and lie in pixels that are already covered.
        middle = (first + last) // 2
        if last - first < 3 and covered[row, first] & covered[row, middle] & covered[row, last]:
            continue
        # The span in this row is bounded by vertices in it, and by edges that cross its borders.
        top = row - IMAGE_SIZE / 2
        left, right = np.inf, -np.inf
        for start, end in ((0, 1), (1, 2), (2, 0)):
            if top <= y[start] <= top + 1:
                left, right = min(left, x[start]), max(right, x[start])
            for line in (top, top + 1):
                if (y[start] - line) * (y[end] - line) < 0:
                    fraction = (line - y[start]) / (y[end] - y[start])
                    crossing = x[start] + fraction * (x[end] - x[start])
                    left, right = min(left, crossing), max(right, crossing)
        if left <= right:
            for column in range(_pixel(left), _pixel(right) + 1):
                covered[row, np.uint64(column)] = True


@njit(cache=True, inline="always")
def _pixel(offset: float) -> int:
    """Return the row or column at an offset from the middle of the image."""
    return min(max(int(offset + IMAGE_SIZE / 2), 0), IMAGE_SIZE - 1)


def render_panorama(
    panorama: Picture, camera_to_map: Float[np.ndarray, "3 3"], focal_px: float
) -> Picture:
    """Return what the camera sees of an environment map, laid out as in `map_directions`."""
    x, y, z = np.float32(camera_to_map) @ _rays(focal_px)
    height, width, _ = panorama.shape
    rows = np.arccos(y.clip(-1, 1)) * np.float32(height / np.pi) - 0.5
    columns = (np.arctan2(x, -z) / np.float32(2 * np.pi) + 1) * width - 0.5
    return _sample(panorama, rows.clip(0, height - 1), columns).reshape(IMAGE_SIZE, IMAGE_SIZE, 3)


@lru_cache(1)
def _rays(focal_px: float) -> Float[np.ndarray, "3 pixels"]:
    return pixel_rays(IMAGE_SIZE, IMAGE_SIZE, intrinsics(focal_px=focal_px)).reshape(-1, 3).T


@njit(cache=True, nogil=True)
def _sample(
    picture: Picture, rows: Float[np.ndarray, "n"], columns: Float[np.ndarray, "n"]
) -> UInt8[np.ndarray, "n 3"]:
    """Sample bilinearly in 8-bit fixed point. Columns wrap around once."""
    height, width, _ = picture.shape
    colors = np.empty((len(rows), 3), np.uint8)
    for at in range(len(rows)):
        (i, v), (j, u) = divmod(int(256 * rows[at]), 256), divmod(int(256 * columns[at]), 256)
        j -= width * (j >= width)
        top, below = np.uint64(i), np.uint64(min(i + 1, height - 1))
        left, beside = np.uint64(j), np.uint64((j + 1) * (j + 1 < width))
        for channel in range(3):
            upper = (256 - u) * picture[top, left, channel] + u * picture[top, beside, channel]
            lower = (256 - u) * picture[below, left, channel] + u * picture[below, beside, channel]
            colors[at, channel] = ((256 - v) * upper + v * lower + (1 << 15)) >> 16
    return colors
