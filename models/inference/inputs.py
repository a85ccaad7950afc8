"""Reading the photos, masks and depth maps that users bring, as files or as arrays."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageOps

from shapehd.errors import ShapeHDError
from shapehd.images import Picture, border, open_image, read_header, to_rgb

MAX_SIDE = 16384

Input = str | Path | np.ndarray | Image.Image
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""


def read_photo(photo: Input) -> tuple[Picture, Bool[np.ndarray, "h w"] | None]:
    """Return a photo's colours and, if it is a cut-out, where it is opaque."""
    image = _as_image(photo)
    _check_size(image.size)
    if (opaque := _opaque(image)) is not None and not opaque.any():
        raise ShapeHDError("no object was found: the image is transparent all over")
    return np.asarray(image if image.mode == "RGB" else to_rgb(image)), opaque


def read_mask(mask: Input, like: np.ndarray) -> Bool[np.ndarray, "h w"]:
    """Return where a mask is opaque, if it is a cut-out, or else where it is bright."""
    if isinstance(mask, np.ndarray) and mask.ndim == 2:
        values = mask
    elif (opaque := _opaque(image := _as_image(mask))) is not None:
        values = opaque
    elif image.mode.startswith("I"):
        values = np.asarray(image)
    else:
        values = np.asarray(to_rgb(image)).max(axis=2)
    values = values > values.max(initial=0) / 2  # Labels may be 0 and 1 as well as 0 and 255.
    if values.shape != like.shape[:2]:
        raise ShapeHDError(f"the mask is {_size(values)} pixels, but its image is {_size(like)}")
    if not values.any():
        raise ShapeHDError("the mask is empty: the object must be white on black")
    return values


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


def read_depth(depth: Input) -> Float[np.ndarray, "h w"]:
    """Return a depth map in its own unit, with 0 wherever it has no reading."""
    values = _depth_file(Path(depth)) if isinstance(depth, str | Path) else np.asarray(depth)
    if values.ndim == 3 and values.shape[2] == 4:
        values = values[..., :3] * (values[..., 3:] > 0)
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
    readings = np.where(np.isfinite(values) & (values > 0), values, 0).astype(np.float32)
    # A renderer fills the background with its far limit, and some scanners with 65535.
    is_farthest = readings == readings.max()
    if border(is_farthest).mean() > 0.5 or readings.max() == 65535:
        readings[is_farthest] = 0
    return readings


def pixel_count(path: Path) -> int:
    """Return the size of an image or a depth map from its header, or 0 if that is unreadable."""
    with suppress(OSError, ValueError, EOFError, RuntimeError):
        match path.suffix.lower():
            case ".npy":
                return math.prod(np.load(path, allow_pickle=False, mmap_mode="r").shape)
            case ".exr":
                return math.prod(_exr_size(path))
        with path.open("rb") as file:
            return math.prod(read_header(file).size)
    return 0


def _depth_file(path: Path) -> np.ndarray:
    try:
        match path.suffix.lower():
            case ".npy":
                return np.load(path, allow_pickle=False, mmap_mode="r")
            case ".exr":
                return _exr_depth(path)
    except (OSError, ValueError, EOFError, RuntimeError) as error:
        raise ShapeHDError(f"cannot read the depth map {path}: {error}") from error
    return np.asarray(open_image(path))


def _exr_size(path: Path) -> tuple[int, ...]:
    import OpenEXR

    with path.open("rb") as file:
        if file.read(4) != b"v/1\x01":  # The library would print its own complaint.
            raise ValueError("it is no EXR file")
    low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
    return tuple((high - low + 1).tolist())


def _exr_depth(path: Path) -> np.ndarray:
    """Return the channel that is named as depth, or else all that there is."""
    import OpenEXR

    _check_size(_exr_size(path))
    channels = OpenEXR.File(str(path)).channels()
    named = [name for name in channels if re.search(r"^z$|depth", name, re.IGNORECASE)]
    if len(names := named or list(channels)) > 1:
        raise ValueError(f"it is not plain which channel is the depth: {', '.join(names)}")
    return channels[names[0]].pixels


def _as_image(source: Input) -> Image.Image:
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    if not isinstance(source, np.ndarray):
        return open_image(source)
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


def _check_size(sides: tuple[int, ...]) -> None:
    if max(sides) > MAX_SIDE:
        raise ShapeHDError(f"a side of {max(sides)} pixels is past the limit of {MAX_SIDE}")


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"
