"""The frozen backbone's features of the training photos, computed once and kept on disk."""

from itertools import starmap
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from shapehd.files import replacing
from shapehd.models.recognition import examples
from shapehd.models.recognition.dinov2 import CHANNELS, PATCHES, load_dinov2
from shapehd.models.training import distributed
from shapehd.models.training.fingerprint import CodeClosure
from shapehd.models.training.loader import prefetched
from shapehd.progress import progress_bar
from shapehd.seeds import fingerprint, random_for
from shapehd.store.dataset import Dataset

_VIEWS_A_SCENE, _SAMPLED_SCENES = 6, 1000
_ROW = np.dtype(
    [("features", "f2", (PATCHES, PATCHES, CHANNELS)), ("targets", "f2", (PATCHES**2, 5))]
)


class FeatureCache:
    """Each training shape has a file, with a row for each view and then for each detector scene.

    A file's name follows from its shape's views, so a rerun computes only what is new.
    """

    def __init__(self, data: Dataset, weights: str, cache_folder: Path, most_views: int) -> None:
        self._data, self._weights = data, weights
        shape_ids = sorted(data.shape_ids("train"), key=fingerprint)[:most_views]
        views = data.examples("train", max(most_views // max(len(shape_ids), 1), 1))
        self.examples: pd.DataFrame = views[views.shape_id.isin(shape_ids)]
        code = CodeClosure([examples.object_image, examples.scene, load_dinov2]).digest()
        self._folder = cache_folder / f"features-{fingerprint(weights, code)}"
        self._views = self.examples.groupby("shape_id").size().to_dict()
        self._names = {
            shape_id: fingerprint(shape_id, data.places.view_checksum[shape_id], count)
            for shape_id, count in self._views.items()
        }

    def missing(self) -> list[str]:
        return [shape_id for shape_id in self._views if not self._is_whole(shape_id)]

    def fill(self, device: torch.device) -> None:
        """Compute what is missing. Under `torchrun`, the ranks share the work."""
        missing = self.missing()
        distributed.barrier()
        if own := missing[distributed.rank() :: distributed.world_size()]:
            backbone = load_dinov2(self._weights).for_inference(device)
            photos = prefetched(self._photos, own, device)
            with progress_bar(
                "features", len(own), "shapes", shown=distributed.is_rank_zero()
            ) as bar:
                for shape_id, (images, targets) in zip(own, photos, strict=True):
                    rows = np.zeros(len(images), _ROW)
                    parts = torch.from_numpy(images).to(device).split(12)
                    rows["features"] = torch.cat(list(map(backbone, parts))).cpu().numpy()
                    rows["targets"][self._views[shape_id] :] = targets
                    with replacing(self._path(shape_id)) as partial:
                        rows.tofile(partial)
                    bar.update()
        distributed.barrier()

    def of_view(self, shape_id: str, number: int) -> np.ndarray:
        return self._row(shape_id, number)["features"]

    def of_scene(self, shape_id: str, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the targets of one of the scenes that a shape's views are in."""
        row = self._row(shape_id, self._views[shape_id] + number % self._scenes(shape_id))
        return row["features"], row["targets"]

    def object_patches(self) -> torch.Tensor:
        """Return the features of the patches that objects cover, in a sample of the scenes."""
        shape_ids = sorted(self._views, key=fingerprint)
        scenes = [(shape_id, n) for shape_id in shape_ids for n in range(self._scenes(shape_id))]
        sample = starmap(self.of_scene, scenes[:: len(scenes) // _SAMPLED_SCENES + 1])
        patches = [
            features.reshape(-1, CHANNELS)[targets[:, 0] >= min(0.3, targets[:, 0].max())]
            for features, targets in sample
            if targets[:, 0].any()
        ]
        return torch.from_numpy(np.concatenate(patches))

    def _photos(self, shape_id: str) -> tuple[np.ndarray, list[np.ndarray]]:
        views = [self._data.view(shape_id, number) for number in range(self._views[shape_id])]
        images = [examples.object_image(view, shape_id, n) for n, view in enumerate(views)]
        random = random_for("scenes", shape_id)
        scenes = [
            examples.scene([views[n] for n in random.integers(len(views), size=6)], random)
            for _ in range(self._scenes(shape_id))
        ]
        return np.stack(images + [s.image for s in scenes]), [s.targets for s in scenes]

    def _scenes(self, shape_id: str) -> int:
        return max(self._views[shape_id] // _VIEWS_A_SCENE, 1)

    def _row(self, shape_id: str, row: int) -> np.ndarray:
        return np.fromfile(self._path(shape_id), _ROW, 1, offset=row * _ROW.itemsize)[0]

    def _is_whole(self, shape_id: str) -> bool:
        size = (self._views[shape_id] + self._scenes(shape_id)) * _ROW.itemsize
        return (path := self._path(shape_id)).exists() and path.stat().st_size == size

    def _path(self, shape_id: str) -> Path:
        return self._folder / f"{self._names[shape_id]}.bin"
