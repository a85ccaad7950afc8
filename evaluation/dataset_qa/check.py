"""Verifying that a shape's stored images, cameras and grid are intact and consistent."""

import numpy as np
from jaxtyping import Bool, Float

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import IMAGE_SIZE, Camera, unproject
from shapehd.geometry.frames import GRID_SIZE, to_cells
from shapehd.store.dataset import Dataset
from shapehd.store.view import View

_MIN_DEPTH_IN_GRID = 0.99
"""This share of a view's unprojected depth must lie within a voxel of an occupied one."""
_MIN_GRID_IN_VIEW = 0.5
"""This share of the voxels must project near the silhouette. Pixel centres miss thin wires."""
_SAMPLED_VOXELS = 500
_TOLERANCE_PX = 3
"""A voxel projects to about one and a half pixels."""


def find_fault(
    data: Dataset, shape_id: str, angles: Float[np.ndarray, "views 4"], has_grid: bool
) -> str | None:
    """Return what is wrong with a shape, or None. `angles` has its views' `CAMERA_COLUMNS`."""
    try:
        grid = data.occupancy(shape_id) if has_grid else None
        views = (data.view(shape_id, number) for number in range(len(angles)))
        if grid is None:
            return next(filter(None, map(_camera_fault, views, angles, range(len(angles)))), None)
        if not len(occupied := np.flatnonzero(grid)):
            return "its grid is empty"
        voxels = np.unravel_index(occupied[:: -(-len(occupied) // _SAMPLED_VOXELS)], grid.shape)
        centres, near, shares = (np.transpose(voxels) + 0.5) / GRID_SIZE - 0.5, _dilate(grid, 1), []
        for number, view in enumerate(views):
            if fault := _camera_fault(view, angles[number], number):
                return fault
            points = to_cells(unproject(view.ray_depth, view.intrinsics, view.world_to_camera))
            hits = near[tuple(points.astype(int).clip(0, GRID_SIZE - 1).T)]
            if len(hits) and hits.mean() < _MIN_DEPTH_IN_GRID:
                return f"only {hits.mean():.0%} of the depth of view {number} lands in its grid"
            shares.append(_share_in_silhouette(centres, view))
    except ShapeHDError as error:
        return str(error)
    if shares and np.mean(shares) < _MIN_GRID_IN_VIEW:
        return f"only {np.mean(shares):.0%} of its grid shows in its views"
    return None


def _camera_fault(view: View, angles: Float[np.ndarray, "4"], number: int) -> str | None:
    camera = Camera(*angles)
    pairs = (view.intrinsics, camera.intrinsics), (view.world_to_camera, camera.world_to_camera)
    if not all(np.abs(stored - expected).max() < 1e-6 for stored, expected in pairs):
        return f"the camera of view {number} is not the one in the `views` table"
    return None


def _share_in_silhouette(points: Float[np.ndarray, "n 3"], view: View) -> float:
    pose = view.world_to_camera
    x, y, z = view.intrinsics @ (pose[:3, :3] @ points.T + pose[:3, 3:])
    rows, columns = np.clip([y / z, x / z], 0, IMAGE_SIZE - 1).astype(int)
    return _dilate(view.silhouette, _TOLERANCE_PX)[rows, columns].mean()


def _dilate(mask: Bool[np.ndarray, "..."], steps: int) -> Bool[np.ndarray, "..."]:
    """Dilate with a cube. SciPy's dilation takes 30 times as long."""
    mask = mask.copy()
    for axis in list(range(mask.ndim)) * steps:
        swapped = mask.swapaxes(0, axis)
        swapped[1:] |= swapped[:-1]
        swapped[:-1] |= swapped[1:]
    return mask
