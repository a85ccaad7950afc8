"""The `export` command: the dataset as ordinary files. It is no flow, and starts no server."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shapehd import open_dataset
from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.geometry.cameras import IMAGE_SIZE, pixel_directions, ray_length
from shapehd.meshes.categories import plain_name
from shapehd.progress import on_all_cores
from shapehd.store.dataset import Dataset
from shapehd.store.shards import FORMAT_VERSION
from shapehd.store.view import View
from shapehd.voxelize.files import write_binvox

DEPTH_STEPS = 10_000
"""To a unit of length, in the 16-bit depth images."""

_INDEX = "shapes.json"


def export_command(arguments: Namespace) -> None:
    data = open_dataset(arguments.workspace)
    print(
        f"{export(data, arguments.out, arguments.names, arguments.only)} shapes in {arguments.out}"
    )


def export(data: Dataset, out: Path, names: Sequence[str] = (), only: str | None = None) -> int:
    """Write the shapes or categories that are named, or else all. Returns how many shapes."""
    shapes = data.shapes
    if names:
        categories, chosen = shapes.category.map(plain_name), np.zeros(len(shapes), bool)
        for name in names:
            if not (matches := (shapes.shape_id == name) | (categories == plain_name(name))).any():
                raise ShapeHDError(f"the dataset has no shape or category {name!r}")
            chosen |= matches.to_numpy()
        shapes = shapes[chosen]
    if out.is_dir() and any(out.iterdir()) and not (out / _INDEX).exists():
        raise ShapeHDError(f"{out} holds other files: export to a new folder")
    index = shapes[["shape_id", "category", "split", "source"]].to_dict("records")
    write_json(out / _INDEX, {"format_version": FORMAT_VERSION, "id": data.id, "shapes": index})
    view_rows = data.views.groupby("shape_id").indices

    def write(shape: Any) -> None:
        (folder := out / shape.shape_id).mkdir(parents=True, exist_ok=True)
        if shape.has_grid and only != "views":
            write_binvox(folder / "grid.binvox", data.occupancy(shape.shape_id))
        if shape.views and only != "grids":
            cameras = data.views.iloc[view_rows[shape.shape_id]].drop(columns="shape_id")
            cameras = [
                row | _write_view(data.view(shape.shape_id, row["view"]), folder, row["view"])
                for row in cameras.to_dict("records")
            ]
            write_json(folder / "cameras.json", {"depth_steps": DEPTH_STEPS, "views": cameras})

    on_all_cores("export", write, list(shapes.itertuples()), "shapes")
    return len(shapes)


def _write_view(view: View, folder: Path, number: int) -> dict[str, Any]:
    rows, columns = np.ogrid[:IMAGE_SIZE, :IMAGE_SIZE]
    z_depth = view.ray_depth / ray_length(pixel_directions(rows, columns, view.intrinsics))
    normal = np.rint(127.5 * (view.normal + 1)) * view.silhouette[..., None]
    images = {
        "rgb": view.rgb,
        "z_depth": np.rint(z_depth * DEPTH_STEPS).astype(np.uint16),
        "normal": normal.astype(np.uint8),
        "silhouette": view.silhouette * np.uint8(255),
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(folder / f"{number:02}_{name}.png", compress_level=1)
    return {
        "intrinsics": view.intrinsics.tolist(),
        "world_to_camera": view.world_to_camera.tolist(),
    }
