"""Pinhole cameras and unprojection, in OpenCV's convention: +x right, +y down, +z forward.

The centre of the pixel in row r and column c is at (c + 0.5, r + 0.5). Angles are in degrees.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

IMAGE_SIZE = 256
FOCAL_PX = 50 / math.hypot(36, 24) * math.hypot(IMAGE_SIZE, IMAGE_SIZE)
"""The paper's lens is 50 mm on the diagonal of 35 mm film, which is 418.4 pixels."""
FOV = math.degrees(2 * math.atan(IMAGE_SIZE / 2 / FOCAL_PX))
"""That lens has a field of view of 34.02 degrees from edge to edge."""
DISTANCE = 2.2
"""A camera with that lens is this far from the origin."""
FOV_LIMITS = (15, 90)
"""A narrower lens is too far away for 16-bit depth, and a wider one distorts the object's size."""

Directions = tuple[np.ndarray, np.ndarray]
"""The pair (right, down) stands for the camera-frame rays (right, down, 1)."""


@dataclass(frozen=True)
class Camera:
    """A view's camera looks at the origin. Its fields are columns of the `views` table."""

    azimuth: float
    elevation: float
    roll: float = 0.0
    fov: float = FOV

    @classmethod
    def at_distance(cls, azimuth: float, elevation: float, distance: float) -> Self:
        """Return the upright camera whose lens puts it this far away, as near as lenses allow."""
        zoom = math.sqrt(max(distance**2 - 0.25, 1e-6) / (DISTANCE**2 - 0.25))
        fov = math.degrees(2 * math.atan(math.tan(math.radians(FOV / 2)) / zoom))
        return cls(azimuth, elevation, fov=min(max(fov, FOV_LIMITS[0]), FOV_LIMITS[1]))

    @cached_property
    def focal_px(self) -> float:
        return FOCAL_PX * (math.tan(math.radians(FOV / 2)) / math.tan(math.radians(self.fov / 2)))

    @cached_property
    def distance(self) -> float:
        """The object's bounding sphere covers the same pixels as it does with the paper's lens."""
        # A sphere of radius r projects to a circle of radius focal_px * r / sqrt(distance^2 - r^2).
        zoom = self.focal_px / FOCAL_PX
        return DISTANCE * math.sqrt(1 + (zoom**2 - 1) * (1 - (0.5 / DISTANCE) ** 2))

    @cached_property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        return intrinsics(focal_px=self.focal_px)

    @cached_property
    def world_to_camera(self) -> Float[np.ndarray, "4 4"]:
        return world_to_camera(self.azimuth, self.elevation, self.roll, self.distance)


def intrinsics(
    height: int = IMAGE_SIZE, width: int = IMAGE_SIZE, focal_px: float = FOCAL_PX
) -> Float[np.ndarray, "3 3"]:
    return np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])


def world_to_camera(
    azimuth: float, elevation: float, roll: float = 0, distance: float = DISTANCE
) -> Float[np.ndarray, "4 4"]:
    """Return the extrinsics of a camera that looks at the origin.

    Azimuth 0 sees the object's front from -Z, and 90 sees it from +X. Elevation 90 is overhead.
    A positive roll rotates the camera clockwise, as seen from behind it, and so the object
    anticlockwise in the image. Mirroring the world in x negates azimuth and roll.
    """
    yaw, pitch, bank = np.radians([azimuth, elevation, roll])
    forward = np.array([-np.sin(yaw) * np.cos(pitch), -np.sin(pitch), np.cos(yaw) * np.cos(pitch)])
    right = np.array([-np.cos(yaw), 0, -np.sin(yaw)])
    if roll:
        right = np.cos(bank) * right + np.sin(bank) * np.cross(forward, right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[2, 3] = distance
    return pose


def looking_along(direction: ArrayLike) -> Float[np.ndarray, "3 3"]:
    """Return the axes, as columns, of a camera that has panned and tilted to face `direction`."""
    x, y, z = np.asarray(direction, float)
    pan, tilt = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    right = np.array([np.cos(pan), 0, -np.sin(pan)])
    forward = np.array([np.sin(pan) * np.cos(tilt), np.sin(tilt), np.cos(pan) * np.cos(tilt)])
    return np.stack([right, np.cross(forward, right), forward], axis=1)


def world_to_viewer(world_to_camera: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "3 3"]:
    """Return the rotation into the viewer-centred frame, in which the camera's angles are all 0.

    In that frame +Y is up in the image, and the visible side faces -Z.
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
    rays = np.ones((3, height, width), np.float32)  # Whole planes normalise five times as fast.
    rays[0], rays[1] = pixel_directions(np.arange(height)[:, None], np.arange(width), intrinsics)
    return np.moveaxis(rays / np.linalg.norm(rays, axis=0), 0, -1)


def map_directions(height: int) -> Float[np.ndarray, "h w 3"]:
    """Return the direction of each texel of an equirectangular map, twice as wide as high.

    As in Mitsuba, the top row is +Y, and the columns run from -Z through +X, +Z and -X.
    """
    down = (np.arange(height)[:, None] + 0.5) * np.pi / height
    around = (np.arange(2 * height) + 0.5) * np.pi / height
    parts = np.sin(down) * np.sin(around), np.cos(down), -np.sin(down) * np.cos(around)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)
