"""Training batches, read from the shards. A batch depends on the seed and its step alone."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shapehd.camera import IMAGE_SIZE
from shapehd.config import NetworkConfig, StageConfig
from shapehd.dataset import Dataset
from shapehd.models.networks import Phase
from shapehd.models.preprocess import Crop, depth_input, image_input, mirrored
from shapehd.seeds import random_for
from shapehd.view import View

_WIDE_SHARE = 0.25
"""Of the sketch network's crops are wide, because a photo's object has to be found first."""
_MEMORY = 1 << 30
"""Bytes of prepared examples to keep. A small network trains faster than views can be decoded."""


class Batch(NamedTuple):
    image: Float[Tensor, "b 3 s s"]
    sketch: Float[Tensor, "b 5 s s"]
    occupancy: Float[Tensor, "b x y z"]
    """In the cells of `phase`."""
    phase: Phase

    def to(self, device: torch.device) -> "Batch":
        """Move the batch, which travels in compact types, to `device` as floats."""
        image, sketch, occupancy = (part.to(device, non_blocking=True).float() for part in self[:3])
        return Batch(image, sketch, occupancy, self.phase)


@dataclass(frozen=True)
class Needs:
    """What a stage wants of its batches. The other parts are left empty."""

    views: bool
    grids: bool
    """Without them the sketches are targets: they have true normals, and some crops are wide."""


class Batches(torch.utils.data.Dataset[Batch]):
    """The batch of each step. Every training view comes up once in each pass."""

    def __init__(
        self, data: Dataset, network: NetworkConfig, config: StageConfig, needs: Needs, seed: object
    ) -> None:
        self.data, self.network, self.config = data, network, config
        self.needs, self.seed = needs, seed
        examples = data.examples("train")
        self.shape_ids, self.views = examples.shape_id.array, examples.view.to_numpy()
        self.distinct = config.crops * len(examples)
        self._kept: dict[Hashable, Any] = {}
        # Keeping pays only where examples come up again.
        self._room = _MEMORY if config.steps * config.batch > self.distinct else 0

    def __getitem__(self, step: int) -> Batch:
        random, stride = random_for(self.seed, step), self.network.stride
        x, y, z = random.integers(stride, size=3).tolist()
        images, sketches, grids = [], [], []
        for index in range(step * self.config.batch, (step + 1) * self.config.batch):
            epoch, place = divmod(index, len(self.views))
            example = int(_order(self.seed, epoch, len(self.views))[place])
            # A mirrored view is a true view of the mirrored shape.
            mirror = random.random() < 0.5
            if self.needs.views:
                image, sketch = self._keep(self._inputs, example, epoch % self.config.crops)
                image = image[random.permutation(3)]
                images.append(image[..., ::-1] if mirror else image)
                sketches.append(mirrored(sketch) if mirror else sketch)
            if self.needs.grids:
                bits = self._keep(self._bits, self.shape_ids[example])[0][:: -1 if mirror else 1]
                grids.append(np.unpackbits(bits[x::stride, y::stride], axis=2)[..., z::stride])
        image, sketch, grid = (
            torch.from_numpy(np.array(part)) for part in (images, sketches, grids)
        )
        return Batch(image, sketch, grid, (x, y, z))

    def _inputs(self, example: int, variant: int) -> tuple[np.ndarray, np.ndarray]:
        view = self.data.view(self.shape_ids[example], self.views[example])
        random, size = random_for(self.seed, "crop", example, variant), self.network.image_size
        is_target = not self.needs.grids
        crop = _jittered_crop(view, is_target and random.random() < _WIDE_SHARE, random)
        normal = view.normal if is_target else None
        sketch = depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size, normal)
        return image_input(view.rgb, crop, size).half().numpy(), sketch.half().numpy()

    def _bits(self, shape_id: str) -> tuple[np.ndarray]:
        return (np.packbits(self.data.occupancy(shape_id), axis=2),)

    def _keep(self, make: Callable[..., tuple[np.ndarray, ...]], *key: Hashable) -> Any:
        """Return `make(*key)`. Passes are shuffled, so there is no gain in evicting anything."""
        if key in self._kept:
            return self._kept[key]
        arrays = make(*key)
        if self._room > 0:
            self._kept[key] = arrays
            loaders = getattr(torch.utils.data.get_worker_info(), "num_workers", 1)
            self._room -= loaders * sum(array.nbytes for array in arrays)
        return arrays


@lru_cache(maxsize=2)
def _order(seed: object, epoch: int, count: int) -> Int[np.ndarray, "count"]:
    return random_for(seed, "order", epoch).permutation(count)


def _jittered_crop(view: View, wide: bool, random: np.random.Generator) -> Crop:
    """Frame the object about as well as the model will frame it for itself."""
    exact = Crop.around(view.silhouette)
    side = random.uniform(exact.side, 1.15 * IMAGE_SIZE) if wide else exact.side
    side *= random.uniform(0.94, 1.08)
    slack = 0.03 * side + wide * (side - exact.side) / 4
    x, y = np.add((exact.left, exact.top), exact.side / 2) + slack * random.uniform(-1, 1, 2)
    return Crop.centred(x, y, side)
