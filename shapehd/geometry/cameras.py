"""The camera, in OpenCV's convention: +x right, +y down, +z forward.

The centre of the pixel in row r and column c is at (c + 0.5, r + 0.5).
"""

import math

import numpy as np
from jaxtyping import Float

IMAGE_SIZE = 256
FOCAL_PX = 50 / math.hypot(36, 24) * math.hypot(IMAGE_SIZE, IMAGE_SIZE)
"""The paper's 50 mm lens on the diagonal of 35 mm film: 418.4 pixels, or 34.02 degrees."""
DISTANCE = 2.2

Directions = tuple[np.ndarray, np.ndarray]
"""The pair (right, down) stands for the camera-frame rays (right, down, 1)."""


def intrinsics(
    height: int = IMAGE_SIZE, width: int = IMAGE_SIZE, focal_px: float = FOCAL_PX
) -> Float[np.ndarray, "3 3"]:
    return np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])


def world_to_camera(azimuth: float, elevation: float) -> Float[np.ndarray, "4 4"]:
    """Return the pose of an upright camera that looks at the origin. Angles are in degrees.

    Azimuth 0 sees the object's front from -Z, and 90 sees it from +X. Elevation 90 is overhead.
    """
    turn, tilt = np.radians([azimuth, elevation])
    forward = np.array([-np.sin(turn) * np.cos(tilt), -np.sin(tilt), np.cos(turn) * np.cos(tilt)])
    right = np.array([-np.cos(turn), 0, -np.sin(turn)])
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[2, 3] = DISTANCE
    return pose


def world_to_viewer(world_to_camera: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "3 3"]:
    """Return the rotation into the viewer's frame, where the camera has both angles 0.

    So +Y is up in the image, and the side that is seen faces -Z.
    """
    return np.diag([-1, -1, 1]) @ world_to_camera[:3, :3]


def pixel_directions(
    rows: np.ndarray, columns: np.ndarray, intrinsics: Float[np.ndarray, "3 3"]
) -> Directions:
    """Return the rays through the centres of the given pixels.

    `right` has the shape of `columns` and `down` that of `rows`, so the two may broadcast, as
    those of `np.ogrid` do.
    """
    (fx, _, cx), (_, fy, cy), _ = intrinsics.tolist()
    return (columns + 0.5 - cx) / fx, (rows + 0.5 - cy) / fy


def ray_length(rays: Directions) -> np.ndarray:
    """Return each pixel's ray depth divided by its z-depth."""
    right, down = rays
    return np.sqrt(1 + right**2 + down**2)


def camera_points(z_depth: Float[np.ndarray, "*n"], rays: Directions) -> Float[np.ndarray, "*n 3"]:
    """Unproject z-depth to points in the camera frame."""
    return np.stack([rays[0] * z_depth, rays[1] * z_depth, z_depth], axis=-1)


def world_points(
    ray_depth: Float[np.ndarray, "*n"], rays: Directions, world_to_camera: Float[np.ndarray, "4 4"]
) -> Float[np.ndarray, "*n 3"]:
    """Unproject ray depth to points in the world frame."""
    points = camera_points(ray_depth / ray_length(rays), rays)
    return (points - world_to_camera[:3, 3]) @ world_to_camera[:3, :3]


def unproject(
    ray_depth: Float[np.ndarray, "h w"],
    intrinsics: Float[np.ndarray, "3 3"],
    world_to_camera: Float[np.ndarray, "4 4"],
) -> Float[np.ndarray, "n 3"]:
    """Return the world point seen at each pixel whose `ray_depth` is not 0, row by row."""
    seen = np.flatnonzero(ray_depth > 0)
    rows, columns = np.divmod(seen, ray_depth.shape[1])
    rays = pixel_directions(rows, columns, intrinsics)
    return world_points(ray_depth.take(seen), rays, world_to_camera)


def pixel_rays(
    height: int, width: int, intrinsics: Float[np.ndarray, "3 3"]
) -> Float[np.ndarray, "h w 3"]:
    """Return the unit direction through the centre of each pixel, in the camera frame."""
    rays = np.ones((height, width, 3), np.float32)
    rays[..., 0], rays[..., 1] = pixel_directions(*np.ogrid[:height, :width], intrinsics)
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def map_directions(height: int) -> Float[np.ndarray, "h w 3"]:
    """Return where each pixel of an environment map looks. The map is twice as wide as high.

    As in Mitsuba, the top row is +Y, and the columns run from -Z through +X, +Z and -X.
    """
    down = (np.arange(height)[:, None] + 0.5) * np.pi / height
    around = (np.arange(2 * height) + 0.5) * np.pi / height
    parts = np.sin(down) * np.sin(around), np.cos(down), -np.sin(down) * np.cos(around)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)
