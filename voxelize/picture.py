"""Drawing occupancy grids by ray marching, without a renderer."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.ndimage import distance_transform_cdt, gaussian_filter, map_coordinates

from shapehd.geometry.cameras import (
    FOCAL_PX,
    IMAGE_SIZE,
    intrinsics,
    world_to_camera,
)
from shapehd.geometry.frames import to_cells
from shapehd.images import Picture
from shapehd.voxelize.surface import bounds

BLUE = (120, 165, 225)
GREY = (200, 200, 205)

_SIZE = 192
_STEP = 0.7
"""The cells between a ray's samples."""
_LIGHT = np.array([-0.35, -0.65, -0.67])
"""This direction points toward the light, in the camera frame."""
_SELF_OCCLUSION = 2.5
"""A point this many cells behind the surface that a ray meets first still counts as on it."""


def draw_grid(
    occupancy: Shaped[np.ndarray, "128 128 128"],
    level: float,
    azimuth: float = 40,
    elevation: float = 22,
    color: tuple[int, int, int] = BLUE,
) -> Picture:
    """Draw the isosurface at `level` on white."""
    picture = np.full((_SIZE, _SIZE, 3), 255, np.uint8)
    camera_matrix = intrinsics(_SIZE, _SIZE, 1.3 * FOCAL_PX * _SIZE / IMAGE_SIZE)
    projection = camera_matrix @ world_to_camera(azimuth, elevation)[:3]
    hit, colors = shade_grid(occupancy, level, projection, _SIZE, color)
    picture[hit] = colors
    return picture


def shade_grid(
    occupancy: Shaped[np.ndarray, "128 128 128"],
    level: float,
    projection: Float[np.ndarray, "3 4"],
    size: int,
    color: tuple[int, int, int] = BLUE,
) -> tuple[Bool[np.ndarray, "size size"], Float[np.ndarray, "hits 3"]]:
    """Return the pixels in which a camera sees the isosurface, and their colours."""
    if not (occupancy > level).any():
        return np.zeros((size, size), bool), np.zeros((0, 3))
    inverse, (rows, columns) = np.linalg.inv(projection[:, :3]), np.indices((size, size)) + 0.5
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=2).reshape(-1, 3) @ inverse.T
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    field, origin = _cropped(occupancy, level, -inverse @ projection[:, 3])
    axes = np.c_[inverse[:, :2], rays.mean(axis=0)]

    distance = _ray_march(field, level, origin, rays)
    hit = np.isfinite(distance)
    points = (origin + rays[hit] * distance[hit, None]).T
    gradients = np.gradient(gaussian_filter(field, 1.0))
    normals = -np.stack(
        [map_coordinates(gradient, points, order=1) for gradient in gradients], axis=1
    )
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    light = 0.62 + 0.38 * normals @ (axes / np.linalg.norm(axes, axis=0) @ _LIGHT)
    return hit.reshape(size, size), light[:, None] * color


def is_visible(
    points: Float[np.ndarray, "n 3"],
    eye: Float[np.ndarray, "3"],
    occupancy: Shaped[np.ndarray, "128 128 128"],
    level: float,
) -> Bool[np.ndarray, "n"]:
    """Say which world-frame points on the isosurface no other part of it hides from `eye`."""
    offsets = (points - eye) * len(occupancy)
    lengths, (field, origin) = np.linalg.norm(offsets, axis=1), _cropped(occupancy, level, eye)
    return _ray_march(field, level, origin, offsets / lengths[:, None]) > lengths - _SELF_OCCLUSION


def _cropped(
    occupancy: Shaped[np.ndarray, "128 128 128"], level: float, eye: Float[np.ndarray, "3"]
) -> tuple[Float[np.ndarray, "x y z"], Float[np.ndarray, "3"]]:
    """Return the box of cells around a shape, and where a world-frame point lies among them."""
    box = bounds(occupancy > level, margin=3)
    return occupancy[box].astype(np.float32), to_cells(eye) - 0.5 - [side.start for side in box]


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
    strides = _safe_strides(field > level)
    while len(active):
        points = (origin + rays[active] * distance[active, None]).T
        stride = strides[*(points / 2).astype(int)]
        inside = stride == 0
        inside[inside] = map_coordinates(field, points[:, inside], order=1) > level
        found[active[inside]] = distance[active[inside]]
        distance[active] += _STEP * np.maximum(stride, 1)
        active = active[~inside & (distance[active] < far[active])]
    return found


def _safe_strides(solid: Bool[np.ndarray, "x y z"]) -> Int[np.ndarray, "x/2 y/2 z/2"]:
    """Return the steps that a ray may take at once from each 2^3 block, to skip empty space."""
    blocks = np.pad(solid, [(0, side % 2) for side in solid.shape])
    for _ in range(3):
        blocks = np.moveaxis(blocks[::2] | blocks[1::2], 0, 2)
    free_cells = 2 * distance_transform_cdt(~blocks) - 3
    return (free_cells.clip(min=0) / _STEP).astype(int)
