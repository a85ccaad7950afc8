"""Training batches, read from the shards. A batch depends on the seed and its step alone."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shapehd.config import Config, StageName
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import world_to_camera
from shapehd.models.lifting.similarity import (
    MIRROR_CAMERA,
    STRIDE,
    PoseTargets,
    true_camera,
    true_nocs,
)
from shapehd.models.networks.output_frames import output_frame
from shapehd.models.networks.subgrid import Subgrid
from shapehd.models.preprocess import depth_input, image_input, mirrored
from shapehd.models.recognition.examples import is_mirrored, training_box
from shapehd.models.recognition.feature_cache import FeatureCache
from shapehd.models.training import distributed
from shapehd.models.training.augment import add_clutter, colour_jitter, jittered_crop, scanner_noise
from shapehd.seeds import random_for
from shapehd.store.dataset import Dataset

_CACHE_BYTES = 1 << 30
"""Prepared examples are cached, since a small network trains faster than views are decoded."""
_STRIDES: dict[StageName, int] = {"recognition": 4, "denoiser": 1}
"""The query decoder is so small that a loss on more cells would take most of each step."""
_FIXED_BOX = -1
"""In place of a crop's number: the one framing of a view whose features are cached."""


class Batch(NamedTuple):
    image: Float[Tensor, "i 3 s s"]
    """The images of the first examples, or of all."""
    sketch: Float[Tensor, "j 5 s s"]
    """The true sketches of the last examples, or of all."""
    occupancy: Float[Tensor, "b x y z"]
    """The true occupancy of the cells of `subgrid`."""
    subgrid: Subgrid
    pose_targets: PoseTargets | None = None
    features: Float[Tensor, "i 12 12 384"] | None = None
    """With a DINOv2 backbone, the features of the images."""
    scenes: tuple[Tensor, ...] = ()
    """The features and the targets of some whole photos, for the detector."""
    cameras: Float[Tensor, "j 16"] | None = None
    """For the denoiser, each true sketch's `true_camera`."""


class PackedBatch(NamedTuple):
    """A batch in float16 and in bits, as it comes from the loader's workers."""

    image: np.ndarray
    sketch: np.ndarray
    bits: np.ndarray
    subgrid: Subgrid
    pose_targets: list[np.ndarray]
    features: np.ndarray
    scenes: list[np.ndarray]
    cameras: np.ndarray


class Batches:
    """This rank's part of each step's batch. Every example comes up once in each epoch."""

    def __init__(
        self,
        data: Dataset,
        config: Config,
        stage: StageName,
        device: torch.device,
        with_poses: bool = False,
        features: FeatureCache | None = None,
    ) -> None:
        self.data, self.network, self.stage, self.device = data, config.network, stage, device
        self.settings, self.config, self.seed = config, getattr(config, stage), (config.seed, stage)
        self.size, rest = divmod(self.config.batch, ranks := distributed.world_size())
        if rest:
            raise ShapeHDError(f"{stage}.batch must be a multiple of the {ranks} processes")
        if stage == "denoiser" and self.size < 2:  # Each needs a photo and a depth map.
            raise ShapeHDError(f"denoiser.batch must be at least twice the {ranks} processes")
        self.first, self.with_poses = distributed.rank() * self.size, with_poses
        examples = data.examples("train", most_views=1 if stage == "prior" else None)
        self.features = None if stage == "prior" else features
        if self.features:
            examples = self.features.examples
        self.shape_ids, self.views = examples.shape_id.array, examples.view.to_numpy()
        self.angles = examples[["azimuth", "elevation", "roll"]].to_numpy()
        # How many images and sketches a batch has, and what fractions of crops are wide or empty.
        if stage == "sketch":
            self.images, self.sketches, self.crop_shares = self.size, self.size, (0.25, 0.03)
        elif stage in ("prior", "recognition"):
            self.images = self.sketches = 0
        elif "sketch" in config.stages:
            self.images = round(self.config.predicted_share * self.size)
            self.sketches, self.crop_shares = self.size - self.images, (0, 0)
        else:  # Nothing finds the object for a direct network, so it often gets the whole photo.
            self.images, self.sketches, self.crop_shares = self.size, 0, (0.8, 0)
        self.distinct = getattr(self.config, "crops", 1) * len(examples)
        self._cache: dict[Hashable, np.ndarray] = {}
        # Caching pays only where examples come up again.
        self._room = _CACHE_BYTES if self.config.steps * self.config.batch > self.distinct else 0

    def __getitem__(self, step: int) -> PackedBatch:
        stride = _STRIDES.get(self.stage, self.network.stride)
        x, y, z = random_for(self.seed, step).integers(stride, size=3).tolist()
        subgrid = Subgrid((x, y, z), stride)
        images, sketches, grids, poses, features, scenes, cameras = ([] for _ in range(7))
        for slot in range(self.size):
            index = step * self.config.batch + self.first + slot
            epoch, position = divmod(index, len(self.views))
            order, mirrors = _shuffle(self.seed, epoch, len(self.views))
            # A mirrored view is a true view of the mirrored shape.
            example, mirror = int(order[position]), bool(mirrors[position])
            crop = epoch % getattr(self.config, "crops", 1)
            if self.features and (slot < self.images or self.stage == "recognition"):
                view = self.shape_ids[example], int(self.views[example])
                features.append(self.features.of_view(*view))
                crop = _FIXED_BOX
                if self.stage != "recognition":  # That one's prediction is its own mirror image.
                    mirror = is_mirrored(*view)
                elif slot % 4 == 0:
                    scenes.append(self.features.of_scene(*view))
            if slot < self.images:
                image = self._cached_input("image", example, crop)
                images.append(image[..., ::-1] if mirror else image)
            if slot >= self.size - self.sketches:
                sketch = self._cached_input("sketch", example, crop)
                sketches.append(mirrored(sketch) if mirror else sketch)
                if self.stage == "denoiser":
                    camera = self._cached_input("camera", example, crop)
                    cameras.append(camera * MIRROR_CAMERA if mirror else camera)
            if self.with_poses:
                poses.append(self._pose_target(example, crop, mirror))
            if self.stage != "sketch":
                grids.append(np.packbits(self._occupancy(example, epoch, mirror, subgrid), axis=2))
        return PackedBatch(
            np.array(images),
            np.array(sketches),
            np.array(grids),
            subgrid,
            [np.array(part) for part in zip(*poses, strict=True)],
            np.array(features),
            [np.array(part) for part in zip(*scenes, strict=True)],
            np.array(cameras),
        )

    def unpack(self, packed: PackedBatch) -> Batch:
        """Move a batch to the device, and augment its images there."""

        def moved(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.device, non_blocking=True)

        def floats(array: np.ndarray) -> Tensor:
            return moved(array).float()

        image = colour_jitter(floats(packed.image), getattr(self.config, "augment", 0))
        sketch, bits = floats(packed.sketch), moved(packed.bits)
        if self.stage == "sketch":
            image = add_clutter(image, sketch, self.config.clutter)
        else:
            cells = _bits_of_bytes(self.device).index_select(0, bits.flatten().int())
            bits = cells.view(torch.uint8).view(*bits.shape[:3], -1)
            if self.stage != "denoiser":  # That one converts only the cells that it decides.
                bits = bits.float()
        poses = PoseTargets(*map(floats, packed.pose_targets)) if packed.pose_targets else None
        features = floats(packed.features) if len(packed.features) else None
        scenes = tuple(map(floats, packed.scenes))
        cameras = floats(packed.cameras) if len(packed.cameras) else None
        return Batch(image, sketch, bits, packed.subgrid, poses, features, scenes, cameras)

    def _pose_target(self, example: int, crop: int, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
        nocs, angles = self._cached_input("nocs", example, crop), self.angles[example]
        if mirror:
            nocs, angles = (
                nocs[:, ::-1] * np.array([-1, 1, 1, -1, 1, 1, 1], np.int8),
                angles * (-1, 1, -1),
            )
        return nocs.reshape(-1, 7), world_to_camera(*angles)[:3, :3].T

    def _occupancy(self, example: int, epoch: int, mirror: bool, subgrid: Subgrid) -> np.ndarray:
        bits, angles = self.data.grid_bits(self.shape_ids[example]), self.angles[example]
        if self.stage == "prior":  # It has no views, and must know a shape from every side.
            around, up = random_for(self.seed, example, epoch).uniform(-1, 1, 2)
            angles = 180 * around, np.degrees(np.arcsin(up))
        return output_frame(self.network).target(bits, world_to_camera(*angles), mirror, subgrid)

    def _input(
        self, kind: Literal["image", "sketch", "nocs", "camera"], example: int, crop_number: int
    ) -> np.ndarray:
        view = _view(self.data, self.shape_ids[example], self.views[example])
        random, size = random_for(self.seed, "crop", example, crop_number), self.network.image_size
        if crop_number == _FIXED_BOX:
            box = training_box(view, self.shape_ids[example], int(self.views[example]))
            if kind == "image":
                return box.image(view.rgb, size).half().numpy()
            crop = box.square()
        else:
            crop = jittered_crop(view.silhouette, random, *self.crop_shares)
        if kind == "nocs":
            return true_nocs(view, crop, size // STRIDE).astype(np.float16)
        if kind == "image":
            return image_input(view.rgb, crop, size).half().numpy()
        ray_depth, is_target = view.ray_depth, self.stage == "sketch"
        if not is_target:
            ray_depth = scanner_noise(ray_depth, view.normal, self.config.augment, random)
        if kind == "camera":
            return true_camera(view, ray_depth, crop)
        normal = view.normal if is_target or self.config.normals == "true" else None
        sketch = depth_input(ray_depth, "ray", view.intrinsics[0, 0], crop, size, normal)
        return sketch.half().numpy()

    def _cached_input(self, *key: Any) -> np.ndarray:
        """Epochs are shuffled, so there is no gain in evicting anything."""
        if key in self._cache:
            return self._cache[key]
        array = self._input(*key)
        if self._room > 0:
            workers = getattr(torch.utils.data.get_worker_info(), "num_workers", 1)
            self._cache[key], self._room = array, self._room - workers * array.nbytes
        return array


_view = lru_cache(maxsize=1)(Dataset.view)


@lru_cache(maxsize=2)
def _shuffle(seed: object, epoch: int, count: int) -> tuple[Int[np.ndarray, "count"], np.ndarray]:
    """Return the order of an epoch, and which of its examples are mirrored."""
    random = random_for(seed, "order", epoch)
    return random.permutation(count), random.random(count) < 0.5


@lru_cache
def _bits_of_bytes(device: torch.device) -> Int[Tensor, "256"]:
    """Return each byte's eight bits as eight bytes, which are gathered as one integer."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    return torch.from_numpy(bits).view(torch.int64)[:, 0].to(device)
