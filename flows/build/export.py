"""Exporting the dataset as ordinary files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.geometry.cameras import IMAGE_SIZE, pixel_directions, ray_length
from shapehd.meshes.categories import canonical_name
from shapehd.progress import on_all_cores
from shapehd.store.dataset import Dataset
from shapehd.store.shards import FORMAT_VERSION
from shapehd.store.view import View
from shapehd.voxelize.files import write_binvox

DEPTH_STEPS = 10_000
"""The levels of the 16-bit depth images to a unit of length."""

_INDEX = "shapes.json"
_OUR_FILE = re.compile(r"grid\.binvox|cameras\.json|\d+_(rgb|z_depth|normal|silhouette)\.png")


def export(
    data: Dataset,
    out: Path,
    names: Sequence[str] = (),
    only: str | None = None,
    overwrite: bool = False,
) -> int:
    """Write the shapes or categories that are named, or else all. Returns how many shapes.

    An earlier export of the same dataset is added to, and one of another is replaced.
    """
    shapes = data.shapes
    if names:
        categories, chosen = shapes.category.map(canonical_name), np.zeros(len(shapes), bool)
        for name in names:
            if not (
                matches := (shapes.shape_id == name) | (categories == canonical_name(name))
            ).any():
                raise ShapeHDError(f"the dataset has no shape or category {name!r}")
            chosen |= matches.to_numpy()
        shapes = shapes[chosen]
    earlier = earlier_export(out)
    exported = {row["shape_id"] for row in earlier["shapes"]} if earlier else set()
    if not overwrite:
        if not earlier and out.is_dir() and any(out.iterdir()):
            raise ShapeHDError(
                f"{out} holds other files: export to a new folder, or give --overwrite"
            )
        for path in (p for s in shapes.shape_id if s not in exported for p in _our_files(out, s)):
            raise ShapeHDError(f"{path} is not of the earlier export: move it, or give --overwrite")
    if earlier and earlier["id"] != data.id:
        while exported:
            _remove(out, exported.pop())
    listed = data.shapes[data.shapes.shape_id.isin(exported | set(shapes.shape_id))]
    index = listed[["shape_id", "category", "split", "source"]].to_dict("records")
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


def earlier_export(out: Path) -> dict[str, Any] | None:
    """Return the index of the export that a folder holds, if it holds one."""
    with suppress(OSError, ShapeHDError, LookupError, TypeError):
        index = read_manifest(out / _INDEX, FORMAT_VERSION)
        fields = {"shape_id", "category", "split", "source"}
        if re.fullmatch("[0-9a-f]{16}", index["id"]) and all(
            set(s) == fields for s in index["shapes"]
        ):
            return index
    return None


def _our_files(out: Path, shape_id: str) -> list[Path]:
    is_inside = (folder := out / shape_id).resolve().is_relative_to(out.resolve())
    return [path for path in folder.glob("*") if is_inside and _OUR_FILE.fullmatch(path.name)]


def _remove(out: Path, shape_id: str) -> None:
    """Delete a shape's exported files, and the folders that this leaves empty."""
    for path in (paths := _our_files(out, shape_id)):
        path.unlink()
    with suppress(OSError):
        for folder in paths[0].relative_to(out).parents[:-1] if paths else ():
            (out / folder).rmdir()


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
