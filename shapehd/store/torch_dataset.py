"""A split of the dataset as a `torch.utils.data.Dataset`, for researchers' own training scripts."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.utils.data

from shapehd.errors import ShapeHDError
from shapehd.seeds import random_for
from shapehd.store.dataset import Dataset
from shapehd.store.shards import open_shard

VIEW_FIELDS = ("rgb", "ray_depth", "normal", "silhouette", "intrinsics", "world_to_camera")
SHAPE_FIELDS = ("occupancy", "surface_points", "surface_normals", "query_points", "sdf")
FIELDS = VIEW_FIELDS + SHAPE_FIELDS


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """An item is a dict of the tensors in `fields`, with its `shape_id`, `category` and `view`.

    There is an item for each view or, with `per="shape"`, for each shape, seen in a random view.
    Half of the query points are surface points with Gaussian noise of deviation `query_noise`,
    and the rest are uniform in the grid's cube.

    An item's random numbers depend on `seed`, its shape and view, and how often it has been read.
    So every epoch has fresh points, which are the same for any order and any number of workers.
    """

    def __init__(
        self,
        data: Dataset,
        split: str,
        *,
        fields: Sequence[str] = FIELDS,
        per: Literal["view", "shape"] = "view",
        surface_points: int = 2048,
        query_points: int = 2048,
        query_noise: float = 0.02,
        seed: int = 0,
    ) -> None:
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        if unknown := [name for name in self.fields if name not in FIELDS]:
            raise ShapeHDError(f"there is no field {unknown[0]!r}, only {', '.join(FIELDS)}")
        if per not in ("view", "shape"):
            raise ShapeHDError(f"per is 'view' or 'shape', not {per!r}")
        for name, count in {"surface_points": surface_points, "query_points": query_points}.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise ShapeHDError(f"{name} must be a positive integer, not {count!r}")
        if not 0 <= query_noise < np.inf:
            raise ShapeHDError(f"query_noise must be 0 or more, not {query_noise}")
        if (shapes := data.shapes[data.shapes.split == split]).empty:
            present = ", ".join(sorted(set(data.shapes.split)))
            raise ShapeHDError(
                f"the dataset has no shape in the split {split!r}, only in {present}"
            )
        self._has_view = per == "view" or self._wants(*VIEW_FIELDS)
        if self._has_view and not shapes.views.all():
            raise ShapeHDError("some shapes have no views: run `shapehd render`")
        if self._wants(*SHAPE_FIELDS) and not shapes.has_grid.all():
            raise ShapeHDError("some shapes have no grid: run `shapehd voxelize`")

        self._folder, self._per, self._seed = data.folder, per, seed
        self._surface_points, self._query_points = surface_points, query_points
        self._query_noise = query_noise
        table = shapes[["shape_id", "category"]].join(data.places, on="shape_id")
        self._shapes = table.to_dict("records")
        self._starts = np.r_[0, np.cumsum(table.views if per == "view" else [1] * len(table))]
        # Workers count reads in shared memory, because their copies of this object are discarded.
        self._reads = torch.zeros(self._starts[-1], dtype=torch.int32).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._reads.share_memory_()  # Unlike a worker's, a plain pickled copy is not shared.

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass draw the points of this epoch, counting from 0."""
        self._reads.fill_(epoch)

    def __len__(self) -> int:
        return len(self._reads)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[operator.index(index)]
        at = np.searchsorted(self._starts, index, side="right") - 1
        shape, view = self._shapes[at], int(index - self._starts[at])
        key = self._seed, shape["shape_id"], view, int(self._reads[index])
        self._reads[index] += 1

        item, arrays = {name: shape[name] for name in ("shape_id", "category")}, dict[str, Any]()
        if self._has_view:
            if self._per == "shape":
                view = int(random_for(*key, "view").integers(shape["views"]))
            item["view"] = view
        if self._wants(*VIEW_FIELDS):
            arrays |= self._view_arrays(shape, view)
        if self._wants(*SHAPE_FIELDS):
            arrays |= self._shape_arrays(shape, key)
        for name in self.fields:
            dtype = np.float32 if arrays[name].dtype.kind == "f" else None
            item[name] = torch.from_numpy(np.ascontiguousarray(arrays[name], dtype))
        return item

    def _wants(self, *names: str) -> bool:
        return any(name in self.fields for name in names)

    def _view_arrays(self, shape: dict, view: int) -> dict[str, np.ndarray]:
        shard = open_shard(self._folder, shape["view_shard"])
        arrays = shard.view_arrays(shape["view_row"] + view, self.fields)
        if self._wants("silhouette"):
            arrays["silhouette"] = arrays["ray_depth"] > 0
        return {name: np.moveaxis(a, 2, 0) if a.ndim == 3 else a for name, a in arrays.items()}

    def _shape_arrays(self, shape: dict, key: tuple[object, ...]) -> dict[str, np.ndarray]:
        bits = open_shard(self._folder, shape["grid_shard"]).grid_bits(shape["grid_row"])
        arrays = {}
        if self._wants("occupancy"):
            arrays["occupancy"] = np.unpackbits(bits).view(bool).reshape(*bits.shape[:2], -1)
        if not self._wants(*SHAPE_FIELDS[1:]):
            return arrays
        from shapehd.geometry.voxel_surface import VoxelSurface  # Only points need Numba.

        surface = VoxelSurface(bits)
        if self._wants("surface_points", "surface_normals"):
            points, normals = surface.sample(self._surface_points, random_for(*key, "surface"))
            arrays |= {"surface_points": points, "surface_normals": normals}
        if self._wants("query_points", "sdf"):
            random = random_for(*key, "query")
            near, _ = surface.sample(self._query_points // 2, random)
            far = random.uniform(-0.5, 0.5, (self._query_points - len(near), 3))
            points = np.r_[random.normal(near, self._query_noise).clip(-0.5, 0.5), far]
            arrays["query_points"] = points.astype(np.float32)
        if self._wants("sdf"):
            arrays["sdf"] = surface.signed_distance(arrays["query_points"])
        return arrays
