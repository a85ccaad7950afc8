"""Contact sheets of a dataset, in which a wrongly oriented category stands out."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool
from PIL import Image, ImageDraw

from shapehd.errors import ShapeHDError
from shapehd.evaluation.sampling import spread
from shapehd.geometry.frames import GRID_SIZE
from shapehd.images import Picture, contact_sheet, text_picture
from shapehd.images.sketches import draw_sketch
from shapehd.machine import cores
from shapehd.store.dataset import Dataset
from shapehd.voxelize.picture import BLUE, draw_grid
from shapehd.voxelize.surface import bounds

_TITLES = ["", "white", "hdr", "photo", "depth", "normals", "grid"]
_TITLES += ["should face you", "should face the arrow"]
_BLANK = np.full((2, 2, 3), 255, np.uint8)
_RED = (215, 60, 50)
_ACROSS, _DOWN, _MOST_SHEETS = 3, 16, 25
"""These are the numbers of shapes, and of sheets, that show orientations."""


def dataset_sheets(data: Dataset, rows: int) -> Iterator[Image.Image]:
    """Yield sheets of up to `rows` shapes. Together they show some of every category."""
    categories = data.shapes.groupby("category")
    each = max(rows // len(categories), 2)
    shapes = [shape for _, group in categories for shape in spread(group, each).itertuples()]
    for start in range(0, len(shapes), rows):
        with ThreadPoolExecutor(cores()) as pool:
            lines = list(pool.map(partial(_line, data), shapes[start : start + rows]))
        yield contact_sheet(lines, _TITLES)


def _line(data: Dataset, shape: Any) -> list[Picture]:
    label = f"{shape.category}\n\n{shape.shape_id}\n{_axes(shape)}"
    try:
        views = _view_pictures(data, shape.shape_id) if shape.views else [_BLANK] * 5
        grids = _grid_pictures(data.occupancy(shape.shape_id)) if shape.has_grid else []
    except ShapeHDError:
        label, views, grids = f"{label}\n\nDAMAGED", [], []
    return [text_picture(label), *views, *grids]


def orientation_sheets(
    data: Dataset, odd: Collection[str], ignoring: Collection[str]
) -> Iterator[Image.Image]:
    """Yield sheets of the `odd` shapes, and then of those that the build turned."""
    shapes = data.shapes[data.shapes.has_grid & ~data.shapes.shape_id.isin(ignoring)]
    is_odd = shapes.shape_id.isin(odd)
    chosen = [
        *shapes[is_odd].itertuples(),
        *shapes[~is_odd & shapes.get("turned", False)].itertuples(),
    ]
    for start in range(0, len(chosen), _ACROSS * _DOWN)[:_MOST_SHEETS]:
        cells = []
        for shape in chosen[start : start + _ACROSS * _DOWN]:
            label = f"{shape.shape_id}\n{_axes(shape)}" + "\nODD" * (shape.shape_id in odd)
            cells += [text_picture(label), *_front_and_side(data.occupancy(shape.shape_id))]
        lines = [cells[at : at + 3 * _ACROSS] for at in range(0, len(cells), 3 * _ACROSS)]
        yield contact_sheet(lines, ["", *_TITLES[-2:]] * _ACROSS)


def _axes(shape: Any) -> str:
    """Describe a row of the `shapes` table, which may be from before it had these columns."""
    return getattr(shape, "axes", "") + " (turned)" * getattr(shape, "turned", False)


def _view_pictures(data: Dataset, shape_id: str) -> list[Picture]:
    """Show the view nearest to eye level on each background, and the first's depth and normals."""
    table = data.views[data.views.shape_id == shape_id]
    table = table.iloc[(table.elevation - 25).abs().argsort()].drop_duplicates("background")
    views = {row.background: data.view(shape_id, row.view) for row in table.itertuples()}
    view = next(iter(views.values()))
    normalized_depth = 4 * (view.ray_depth - view.world_to_camera[2, 3]) * view.silhouette
    sketch = np.dstack([normalized_depth, view.normal, view.silhouette]).transpose(2, 0, 1)
    images = [views[name].rgb if name in views else _BLANK for name in _TITLES[1:4]]
    return [*images, *draw_sketch(sketch).values()][:-1]


def _grid_pictures(grid: Bool[np.ndarray, "128 128 128"]) -> list[Picture]:
    return [draw_grid(grid, 0.5), *_front_and_side(grid)] if grid.any() else []


def _front_and_side(grid: Bool[np.ndarray, "128 128 128"]) -> list[Picture]:
    # Rows run down from +Y, columns to the viewer's right, and the last axis away from the viewer.
    front, side = grid[::-1, ::-1].transpose(1, 0, 2), grid[::-1, ::-1, ::-1].transpose(1, 2, 0)
    return [_orthographic(front, arrow=False), _orthographic(side, arrow=True)]


def _orthographic(voxels: Bool[np.ndarray, "rows columns away"], arrow: bool) -> Picture:
    """Draw an orthographic depth image of a grid, standing on a line. Nearer is brighter."""
    rows, _, away = bounds(voxels)
    depth = (voxels.argmax(axis=2) - away.start) / (away.stop - away.start)
    shaded = np.where(voxels.any(axis=2, keepdims=True), (1 - 0.65 * depth[..., None]) * BLUE, 255)
    image = Image.fromarray(shaded.astype(np.uint8)).resize(
        (2 * GRID_SIZE,) * 2, Image.Resampling.NEAREST
    )
    draw, floor, edge = ImageDraw.Draw(image), min(2 * rows.stop + 2, 244), 2 * GRID_SIZE - 8
    draw.line([(8, floor), (edge - 8, floor)], _RED, 3)
    if arrow:
        draw.polygon([(edge, floor), (edge - 24, floor - 11), (edge - 24, floor + 11)], _RED)
    return np.asarray(image)
