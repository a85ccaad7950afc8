"""Exemplars: the training shapes, kept compressed so that the nearest can be retrieved."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import zstandard
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from shapehd.models.prior.category_probe import plausible_categories
from shapehd.models.recognition.dinov2 import Features
from shapehd.voxelize.surface import bounds

_SIDE, _LEVELS = 16, 15
_PROPORTION_WEIGHT = 0.15
"""The penalty on squared differences of the boxes' log sizes, beside the cosine similarity."""
_DENSITY_WEIGHT, _DENSITY_TOLERANCE = 1.0, 0.1


def density_penalty(densities: Float[Tensor, "n"], predicted: Tensor) -> Float[Tensor, "n"]:
    """Penalise shapes that fill more of their box than the prediction does on average.

    Shelves of unknown height blur into a faint block, which by cosine is most like a solid one.
    """
    return _DENSITY_WEIGHT * ((densities / predicted).log() - _DENSITY_TOLERANCE).relu().square()


class Exemplars(nn.Module):
    """It has no parameters. It is a module so that it is saved with a model's weights."""

    sizes: Int[Tensor, "n 3"]
    ends: Int[Tensor, "n"]
    grids: Tensor
    """Each shape's box of cells, as bits and compressed by itself. `ends` says where each ends."""
    thumbnails: Tensor
    """All of their `_thumbnail`s, as bytes and compressed together."""
    labels: Int[Tensor, "n"]
    probe: Float[Tensor, "384 categories"]
    """It scores the `labels`. Both are empty if there is one category, or no backbone."""

    def __init__(
        self,
        shapes: Iterable[Bool[np.ndarray, "128 128 128"]] = (),
        labels: Sequence[int] = (),
        probe: Float[Tensor, "384 categories"] | None = None,
    ) -> None:
        super().__init__()
        compress, sizes, grids, thumbnails = zstandard.ZstdCompressor(9).compress, [], [], []
        for shape in shapes:
            sizes.append((box := shape[bounds(shape)]).shape)
            grids.append(compress(np.packbits(box, axis=2).tobytes()))
            thumbnails.append((_LEVELS * _thumbnail(torch.from_numpy(box).float())).round().byte())
        arrays: dict[str, Any] = {
            "sizes": np.array(sizes, np.int64).reshape(-1, 3),
            "ends": np.cumsum(list(map(len, grids)), dtype=np.int64),
            "grids": np.frombuffer(b"".join(grids), np.uint8),
            "thumbnails": np.frombuffer(compress(np.array(thumbnails).tobytes()), np.uint8),
            "labels": np.array(labels, np.int64),
            "probe": np.zeros(0, np.float32) if probe is None else probe.numpy(),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array.copy()))
        self.register_load_state_dict_pre_hook(_take_saved_sizes)

    def shape(self, index: int) -> Float[Tensor, "x y z"]:
        """Return the cells of a shape's box."""
        start, (x, y, z) = int(self.ends[index - 1]) if index else 0, self.sizes[index].tolist()
        bits = _decompressed(self.grids[start : self.ends[index]]).reshape(x, y, -1)
        return torch.from_numpy(np.unpackbits(bits, axis=2, count=z)).float()

    def nearest(
        self, box: Float[Tensor, "x y z"], count: int, features: Features | None = None
    ) -> list[int]:
        """Return the shapes most like an occupancy, when both are stretched to fill a cube.

        Given the `features` of its photos, they are of the categories that those may show.
        """
        descriptors, densities = self._index
        similarity = descriptors @ _descriptor(_thumbnail(box)[None])[0]
        proportions = (self.sizes / torch.tensor(box.shape)).log().square().sum(dim=1)
        scores = similarity - _PROPORTION_WEIGHT * proportions
        scores -= density_penalty(densities, box.mean())
        if features is not None and len(self.probe):
            scores[~plausible_categories(self.probe, features)[self.labels]] = -torch.inf
        return scores.topk(min(count, int(scores.isfinite().sum()))).indices.tolist()

    @cached_property
    def _index(self) -> tuple[Float[Tensor, "n cells"], Float[Tensor, "n"]]:
        """Return each shape's descriptor, and the fraction of its box that it fills."""
        thumbnails = torch.from_numpy(_decompressed(self.thumbnails).astype(np.float32))
        thumbnails = thumbnails.view(-1, _SIDE // 2, _SIDE, _SIDE)
        return _descriptor(thumbnails), (thumbnails / _LEVELS).square().mean(dim=(1, 2, 3))


def _thumbnail(box: Float[Tensor, "x y z"]) -> Float[Tensor, "8 16 16"]:
    """Return the symmetric part of a box at a low resolution. A root lets thin parts count."""
    left, right = functional.adaptive_avg_pool3d(box[None], _SIDE)[0].chunk(2)
    return ((left.flip(0) + right) / 2).sqrt()


def _descriptor(thumbnails: Float[Tensor, "n 8 16 16"]) -> Float[Tensor, "n cells"]:
    return functional.normalize(thumbnails.flatten(1), dim=1)


def _decompressed(data: Tensor) -> np.ndarray:
    return np.frombuffer(zstandard.decompress(data.numpy().tobytes()), np.uint8)


def _take_saved_sizes(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, _buffer in module.named_buffers():
        setattr(module, name, torch.empty_like(state[prefix + name]))
