"""Proving that a shape's stored images, cameras and grid are whole, and agree."""

import numpy as np
from jaxtyping import Bool, Float

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import IMAGE_SIZE, Camera, unproject
from shapehd.geometry.frames import GRID_SIZE, to_cells
from shapehd.store.dataset import Dataset
from shapehd.store.view import View

_LEAST_IN_GRID = 0.99
"""Of a view's depth points, within a cell of an occupied one. Depth is rounded, and no more."""
_LEAST_IN_SIGHT = 0.5
"""Of the occupied cells, near the silhouette on average. Pixel centres miss most of a thin wire."""
_CELLS = 500
_REACH = 3
"""In pixels: a cell is one and a half across."""


def find_fault(
    data: Dataset, shape_id: str, angles: Float[np.ndarray, "views 4"], has_grid: bool
) -> str | None:
    """Return what is wrong with a shape, given its views' azimuths and elevations, or None."""
    try:
        grid = data.occupancy(shape_id) if has_grid else None
        views = (data.view(shape_id, number) for number in range(len(angles)))
        if grid is None:
            return next(filter(None, map(_view_fault, views, angles, range(len(angles)))), None)
        if not len(occupied := np.flatnonzero(grid)):
            return "its grid is empty"
        cells = np.unravel_index(occupied[:: -(-len(occupied) // _CELLS)], grid.shape)
        centres, near, in_sight = (np.transpose(cells) + 0.5) / GRID_SIZE - 0.5, _grown(grid, 1), []
        for number, view in enumerate(views):
            if fault := _view_fault(view, angles[number], number):
                return fault
            points = to_cells(unproject(view.ray_depth, view.intrinsics, view.world_to_camera))
            hits = near[tuple(points.astype(int).clip(0, GRID_SIZE - 1).T)]
            if len(hits) and hits.mean() < _LEAST_IN_GRID:
                return f"only {hits.mean():.0%} of the depth of view {number} lands in its grid"
            in_sight.append(_share_in_sight(centres, view))
    except ShapeHDError as error:
        return str(error)
    if in_sight and np.mean(in_sight) < _LEAST_IN_SIGHT:
        return f"only {np.mean(in_sight):.0%} of its grid shows in its views"
    return None


def _view_fault(view: View, angles: Float[np.ndarray, "4"], number: int) -> str | None:
    camera = Camera(*angles)
    pairs = (view.intrinsics, camera.intrinsics), (view.world_to_camera, camera.world_to_camera)
    if not all(np.abs(stored - expected).max() < 1e-6 for stored, expected in pairs):
        return f"the camera of view {number} is not the one in the `views` table"
    return None


def _share_in_sight(points: Float[np.ndarray, "n 3"], view: View) -> float:
    pose = view.world_to_camera
    x, y, z = view.intrinsics @ (pose[:3, :3] @ points.T + pose[:3, 3:])
    rows, columns = np.clip([y / z, x / z], 0, IMAGE_SIZE - 1).astype(int)
    return _grown(view.silhouette, _REACH)[rows, columns].mean()


def _grown(cells: Bool[np.ndarray, "..."], steps: int) -> Bool[np.ndarray, "..."]:
    """Dilate with a cube. SciPy's takes 30 times as long."""
    cells = cells.copy()
    for axis in list(range(cells.ndim)) * steps:
        turned = cells.swapaxes(0, axis)
        turned[1:] |= turned[:-1]
        turned[:-1] |= turned[1:]
    return cells
