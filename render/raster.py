"""The per-pixel work that needs no ray tracer."""

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from shapehd.camera import FOCAL_PX, IMAGE_SIZE
from shapehd.images import Picture


@njit(cache=True, nogil=True)
def touched_pixels(
    triangles: Float[np.ndarray, "n 3 3"], world_to_camera: Float[np.ndarray, "4 4"]
) -> Bool[np.ndarray, "h w"]:
    """Return the pixels of which any part is covered, however thin the triangle that covers it."""
    touched = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.bool_)
    pose, x, y = world_to_camera, np.empty(3), np.empty(3)
    for face in range(len(triangles)):
        for corner in range(3):
            a, b, c = triangles[face, corner]
            scale = FOCAL_PX / (pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c + pose[2, 3])
            x[corner] = scale * (pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c + pose[0, 3])
            y[corner] = scale * (pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c + pose[1, 3])
        for row in range(_pixel(min(y[0], y[1], y[2])), _pixel(max(y[0], y[1], y[2])) + 1):
            # The triangle's extent in this row: its corners there, and where edges enter and leave.
            top = row - IMAGE_SIZE / 2
            left, right = np.inf, -np.inf
            for start in range(3):
                end = (start + 1) % 3
                if top <= y[start] <= top + 1:
                    left, right = min(left, x[start]), max(right, x[start])
                for line in (top, top + 1):
                    if (y[start] - line) * (y[end] - line) < 0:
                        share = (line - y[start]) / (y[end] - y[start])
                        crossing = x[start] + share * (x[end] - x[start])
                        left, right = min(left, crossing), max(right, crossing)
            if left <= right:
                for column in range(_pixel(left), _pixel(right) + 1):
                    touched[row, column] = True
    return touched


@njit(cache=True, inline="always")
def _pixel(offset: float) -> int:
    """Return the row or column at an offset from the middle of the image."""
    return min(max(int(offset + IMAGE_SIZE / 2), 0), IMAGE_SIZE - 1)


@njit(cache=True, nogil=True, fastmath=True)
def look_up_map(panorama: Picture, camera_to_map: Float[np.ndarray, "3 3"]) -> Picture:
    """Return what the camera sees of an environment map, laid out as in `map_directions`."""
    height, width, _ = panorama.shape
    image = np.empty((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    turn = camera_to_map
    for row in range(IMAGE_SIZE):
        for column in range(IMAGE_SIZE):
            a, b = column + 0.5 - IMAGE_SIZE / 2, row + 0.5 - IMAGE_SIZE / 2
            x = turn[0, 0] * a + turn[0, 1] * b + turn[0, 2] * FOCAL_PX
            y = turn[1, 0] * a + turn[1, 1] * b + turn[1, 2] * FOCAL_PX
            z = turn[2, 0] * a + turn[2, 1] * b + turn[2, 2] * FOCAL_PX
            around = np.arctan2(np.float32(x), np.float32(-z))
            down = np.arccos(np.float32(y / np.sqrt(x * x + y * y + z * z)))
            u = (around / (2 * np.pi) + 1) * width - 0.5
            v = min(max(down / np.pi * height - 0.5, 0), height - 1)
            i, j = int(v), int(u)
            v, u = v - i, u - j
            below, j = min(i + 1, height - 1), j % width
            beside = j + 1 if j + 1 < width else 0
            for channel in range(3):
                upper = (1 - u) * panorama[i, j, channel] + u * panorama[i, beside, channel]
                lower = (1 - u) * panorama[below, j, channel] + u * panorama[below, beside, channel]
                image[row, column, channel] = (1 - v) * upper + v * lower + 0.5
    return image
