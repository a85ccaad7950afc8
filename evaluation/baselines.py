"""Baselines that need no shape network: the mean shape, retrieval and an oracle neighbour."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Shaped, UInt64
from torch.nn import functional

from shapehd.evaluation.metrics.protocol import fill_cube, quantise
from shapehd.evaluation.sampling import spread
from shapehd.files import replacing
from shapehd.geometry.frames import GRID_SIZE
from shapehd.images import Picture
from shapehd.meshes.categories import canonical_name
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.models.shape import Shape
from shapehd.progress import on_all_cores
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset

MEAN_SHAPE, RETRIEVAL, ORACLE, TRUTH = BASELINES = (
    "mean-shape",
    "retrieval",
    "oracle-neighbour",
    "truth",
)

_SIDE = 16
_COMPONENTS = 128
"""Views are downsampled to `_SIDE` pixels, and compared along this many principal components."""
_MOST_VIEWS = 1 << 18
_CHUNK = 64
_VERSION = 2
"""Raise this when the index is computed differently, so that cached ones are rebuilt."""


class RetrievalIndex:
    """Finds the training shape that is nearest to a view, or to a grid.

    A view is indexed by the shape network's input: its sketch, or for a `direct` model, its image.
    """

    def __init__(self, data: Dataset, direct: bool, folder: Path) -> None:
        self.data, self._direct = data, direct
        training = data.shapes[data.shapes.split == "train"].sort_values("shape_id")
        self._ids, self._categories = (
            training.shape_id.to_numpy(),
            training.category.map(canonical_name),
        )
        views = data.examples("train", max(_MOST_VIEWS // len(training), 1))
        self._views = views.sort_values(["shape_id", "view"])[["shape_id", "view"]]
        content = data.content_id("train", views=True, grids=True)
        path = (
            folder / f"baselines-{fingerprint(content, direct, _SIDE, _COMPONENTS, _VERSION)}.npz"
        )
        if not path.exists():
            for old in folder.glob("baselines-*.npz"):
                old.unlink()
            with replacing(path) as unfinished:
                np.savez(unfinished, allow_pickle=False, **self._build())
        self._components, self._codes, self._grids = np.load(path, allow_pickle=False).values()
        self._squared_norms = np.square(self._codes).sum(axis=1)
        self._mean = cache(self._mean_of)

    def mean_shape(self, category: str) -> Float[np.ndarray, "128 128 128"]:
        """Return the mean of a category's training grids, or of all of them if it has none."""
        name = canonical_name(category)
        return self._mean(name if (self._categories == name).any() else None)

    def retrieve(self, prediction: Shape) -> str:
        """Return the shape of the training view that is nearest to a prediction's input."""
        if self._direct:
            assert prediction.photo is not None
            small = _small_image(prediction.photo)
        else:
            sketch = torch.from_numpy(np.array([prediction.sketch]))
            small = functional.interpolate(sketch, _SIDE, mode="bilinear", antialias=True).numpy()
        distances = self._squared_norms - 2 * self._codes @ (self._components @ small.ravel())
        return self._views.shape_id.iloc[distances.argmin()]

    def oracle_neighbour(self, truth: Shaped[np.ndarray, "s s s"]) -> str:
        """Return the training shape with the highest IoU at 32^3, which no retrieval can beat."""
        bits = _bits(truth)
        intersection, union = (
            np.bitwise_count(g).sum(axis=1) for g in (self._grids & bits, self._grids | bits)
        )
        return self._ids[(intersection / np.maximum(union, 1)).argmax()]

    def _mean_of(self, category: str | None) -> Float[np.ndarray, "128 128 128"]:
        shape_ids = self._ids if category is None else self._ids[self._categories == category]
        total = np.zeros((GRID_SIZE,) * 3, np.float32)
        for start in range(0, len(shape_ids), 255):  # Bytes add far faster than floats.
            counts = np.zeros(total.shape, np.uint8)
            for shape_id in shape_ids[start : start + 255]:
                counts += self.data.occupancy(shape_id).view(np.uint8)
            total += counts
        return total / len(shape_ids)

    def _build(self) -> dict[str, np.ndarray]:
        sample = self._small_views(spread(self._views, 1024))
        components = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][
            :_COMPONENTS
        ]
        chunks = [self._views[at : at + _CHUNK] for at in range(0, len(self._views), _CHUNK)]
        work = partial(on_all_cores, "index", fork=True)
        codes = work(lambda views: self._small_views(views) @ components.T, chunks, "batches")
        grids = work(
            lambda shape_id: _bits(self.data.occupancy(shape_id)), list(self._ids), "shapes"
        )
        return {"components": components, "codes": np.concatenate(codes), "grids": np.array(grids)}

    def _small_views(self, views: pd.DataFrame) -> Float[np.ndarray, "views values"]:
        def small(shape_id: str, number: int) -> np.ndarray:
            view = self.data.view(shape_id, number)
            if self._direct:
                return _small_image(view.rgb)
            focal_px, crop = view.intrinsics[0, 0], Crop.around(view.silhouette)
            return depth_input(view.ray_depth, "ray", focal_px, crop, _SIDE, view.normal).numpy()

        return np.array([small(*view).ravel() for view in views.itertuples(index=False)])


def _small_image(rgb: Picture) -> Float[np.ndarray, "3 s s"]:
    return image_input(rgb, Crop.whole(*rgb.shape[:2]), _SIDE).numpy()


def _bits(grid: Shaped[np.ndarray, "s s s"]) -> UInt64[np.ndarray, "words"]:
    return np.packbits(quantise(fill_cube(grid)) > 0).view(np.uint64)
