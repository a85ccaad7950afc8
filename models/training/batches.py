"""Training batches, read from the shards. A batch depends on the seed and its step alone."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shapehd.config import Config, StageName
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import world_to_camera, world_to_viewer
from shapehd.models.lifting.similarity import STRIDE, Truth, true_pixels
from shapehd.models.networks.shape import Phase
from shapehd.models.preprocess import depth_input, image_input, mirrored
from shapehd.models.training import distributed
from shapehd.models.training.augment import cluttered, jittered_crop, recoloured, scanned
from shapehd.seeds import random_for
from shapehd.store.dataset import Dataset
from shapehd.voxelize.turn import turned

_MEMORY = 1 << 30
"""Bytes of prepared examples to keep. A small network trains faster than views can be decoded."""


class Batch(NamedTuple):
    image: Float[Tensor, "i 3 s s"]
    """Of the first examples, or of all."""
    sketch: Float[Tensor, "j 5 s s"]
    """Of the last examples, or of all."""
    occupancy: Float[Tensor, "b x y z"]
    """In the cells of `phase`."""
    phase: Phase
    truth: Truth | None = None
    """For a network that lifts."""


@dataclass(frozen=True)
class _Needs:
    images: int
    sketches: int
    grids: bool
    places: bool = False


class Batches(torch.utils.data.Dataset[Batch]):
    """This process's part of each step's batch. Every example comes up once in each pass."""

    def __init__(self, data: Dataset, config: Config, stage: StageName) -> None:
        self.data, self.network, self.stage = data, config.network, stage
        self.config, self.seed = getattr(config, stage), (config.seed, stage)
        self.size, rest = divmod(self.config.batch, distributed.size())
        if rest:
            raise ShapeHDError(
                f"{stage}.batch must be a multiple of {distributed.size()}, the world size"
            )
        self.first = distributed.rank() * self.size
        examples = data.examples("train", most_views=1 if stage == "prior" else None)
        self.shape_ids, self.views = examples.shape_id.array, examples.view.to_numpy()
        self.angles = examples[["azimuth", "elevation"]].to_numpy()
        match stage:
            case "sketch":
                self.needs = _Needs(self.size, self.size, grids=False)
            case "prior":
                self.needs = _Needs(0, 0, grids=True)
            case _:
                share = 1 if self.network.direct else self.config.predicted_share
                images = round(share * self.size)
                self.needs = _Needs(images, self.size - images, True, self.network.lifts)
        self.distinct = getattr(self.config, "crops", 1) * len(examples)
        self._kept: dict[Hashable, np.ndarray] = {}
        # Keeping pays only where examples come up again.
        self._room = _MEMORY if self.config.steps * self.config.batch > self.distinct else 0

    def __getitem__(self, step: int) -> Batch:
        """Return a batch in the compact types that it travels in. `unpack` makes it usable."""
        x, y, z = random_for(self.seed, step).integers(self.network.stride, size=3).tolist()
        images, sketches, grids, places = [], [], [], []
        for slot in range(self.size):
            index = step * self.config.batch + self.first + slot
            epoch, place = divmod(index, len(self.views))
            order, mirrors = _shuffle(self.seed, epoch, len(self.views))
            # A mirrored view is a true view of the mirrored shape.
            example, mirror = int(order[place]), bool(mirrors[place])
            if slot < self.needs.images:
                image = self._kept_input("image", example, epoch % self.config.crops)
                images.append(image[..., ::-1] if mirror else image)
            if slot >= self.size - self.needs.sketches:
                sketch = self._kept_input("sketch", example, epoch % self.config.crops)
                sketches.append(mirrored(sketch) if mirror else sketch)
            if self.needs.places:
                places.append(self._place(example, epoch % self.config.crops, mirror))
            if self.needs.grids:
                grids.append(np.packbits(self._cells(example, epoch, mirror, (x, y, z)), axis=2))
        parts = [torch.from_numpy(np.array(part)) for part in (images, sketches, grids)]
        truth = (
            Truth(*(torch.from_numpy(np.array(p)) for p in zip(*places, strict=True)))
            if places
            else None
        )
        return Batch(parts[0], parts[1], parts[2], (x, y, z), truth)

    def unpack(self, batch: Batch, device: torch.device) -> Batch:
        image, sketch, bits = (part.to(device, non_blocking=True) for part in batch[:3])
        if self.needs.grids:
            bits = torch.nn.functional.embedding(bits.int(), _bits_of_bytes(device)).flatten(3)
        image = recoloured(image.float(), getattr(self.config, "augment", 0))
        sketch = sketch.float()
        if self.stage == "sketch":
            image = cluttered(image, sketch, self.config.clutter)
        truth = batch.truth and Truth(*(part.to(device, torch.float32) for part in batch.truth))
        return Batch(image, sketch, bits, batch.phase, truth)

    def _place(self, example: int, variant: int, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
        pixels, (azimuth, elevation) = (
            self._kept_input("place", example, variant),
            self.angles[example],
        )
        if mirror:
            pixels, azimuth = pixels[:, ::-1] * np.array([-1, 1, 1, -1, 1, 1, 1], np.int8), -azimuth
        return pixels.reshape(-1, 7), world_to_camera(azimuth, elevation)[:3, :3].T

    def _input(
        self, kind: Literal["image", "sketch", "place"], example: int, variant: int
    ) -> np.ndarray:
        view = _view(self.data, self.shape_ids[example], self.views[example])
        random, size = random_for(self.seed, "crop", example, variant), self.network.image_size
        is_target = self.stage == "sketch"
        # A direct network has no sketch to find the object by, and often gets the whole photo.
        shares = (0.25, 0.03) if is_target else (0.8, 0) if self.network.direct else (0, 0)
        crop = jittered_crop(view.silhouette, random, *shares)
        if kind == "place":
            return true_pixels(view, crop, size // STRIDE).astype(np.float16)
        if kind == "image":
            return image_input(view.rgb, crop, size).half().numpy()
        ray_depth, normal = view.ray_depth, None
        if not is_target:
            ray_depth = scanned(ray_depth, view.normal, self.config.augment, random)
        if is_target or self.config.normals == "true":
            normal = view.normal
        return (
            depth_input(ray_depth, "ray", view.intrinsics[0, 0], crop, size, normal).half().numpy()
        )

    def _cells(self, example: int, epoch: int, mirror: bool, phase: Phase) -> np.ndarray:
        bits, stride = self.data.grid_bits(self.shape_ids[example]), self.network.stride
        if self.network.frame == "world":
            x, y, z = (slice(first, None, stride) for first in phase)
            return np.unpackbits(bits[:: -1 if mirror else 1][x, y], axis=2)[..., z]
        azimuth, elevation = self.angles[example]
        if self.stage == "prior":  # It has no views, and must know a shape from every side.
            around, up = random_for(self.seed, example, epoch).uniform(-1, 1, 2)
            azimuth, elevation = 180 * around, np.degrees(np.arcsin(up))
        rotation = world_to_viewer(world_to_camera(azimuth, elevation))
        rotation[0] *= -1 if mirror else 1
        return turned(np.unpackbits(bits, axis=2), rotation, phase, stride)

    def _kept_input(self, *key: Any) -> np.ndarray:
        """Passes are shuffled, so there is no gain in evicting anything."""
        if key in self._kept:
            return self._kept[key]
        array = self._input(*key)
        if self._room > 0:
            self._kept[key] = array
            self._room -= (
                getattr(torch.utils.data.get_worker_info(), "num_workers", 1) * array.nbytes
            )
        return array


_view = lru_cache(maxsize=1)(Dataset.view)


@lru_cache(maxsize=2)
def _shuffle(seed: object, epoch: int, count: int) -> tuple[Int[np.ndarray, "count"], np.ndarray]:
    """Return the order of a pass, and which of its examples are mirrored."""
    random = random_for(seed, "order", epoch)
    return random.permutation(count), random.random(count) < 0.5


@lru_cache
def _bits_of_bytes(device: torch.device) -> Float[Tensor, "256 8"]:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    return torch.from_numpy(bits).to(device, torch.float32)
