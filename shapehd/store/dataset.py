"""The dataset: Parquet tables that point into shards.

dataset.json             the format version, and the name of the current state
states/<name>/           a state's content id, and its tables
views/, grids/, skips/   the shards
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, UInt8

from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest
from shapehd.meshes.categories import chosen_names, plain_name
from shapehd.seeds import fingerprint
from shapehd.store.shards import FORMAT_VERSION, PAPER_CAMERA, open_shard
from shapehd.store.view import View

if TYPE_CHECKING:
    from shapehd.store.torch_dataset import TorchDataset

MANIFEST = "dataset.json"
STATE_MANIFEST = "state.json"


class Dataset:
    """One state of a workspace's dataset, by default the current. See `shapehd.open_dataset`."""

    def __init__(self, folder: Path, state: str | None = None) -> None:
        if not self.exists(folder):
            raise ShapeHDError(
                f"{folder.parent} has no dataset: make one with `shapehd dataset MESHES`"
            )
        self.folder = folder
        self.state: str = state or read_manifest(folder / MANIFEST, FORMAT_VERSION)["state"]
        """Names these very tables and shards."""
        self._tables = folder / "states" / self.state
        if not (self._tables / STATE_MANIFEST).is_file():
            raise ShapeHDError(f"{folder} has no state {self.state}")
        self.id: str = read_manifest(self._tables / STATE_MANIFEST, FORMAT_VERSION)["id"]
        """Equal for datasets with the same shapes, splits, views and grids."""
        self.shapes = self.table("shapes")
        self.skipped = self.table("skipped")
        self.held_out: list[str] = []
        # Look-ups have their own table, so that users may sort and filter the others.
        self.places = self.table("places").set_index("shape_id")
        self._columns = {name: column.to_numpy() for name, column in self.places.items()}

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / MANIFEST).exists()

    def table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self._tables / f"{name}.parquet")
        except (OSError, ValueError) as error:
            raise ShapeHDError(f"{self._tables / name}.parquet is missing or damaged") from error

    @cached_property
    def views(self) -> pd.DataFrame:
        views = self.table("views")
        return views if "fov" in views else views.assign(**PAPER_CAMERA)

    def view(self, shape_id: str, view: int) -> View:
        count, shard, row = self._place(shape_id, "views", "view_shard", "view_row")
        if not 0 <= view < count:
            remedy = "" if count else ": run `shapehd render`"
            raise ShapeHDError(f"{shape_id} has {count} views, so no view {view}{remedy}")
        return open_shard(self.folder, shard).view(row + view)

    def standing_view(self, shape_id: str) -> View:
        """Return the view that is nearest to where a person would stand."""
        views = self.views[self.views.shape_id == shape_id]
        return self.view(shape_id, views.view[(views.elevation - 20).abs().idxmin()])

    def occupancy(self, shape_id: str) -> Bool[np.ndarray, "128 128 128"]:
        bits = self.grid_bits(shape_id)
        return np.unpackbits(bits).view(bool).reshape(*bits.shape[:2], -1)

    def grid_bits(self, shape_id: str) -> UInt8[np.ndarray, "128 128 16"]:
        """Return the occupancy as it is stored: packed along z by `np.packbits`."""
        shard, row = self._place(shape_id, "grid_shard", "grid_row")
        if not shard:
            raise ShapeHDError(f"{shape_id} has no grid: run `shapehd voxelize`")
        return open_shard(self.folder, shard).grid_bits(row)

    def torch_dataset(self, split: str, **options: Any) -> "TorchDataset":
        """Return a split as a `torch.utils.data.Dataset`. `TorchDataset` lists the options."""
        from shapehd.store.torch_dataset import TorchDataset

        return TorchDataset(self, split, **options)

    def examples(self, split: str, most_views: int | None = None) -> pd.DataFrame:
        """Return the views of a split, with their `category`, for training or scoring."""
        if (self.shapes.views == 0).any():
            raise ShapeHDError("some shapes have no views: run `shapehd render`")
        if not self.shapes.has_grid.all():
            raise ShapeHDError("some shapes have no grid: run `shapehd voxelize`")
        shapes = self.shapes.loc[self.shapes.split == split, ["shape_id", "category", "split"]]
        if shapes.empty:
            raise ShapeHDError(
                f"none of the dataset's {len(self.shapes)} shapes is in the {split} split: "
                "training, validation and testing each need one, and copies share their split"
            )
        views = self.views if most_views is None else self.views[self.views.view < most_views]
        return views.merge(shapes, on="shape_id")

    def holding_out(self, categories: Sequence[str]) -> Self:
        """Return a copy in which these categories have test shapes only."""
        if not categories:
            return self
        names = {category: plain_name(category) for category in self.shapes.category.unique()}
        wanted = chosen_names(categories, names, "the dataset")
        if set(wanted) == set(names.values()):
            raise ShapeHDError("every category is held out, which leaves none to train on")
        rest = copy(self)
        rest.held_out = sorted(category for category, name in names.items() if name in wanted)
        hidden = self.shapes.category.isin(rest.held_out) & (self.shapes.split != "test")
        rest.shapes = self.shapes.assign(split=self.shapes.split.astype(str).mask(hidden, ""))
        return rest

    def content_id(self, split: str, *, views: bool, grids: bool) -> str:
        """Identify one part of the content, which stays the same when only others change."""
        places = self.places.loc[sorted(self.shapes.shape_id[self.shapes.split == split])]
        return fingerprint(places[["view_checksum"] * views + ["grid_checksum"] * grids].to_csv())

    def _place(self, shape_id: str, *columns: str) -> list:
        if shape_id not in self.places.index:
            raise ShapeHDError(f"the dataset has no shape {shape_id!r}")
        at = self.places.index.get_loc(shape_id)
        return [self._columns[name][at] for name in columns]
