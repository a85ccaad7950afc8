"""Reading the photos, masks and depth maps that users bring, as files or as arrays."""

from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageOps

from shapehd.errors import ShapeHDError
from shapehd.images import Picture, border, open_image, to_rgb
from shapehd.images.arrays import is_float_tiff, read_array
from shapehd.voxelize.surface import bounds

MAX_SIDE = 16384
MAX_VIEWS = 32

Input = str | Path | np.ndarray | Image.Image
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""


def per_view(
    inputs: Input | Sequence[Input], masks: Any, boxes: Any
) -> list[tuple[Input, Input | None, Box | None]]:
    """Return each view's input, mask and box. One mask or box stands for those of all the views."""
    if isinstance(inputs, Input) or not isinstance(inputs, Sequence):
        return [(inputs, masks, boxes)]
    if not 1 <= (count := len(inputs)) <= MAX_VIEWS:
        raise ShapeHDError(f"one object takes from 1 to {MAX_VIEWS} views, not {count}")
    if masks is None or isinstance(masks, Input):
        masks = [masks] * count
    if boxes is None or all(isinstance(edge, Real) for edge in boxes):
        boxes = [boxes] * count
    if not len(masks) == len(boxes) == count:
        raise ShapeHDError(
            f"there are {count} views, but {len(masks)} masks and {len(boxes)} boxes"
        )
    return list(zip(inputs, masks, boxes, strict=True))


def read_photo(photo: Input) -> tuple[Picture, Bool[np.ndarray, "h w"] | None]:
    """Return a photo's colours and, if it is a cut-out, where it is opaque."""
    image = _as_image(photo)
    _check_size(image.size)
    if (opaque := _opaque(image)) is not None and not opaque.any():
        raise ShapeHDError("no object was found: the image is transparent all over")
    rgb = np.asarray(image if image.mode == "RGB" else to_rgb(image))
    if opaque is not None and _is_frame(opaque):
        return whitened(rgb, opaque), None
    return rgb, opaque


def read_mask(mask: Input, like: np.ndarray) -> Bool[np.ndarray, "h w"]:
    """Return where a mask is opaque, if it is a cut-out, or else where it is bright."""
    if isinstance(mask, np.ndarray) and mask.ndim == 2:
        values = mask
    elif (opaque := _opaque(image := _as_image(mask))) is not None and not _is_frame(opaque):
        values = opaque
    elif image.mode.startswith("I"):
        values = np.asarray(image)
    else:
        values = np.asarray(to_rgb(image)).max(axis=2) * (True if opaque is None else opaque)
    values = values > values.max(initial=0) / 2  # Labels may be 0 and 1 as well as 0 and 255.
    if values.shape != like.shape[:2]:
        raise ShapeHDError(f"the mask is {_size(values)} pixels, but its image is {_size(like)}")
    if not values.any():
        raise ShapeHDError("the mask is empty: the object must be white on black")
    corners = values[[0, 0, -1, -1], [0, -1, 0, -1]]
    if corners.sum() >= 3 and border(values).mean() > 0.7 and not values.all():
        raise ShapeHDError(
            "the mask seems inverted, since it is white all around: the object must be white on "
            "black. If the object does fill the image, give a box instead"
        )
    return values


def is_photograph(path: Path) -> bool:
    """Tell a photo from a mask, in which nearly all pixels are at one of two levels."""
    try:
        image = open_image(path)
    except ShapeHDError:
        return False
    if (opaque := _opaque(image)) is not None and not _is_frame(opaque):
        return False
    levels = np.asarray(to_rgb(image).resize((64, 64), Image.Resampling.NEAREST)).max(axis=2)
    is_between = (levels > levels.min() + 24.0) & (levels < levels.max() - 24.0)
    return bool(is_between.mean() > 0.25)


def whitened(rgb: Picture, region: Bool[np.ndarray, "h w"]) -> Picture:
    """Return a photo in which all outside `region` is white."""
    return np.where(region[..., None], rgb, np.uint8(255))


def object_region(
    mask: Bool[np.ndarray, "h w"] | None, box: Bool[np.ndarray, "h w"] | None
) -> Bool[np.ndarray, "h w"] | None:
    """Return the pixels that a mask and a box both allow, of which there must be some."""
    if mask is None or box is None:
        return box if mask is None else mask
    if not (region := mask & box).any():
        raise ShapeHDError("the mask lies outside the box")
    return region


def read_box(box: Box, like: np.ndarray) -> Bool[np.ndarray, "h w"]:
    if len(box) != 4 or not np.isfinite(box).all():
        raise ShapeHDError(f"a box is four numbers, left, top, right and bottom, not {box}")
    left, top, right, bottom = (max(round(edge), 0) for edge in box)
    inside = np.zeros(like.shape[:2], bool)
    inside[top:bottom, left:right] = True
    if inside.sum() < 4:
        raise ShapeHDError(
            f"the box {box} holds nothing of an image of {_size(like)} pixels: "
            "it is left, top, right and bottom, in pixels"
        )
    return inside


def read_depth(depth: Input) -> np.ndarray:
    """Return a depth map's values as they are stored, one a pixel."""
    values = read_array(Path(depth)) if isinstance(depth, str | Path) else np.asarray(depth)
    while values.ndim > 2 and len(values) == 1:  # These are a network's batch and channel axes.
        values = values[0]
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = values[..., :-1] * (values[..., -1:] > 0)
    if (
        values.ndim == 3
        and values.size
        and np.array_equal(values, values[..., :1].repeat(values.shape[2], 2), True)
    ):
        values = values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "uif":
        raise ShapeHDError(
            f"a depth map has one number a pixel, not {values.dtype} of shape {values.shape}"
        )
    _check_size(values.shape)
    return values


def depth_readings(values: np.ndarray) -> Float[np.ndarray, "h w"]:
    """Return true depth in its own unit, with 0 wherever it has no reading."""
    readings = np.where(np.isfinite(values) & (values > 0), values, 0).astype(np.float32)
    # A renderer fills the background with its far limit, and some scanners with 65535.
    is_farthest = readings == readings.max()
    if border(is_farthest).mean() > 0.5 or readings.max() == 65535:
        readings[is_farthest] = 0
    return readings


def _as_image(source: Input) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    if not isinstance(source, np.ndarray):
        if not is_float_tiff(Path(source)):
            return open_image(source)
        source = np.nan_to_num(read_array(Path(source)).astype(np.float32), posinf=0)
        # Highlights may exceed 1 by a little. Higher values are on an integer type's scale.
        peak = 1 if source.max() < 8 else 255 if source.max() < 256 else 65535
        source = (source / peak).clip(0, 1)
    if source.dtype.kind == "f" and source.size and source.min() >= 0 and source.max() <= 1:
        source = (source * 255 + 0.5).astype(np.uint8)
    channels = source.shape[2:] if source.ndim >= 2 and source.size else None
    if source.dtype != np.uint8 or channels not in ((), (3,), (4,)):
        raise ShapeHDError(
            "an image array is (h, w), (h, w, 3) or (h, w, 4), of uint8 or of floats in 0..1, "
            f"but this is {source.dtype} of shape {source.shape}"
        )
    return Image.fromarray(source)


def _opaque(image: Image.Image) -> Bool[np.ndarray, "h w"] | None:
    if not image.has_transparency_data:
        return None
    opaque = np.asarray(image.convert("RGBA").getchannel("A")) > 127
    return None if opaque.all() else opaque


def _is_frame(opaque: Bool[np.ndarray, "h w"]) -> bool:
    """Say whether only corners, margins or specks are transparent, as in a screenshot."""
    if not opaque.any():
        return False
    box = opaque[bounds(opaque)]
    return bool(box.mean() > 0.95 and box.size > 0.6 * opaque.size)


def _check_size(sides: tuple[int, ...]) -> None:
    if max(sides) > MAX_SIDE:
        raise ShapeHDError(f"a side of {max(sides)} pixels is past the limit of {MAX_SIDE}")


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"
