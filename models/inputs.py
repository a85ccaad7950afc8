"""Reading the photos, masks and depth maps that users bring, as files or as arrays."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.images import Picture, open_image, to_rgb

MAX_SIDE = 16384

Input = str | Path | np.ndarray | Image.Image


def read_photo(photo: Input) -> tuple[Picture, Bool[np.ndarray, "h w"] | None]:
    """Return a photo's colours and, if it is a cut-out, where it is opaque."""
    image = _as_image(photo)
    _check_size(image.size)
    return np.asarray(to_rgb(image)), _opaque(image)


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


def read_depth(depth: Input) -> Float[np.ndarray, "h w"]:
    """Return a depth map in its own unit, with 0 wherever it has no positive, finite reading."""
    if isinstance(depth, str | Path) and Path(depth).suffix.lower() == ".npy":
        try:
            values = np.load(depth, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise ShapeHDError(f"cannot read the depth map {depth}: {error}") from error
    else:
        values = np.asarray(open_image(depth) if isinstance(depth, str | Path) else depth)
    if values.ndim == 3 and values.size and (values == values[..., :1]).all():
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise ShapeHDError(
            f"a depth map has one number a pixel, not {values.dtype} of shape {values.shape}"
        )
    _check_size(values.shape)
    return np.where(np.isfinite(values) & (values > 0), values, 0).astype(np.float32)


def _as_image(source: Input) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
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
