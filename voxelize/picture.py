"""Drawing occupancy grids by ray marching, without a renderer."""

import numpy as np
from jaxtyping import Float, Shaped
from scipy.ndimage import gaussian_filter, map_coordinates

from shapehd.geometry.cameras import (
    DISTANCE,
    FOCAL_PX,
    IMAGE_SIZE,
    intrinsics,
    pixel_rays,
    world_to_camera,
)
from shapehd.geometry.frames import to_cells
from shapehd.images import Picture
from shapehd.voxelize.surface import bounds

BLUE = (120, 165, 225)
GREY = (200, 200, 205)

_SIZE = 192
_LIGHT = np.array([-0.35, -0.65, -0.67])
"""This direction points toward the light, in the camera frame."""


def draw_grid(
    occupancy: Shaped[np.ndarray, "128 128 128"],
    level: float,
    azimuth: float = 40,
    elevation: float = 22,
    color: tuple[int, int, int] = BLUE,
) -> Picture:
    """Draw the isosurface at `level` on white."""
    picture = np.full((_SIZE, _SIZE, 3), 255, np.uint8)
    if not (inside := occupancy > level).any():
        return picture
    box = bounds(inside, margin=3)
    field = occupancy[box].astype(np.float32)
    rotation = world_to_camera(azimuth, elevation)[:3, :3]
    camera_matrix = intrinsics(_SIZE, _SIZE, 1.3 * FOCAL_PX * _SIZE / IMAGE_SIZE)
    rays = pixel_rays(_SIZE, _SIZE, camera_matrix).reshape(-1, 3) @ rotation
    origin = to_cells(-DISTANCE * rotation[2]) - 0.5 - [side.start for side in box]

    distance = _ray_march(field, level, origin, rays)
    hit = np.isfinite(distance)
    points = (origin + rays[hit] * distance[hit, None]).T
    gradients = np.gradient(gaussian_filter(field, 1.0))
    normals = -np.stack(
        [map_coordinates(gradient, points, order=1) for gradient in gradients], axis=1
    )
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    light = 0.62 + 0.38 * normals @ (_LIGHT @ rotation)
    picture.reshape(-1, 3)[hit] = light[:, None] * color
    return picture


def _ray_march(
    field: Float[np.ndarray, "x y z"],
    level: float,
    origin: Float[np.ndarray, "3"],
    rays: Float[np.ndarray, "n 3"],
) -> Float[np.ndarray, "n"]:
    """Return the distance at which each ray first finds `field` above `level`, or infinity."""
    with np.errstate(divide="ignore"):
        slabs = np.stack([-origin / rays, (np.array(field.shape) - 1 - origin) / rays])
    distance, far = slabs.min(axis=0).max(axis=1), slabs.max(axis=0).min(axis=1)
    found = np.full(len(rays), np.inf)
    active = np.flatnonzero(distance < far)
    while len(active):
        points = origin + rays[active] * distance[active, None]
        inside = map_coordinates(field, points.T, order=1) > level
        found[active[inside]] = distance[active[inside]]
        distance[active] += 0.7
        active = active[~inside & (distance[active] < far[active])]
    return found
