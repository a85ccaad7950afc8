"""From images and depth maps to the networks' inputs, for training and inference alike.

The networks see a square `Crop` around the object. A sketch has five channels: normalised depth,
the normal's three components, and the silhouette, by which the other four are multiplied.
Normalised depth is z-depth minus its mean, over the crop's width at that mean, times `DEPTH_GAIN`.
So it depends neither on the unit of length nor on the distance.
"""

import math
from dataclasses import astuple, dataclass
from typing import Literal, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from PIL import Image
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.cameras import intrinsics, pixel_directions, ray_length
from shapehd.images import Picture, border
from shapehd.images.diffusion import diffuse
from shapehd.voxelize.surface import bounds

DepthKind = Literal["z", "ray"]

MARGIN = 1.15
DEPTH_GAIN = 4.0
"""Brings normalised depth to about the size of a normal's components."""
_QUANTISED = 0.2
"""Depth counts as quantised if this fraction of neighbouring pixels are exactly equal."""
_SMOOTHINGS = 8
_OVERSAMPLING = 8
"""A large photo is subsampled to this many pixels for each of the crop's, each way."""


@dataclass(frozen=True)
class Crop:
    """A square of whole pixels, which may reach outside the image."""

    left: int
    top: int
    side: int

    @classmethod
    def centred(cls, x: float, y: float, side: float) -> Self:
        side = max(round(side), 1)
        return cls(math.floor(x - side / 2 + 0.5), math.floor(y - side / 2 + 0.5), side)

    @classmethod
    def whole(cls, height: int, width: int) -> Self:
        return cls.centred(width / 2, height / 2, max(height, width))

    @classmethod
    def around(cls, mask: Bool[np.ndarray, "h w"]) -> Self:
        """Frame the object. Where a view shows none of it, frame the image."""
        if not mask.any():
            return cls.whole(*mask.shape)
        rows, columns = bounds(mask)
        extent = max(rows.stop - rows.start, columns.stop - columns.start)
        x, y = (columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2
        return cls.centred(x, y, MARGIN * extent)

    def within(self, outer: "Crop", size: int) -> "Crop":
        """Take a crop of `outer`'s `size` x `size` picture back to the image's own pixels."""
        scale, half = outer.side / size, self.side / 2
        x, y = outer.left + scale * (self.left + half), outer.top + scale * (self.top + half)
        return Crop.centred(x, y, scale * self.side)


def image_input(
    rgb: Picture, crop: Crop, size: int, fill: tuple[int, ...] | None = None
) -> Float[Tensor, "3 s s"]:
    """Return the crop in -1..1. Outside the image it is `fill`, or the colour of the border."""
    if (step := crop.side // (_OVERSAMPLING * size)) > 1:
        rgb, crop = rgb[::step, ::step], Crop(*(edge // step for edge in astuple(crop)))
    inside = rgb[max(crop.top, 0) : crop.top + crop.side, max(crop.left, 0) : crop.left + crop.side]
    square = Image.fromarray(inside)
    if square.size != (crop.side, crop.side):
        fill = fill or tuple(np.median(border(rgb), axis=0).astype(int).tolist())
        square, part = Image.new("RGB", (crop.side, crop.side), fill), square
        square.paste(part, (max(-crop.left, 0), max(-crop.top, 0)))
    small = np.asarray(square.resize((size, size), Image.Resampling.BILINEAR), np.float32)
    return torch.from_numpy(small / 127.5 - 1).permute(2, 0, 1)


def depth_input(
    depth: Float[np.ndarray, "h w"],
    kind: DepthKind,
    focal_px: float,
    crop: Crop,
    size: int,
    normal: Float[np.ndarray, "h w 3"] | None = None,
) -> Float[Tensor, "5 s s"]:
    """Return the sketch of a depth map that is 0 off the object.

    With no `normal` they come from the depth, as a scanner's do (section 4.1).
    """
    height, width = depth.shape
    rows = slice(max(crop.top, 0), min(crop.top + crop.side, height))
    columns = slice(max(crop.left, 0), min(crop.left + crop.side, width))
    if not (seen := depth[rows, columns] > 0).any():
        return torch.zeros(5, size, size)
    # From here on, only the object's own box is worked on.
    rows, columns = (
        slice(outer.start + inner.start, outer.start + inner.stop)
        for outer, inner in zip((rows, columns), bounds(seen), strict=True)
    )
    lens = intrinsics(height, width, focal_px)
    rays = pixel_directions(np.arange(height)[rows, None], np.arange(width)[columns], lens)
    right, down = (part.astype(np.float32) for part in rays)
    z_depth = depth[rows, columns].astype(np.float32)
    if normal is None:
        z_depth = _dequantised(z_depth)
    if kind == "ray":
        z_depth /= ray_length((right, down))
    seen = z_depth > 0
    z_depth /= z_depth.sum(dtype=np.float64) / np.count_nonzero(seen)

    sketch = np.zeros((5, crop.side, crop.side), np.float32)
    box = sketch[:, rows.start - crop.top :, columns.start - crop.left :]
    box = box[:, : len(down), : len(right)]
    box[0] = (z_depth - seen) * (DEPTH_GAIN * focal_px / crop.side)
    if normal is None:
        box[1:4] = _normals(z_depth, right, down, focal_px)
    else:
        box[1:4] = normal[rows, columns].transpose(2, 0, 1) * seen
    box[4] = seen
    maps = torch.from_numpy(sketch)[None]
    return functional.interpolate(maps, (size, size), mode="bilinear", antialias=True)[0]


def _dequantised(depth: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """Smooth coarsely quantised depth, whose flat steps would all seem to face the camera."""
    steps = np.abs(np.diff(depth, axis=0))[(depth[1:] > 0) & (depth[:-1] > 0)]
    if not steps.any() or np.mean(steps == 0) < _QUANTISED:
        return depth
    # A true edge between two flat faces is no step of the scanner's.
    limit = min(2.5 * np.median(steps[steps > 0]), 0.02 * depth.max())
    known = depth > 0
    for _ in range(_SMOOTHINGS):
        diffuse(depth, known, limit)
    return depth


def _normals(
    z_depth: Float[np.ndarray, "h w"],
    right: Float[np.ndarray, "w"],
    down: Float[np.ndarray, "h 1"],
    focal_px: float,
) -> Float[np.ndarray, "3 h w"]:
    """Return unit normals toward the camera, given each pixel's ray as (right, down, 1)."""
    x, y = _row_gradient(z_depth.T).T * focal_px, _row_gradient(z_depth) * focal_px
    z = -(z_depth + right * x + down * y)
    return np.stack([x, y, z]) * ((z_depth > 0) / (np.sqrt(x * x + y * y + z * z) + 1e-12))


def _row_gradient(z_depth: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """Return the change from row to row: the smaller one-sided difference, to avoid edges."""
    steps = np.full_like(z_depth, np.inf, shape=(len(z_depth) + 1, z_depth.shape[1]))
    np.subtract(z_depth[1:], z_depth[:-1], out=steps[1:-1], where=z_depth[1:] * z_depth[:-1] > 0)
    sizes = np.abs(steps)
    smaller = np.where(sizes[1:] < sizes[:-1], steps[1:], steps[:-1])
    smaller[smaller == np.inf] = 0
    return smaller


def mirrored(sketch: Float[np.ndarray, "*b 5 s s"]) -> Float[np.ndarray, "*b 5 s s"]:
    """Return the sketch of the mirrored scene."""
    flipped = sketch[..., ::-1].copy()
    flipped[..., 1, :, :] *= -1
    return flipped
