"""Anisotropic scaling of a shape together with a view of it, as data augmentation.

Visibility is affine-invariant: a camera that moves with the scaling sees the same surface points.
So the view of the scaled shape is a homography of the stored one, and needs no rendering. With it
each view shows a shape of its own, and a network cannot get by on memorising the training shapes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from shapehd.geometry.cameras import IMAGE_SIZE, camera_points, pixel_directions, world_to_camera
from shapehd.geometry.frames import GRID_SIZE
from shapehd.store.view import View

Angles = Float[np.ndarray, "3"]
"""A camera's azimuth, elevation and roll."""
Bits = UInt8[np.ndarray, "128 128 16"]

_LOG_SD, _LOG_LIMIT = 0.1, 0.2
_MAX_DEPTH_CORRECTION = 0.01


@dataclass(frozen=True)
class Stretch:
    scale: Float[np.ndarray, "3"]
    """The factors along the world's axes."""

    @classmethod
    def drawn(cls, random: np.random.Generator) -> Self:
        logs = random.normal(0, _LOG_SD, 3).clip(-_LOG_LIMIT, _LOG_LIMIT)
        return cls(np.exp(logs - logs.mean()))

    def normalised(self, bits: Bits) -> Self:
        """Return the stretch with the same proportions that keeps a shape's diagonal at 1."""
        rows, columns = np.bitwise_or.reduce(bits, axis=2), np.bitwise_or.reduce(bits, axis=(0, 1))
        used = rows.any(axis=1), rows.any(axis=0), np.unpackbits(columns)
        sides = np.array([np.ptp(np.flatnonzero(cells)) + 1 for cells in used])
        return type(self)(self.scale * np.linalg.norm(sides) / np.linalg.norm(self.scale * sides))

    def grid(self, bits: Bits) -> Bits:
        """Resample a packed grid, by nearest neighbours."""
        centres = np.arange(GRID_SIZE) + 0.5 - GRID_SIZE / 2
        x, y, z = (centres / self.scale[:, None] + GRID_SIZE / 2).clip(0, GRID_SIZE - 1).astype(int)
        rows, stretched = bits[x][:, y].reshape(GRID_SIZE**2, -1), np.zeros_like(bits)
        used = np.flatnonzero(rows.view(np.uint64).any(axis=1))
        cells = np.unpackbits(rows[used], axis=1).take(z, axis=1)
        stretched.reshape(GRID_SIZE**2, -1)[used] = np.packbits(cells, axis=1)
        return stretched

    def angles(self, angles: Angles) -> Angles:
        """Return the angles of the camera that has moved with the scaling."""
        x, y, z = -self.scale * world_to_camera(*angles)[2, :3]
        return np.array(
            [*np.degrees([np.arctan2(x, -z), np.arctan2(y, np.hypot(x, z))]), angles[2]]
        )

    def view(self, view: View, angles: Angles) -> View:
        old, lens = view.world_to_camera, view.intrinsics
        distance = old[2, 3] * np.linalg.norm(self.scale * old[2, :3])
        new = world_to_camera(*self.angles(angles), distance)
        # This takes vectors in the new camera's frame to the old one's.
        to_old = old[:3, :3] / self.scale @ new[:3, :3].T
        homography = lens @ to_old @ np.linalg.inv(lens)

        def warped(array: np.ndarray, resample: Image.Resampling) -> np.ndarray:
            image, entries = Image.fromarray(array), (homography / homography[2, 2]).ravel()[:8]
            return np.array(
                image.transform(image.size, Image.Transform.PERSPECTIVE, entries, resample)
            )

        numbers = np.arange(1, IMAGE_SIZE**2 + 1, dtype=np.int32) * view.silhouette.ravel()
        numbers = warped(numbers.reshape(IMAGE_SIZE, -1), Image.Resampling.NEAREST).ravel()
        sources = numbers[pixels := np.flatnonzero(numbers)] - 1
        old_rays, rays = (_unit_rays(own, lens) for own in (sources, pixels))
        rays, normals = rays @ to_old.T, view.normal.reshape(-1, 3)[sources]
        # A ray meets the tangent plane of its nearest pixel, or else slopes would become steps.
        lengths = np.linalg.norm(rays, axis=1)
        slopes = np.vecdot(normals, old_rays) / np.vecdot(normals, rays).clip(max=-1e-6) * lengths
        slopes = slopes.clip(1 - _MAX_DEPTH_CORRECTION, 1 + _MAX_DEPTH_CORRECTION)
        ray_depth, normal = np.zeros_like(view.ray_depth), np.zeros_like(view.normal)
        ray_depth.ravel()[pixels] = view.ray_depth.take(sources) * slopes / lengths
        normals = normals @ to_old
        normal.reshape(-1, 3)[pixels] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        return View(warped(view.rgb, Image.Resampling.BILINEAR), ray_depth, normal, lens, new)


def _unit_rays(pixels: np.ndarray, lens: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "n 3"]:
    directions = pixel_directions(*np.divmod(pixels, IMAGE_SIZE), lens)
    rays = camera_points(np.ones(len(pixels)), directions)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)
