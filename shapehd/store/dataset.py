"""The dataset: Parquet tables that point into shards.

dataset.json             the format version, and the name of the current state
states/<name>/           a state's content id, and its tables
views/, grids/, skips/   the shards
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, UInt8

from shapehd.errors import DamagedFileError, ShapeHDError
from shapehd.files import read_manifest
from shapehd.meshes.categories import held_out_names
from shapehd.seeds import fingerprint
from shapehd.store.shards import (
    FORMAT_VERSION,
    PAPER_CAMERA,
    DamagedShardError,
    open_shard,
    read_records,
)
from shapehd.store.view import View

if TYPE_CHECKING:
    from shapehd.store.torch_dataset import TorchDataset

MANIFEST = "dataset.json"
STATE_MANIFEST = "state.json"


class Dataset:
    """One state of a workspace's dataset, by default the current. See `shapehd.open_dataset`."""

    def __init__(self, folder: Path, state: str | None = None) -> None:
        if not (state or self.exists(folder)):
            raise ShapeHDError(
                f"{folder.parent} has no dataset: make one with `shapehd dataset MESHES`"
            )
        self.folder = folder
        self.state: str = state or read_manifest(folder / MANIFEST, FORMAT_VERSION)["state"]
        """Names these very tables and shards."""
        self._tables = folder / "states" / self.state
        if not (self._tables / STATE_MANIFEST).is_file():
            raise DamagedFileError(f"{folder} has no state {self.state}")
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

    @classmethod
    def if_whole(cls, folder: Path, state: str | None = None) -> Self | None:
        """Return a state, or None if it is missing or any of its tables is damaged."""
        if (folder / (f"states/{state}/{STATE_MANIFEST}" if state else MANIFEST)).exists():
            with suppress(DamagedFileError):
                data = cls(folder, state)
                _ = data.views  # This table is read only when it is asked for.
                return data
        return None

    @classmethod
    def with_id(cls, folder: Path, content_id: str) -> Self | None:
        """Return a state with this content id, if `folder` still has one."""
        for path in folder.glob(f"states/*/{STATE_MANIFEST}"):
            with suppress(DamagedFileError):
                if read_manifest(path, FORMAT_VERSION)["id"] == content_id:
                    return cls(folder, path.parent.name)
        return None

    def table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self._tables / f"{name}.parquet")
        except (OSError, ValueError) as error:
            raise DamagedFileError(
                f"{self._tables / name}.parquet is missing or damaged: "
                "`shapehd dataset` writes it again"
            ) from error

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

    def eye_level_view(self, shape_id: str) -> View:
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
        held_out = held_out_names(categories, self.shapes.category.unique())
        hidden = self.shapes.category.isin(held_out) & (self.shapes.split != "test")
        rest = self.without(self.shapes.shape_id[hidden])
        rest.held_out = held_out
        return rest

    def without(self, shape_ids: Collection[str]) -> Self:
        """Return a copy in which these shapes are in no split."""
        rest, hidden = copy(self), self.shapes.shape_id.isin(shape_ids)
        rest.shapes = self.shapes.assign(split=self.shapes.split.astype(str).mask(hidden, ""))
        return rest

    def shape_ids(self, split: str) -> list[str]:
        return sorted(self.shapes.shape_id[self.shapes.split == split])

    def signatures(self, shape_ids: Sequence[str]) -> Float[np.ndarray, "shapes 10"]:
        """Return each mesh's signature, which is the same for any copy of its geometry."""
        places = self.places.loc[shape_ids, ["grid_shard", "grid_row"]]
        try:
            return np.reshape([self._signatures[*place] for place in places.to_numpy()], (-1, 10))
        except KeyError as error:
            raise DamagedShardError(self.folder / error.args[0][0]) from error

    def copies_of(self, signatures: Sequence[Sequence[float]]) -> set[str]:
        """Return the shapes whose geometry is that of one of `signatures`."""
        from shapehd.store.splits import has_copy  # SciPy is slow to import.

        shape_ids = self.shapes.shape_id[self.shapes.has_grid].to_numpy()
        return set(shape_ids[has_copy(self.signatures(list(shape_ids)), signatures)])

    @cached_property
    def _signatures(self) -> dict[tuple[str, int], list[float]]:
        return {(r.shard, r.row): r.signature for r in read_records(self.folder, "grids")}

    def content_id(self, split: str, *, views: bool, grids: bool) -> str:
        """Identify one part of the content, which stays the same when only others change."""
        places = self.places.loc[self.shape_ids(split)]
        return fingerprint(places[["view_checksum"] * views + ["grid_checksum"] * grids].to_csv())

    def _place(self, shape_id: str, *columns: str) -> list:
        if shape_id not in self.places.index:
            raise ShapeHDError(f"the dataset has no shape {shape_id!r}")
        at = self.places.index.get_loc(shape_id)
        return [self._columns[name][at] for name in columns]
