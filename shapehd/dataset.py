"""The dataset: Parquet tables that point into shards.

dataset.json             the format version, and the name of the current state
states/<name>/*.parquet  shapes, views and skipped; and splits, of every shape ever seen
views/, grids/           the shards
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool

from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, replacing, write_json
from shapehd.seeds import fingerprint
from shapehd.shards import FORMAT_VERSION, Row, Shard
from shapehd.splits import assign_splits
from shapehd.view import View

MANIFEST = "dataset.json"


class Dataset:
    """One state of a workspace's dataset. See `shapehd.open_dataset`."""

    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).exists():
            raise ShapeHDError(
                f"{folder.parent} has no dataset: make one with `shapehd dataset MESHES`"
            )
        manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
        self.folder = folder
        self.id: str = manifest["id"]
        """Equal for datasets with the same shapes, splits, views and grids."""
        state = folder / "states" / manifest["state"]
        self.shapes = pd.read_parquet(state / "shapes.parquet")
        self.views = pd.read_parquet(state / "views.parquet")
        self.skipped = pd.read_parquet(state / "skipped.parquet")
        # Look-ups have their own copies, so that users may sort and filter the tables.
        self._view_places = self.views.shard.array.copy(), self.views.row.to_numpy(copy=True)
        shapes = self.shapes.assign(first_view=self.shapes.views.cumsum() - self.shapes.views)
        self._shapes = {shape["shape_id"]: shape for shape in shapes.to_dict("records")}

    def view(self, shape_id: str, view: int) -> View:
        shape = self._shape(shape_id)
        if not 0 <= view < (count := shape["views"]):
            remedy = "" if count else ": run `shapehd render`"
            raise ShapeHDError(f"{shape_id} has {count} views, so no view {view}{remedy}")
        shard, row = (column[shape["first_view"] + view] for column in self._view_places)
        return _open_shard(self.folder / shard).view(row)

    def occupancy(self, shape_id: str) -> Bool[np.ndarray, "128 128 128"]:
        shape = self._shape(shape_id)
        if pd.isna(shape["grid_shard"]):
            raise ShapeHDError(f"{shape_id} has no grid: run `shapehd voxelize`")
        return _open_shard(self.folder / shape["grid_shard"]).occupancy(shape["grid_row"])

    def examples(self, split: str, most_views: int | None = None) -> pd.DataFrame:
        """Return the views of a split, with their `category`, for training or scoring."""
        if (self.shapes.views == 0).any():
            raise ShapeHDError("some shapes have no views: run `shapehd render`")
        if self.shapes.grid_shard.isna().any():
            raise ShapeHDError("some shapes have no grid: run `shapehd voxelize`")
        shapes = self.shapes.loc[self.shapes.split == split, ["shape_id", "category", "split"]]
        if shapes.empty:
            raise ShapeHDError(
                f"no shape is in the {split} split: the dataset has only {len(self.shapes)}, "
                "and needs at least one each for training, validation and testing"
            )
        views = self.views if most_views is None else self.views[self.views.view < most_views]
        return views[["shape_id", "view", "background"]].merge(shapes, on="shape_id")

    def _shape(self, shape_id: str) -> Row:
        if shape_id not in self._shapes:
            raise ShapeHDError(f"the dataset has no shape {shape_id!r}")
        return self._shapes[shape_id]


@lru_cache(maxsize=8192)
def _open_shard(path: Path) -> Shard:
    return Shard(path)


def commit_dataset(
    folder: Path,
    shapes: pd.DataFrame,
    views: pd.DataFrame,
    grids: pd.DataFrame,
    skipped: pd.DataFrame,
) -> Dataset:
    """Write a new state, and make it the current one in a single rename.

    `shapes` has `shape_id`, `category` and `source`; `views` and `grids` are rows of
    `index_shards`, one for each view and grid that the state is to have.
    """
    earlier = _splits_so_far(folder)
    splits = earlier | assign_splits(
        dict(zip(shapes.shape_id, shapes.category, strict=True)), earlier
    )
    views = views[views.shape_id.isin(shapes.shape_id)].drop(columns=["key", "inputs"])
    views = views.sort_values(["shape_id", "view"], ignore_index=True)
    grids = grids.set_index("shape_id")[["checksum", "shard", "row"]].astype({"row": "Int32"})
    shapes = shapes.sort_values("shape_id", ignore_index=True).assign(
        split=lambda table: table.shape_id.map(splits),
        views=lambda table: table.shape_id.map(views.shape_id.value_counts()).fillna(0).astype(int),
    )
    shapes = shapes.join(grids.add_prefix("grid_"), on="shape_id")

    tables = {
        "shapes": shapes,
        "views": views,
        "skipped": skipped.sort_values("source", ignore_index=True),
        "splits": pd.DataFrame(sorted(splits.items()), columns=["shape_id", "split"]),
    }
    content = shapes[["shape_id", "category", "split", "views", "grid_checksum"]]
    content_id = fingerprint(content.to_csv(index=False), views.checksum.tolist())
    state = fingerprint([table.to_csv(index=False) for table in tables.values()])
    for name, table in tables.items():
        with replacing(folder / "states" / state / f"{name}.parquet") as partial:
            table.to_parquet(partial, index=False)
    write_json(
        folder / MANIFEST, {"format_version": FORMAT_VERSION, "id": content_id, "state": state}
    )
    return Dataset(folder)


def _splits_so_far(folder: Path) -> dict[str, str]:
    if not (folder / MANIFEST).exists():
        return {}
    state = read_manifest(folder / MANIFEST, FORMAT_VERSION)["state"]
    table = pd.read_parquet(folder / "states" / state / "splits.parquet")
    return dict(zip(table.shape_id, table.split, strict=True))
