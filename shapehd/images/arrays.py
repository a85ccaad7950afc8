"""Reading an image file's numbers at their full precision, which Pillow's modes may not hold.

The format is told from a file's content, and its size is checked before it is decoded.
"""

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapehd.errors import ShapeHDError
from shapehd.files.npz import array_shapes
from shapehd.images import DECODING_ERRORS, MAX_PIXELS, open_image, read_header

MAX_UPLOAD_PIXELS = 1 << 26
"""It is above a phone's 50 megapixels. A file's own size says nothing of what it unpacks to."""

_PFM = re.compile(rb"P([fF])\s+(\d+)\s+(\d+)\s+(\S+)\r?\s")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_COLOR_PNG = re.compile(rb"\x89PNG.{12}(.{8})\x10[\x02\x04\x06]", re.DOTALL)


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    decode: Callable[[], np.ndarray]


def read_array(path: Path) -> np.ndarray:
    """Return a file's pixels. Of several arrays or channels, it is the one named as depth."""
    with _reading(path):
        if not (stored := _inspect(path)):
            image = open_image(path)
            return np.asarray(image.convert("RGBA") if image.mode in ("P", "PA") else image)
        if _pixels(stored.shape) > MAX_PIXELS:
            raise ValueError(f"it is past the limit of {MAX_PIXELS:,} pixels")
        return stored.decode()


def is_float_tiff(path: Path) -> bool:
    with _reading(path), path.open("rb") as file:
        if file.read(4) not in _TIFF:
            return False
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return np.dtype(tiff.pages.first.dtype).kind == "f"


def check_upload(path: Path, name: str) -> None:
    """Refuse a file that a server was sent, if it is too large to decode there."""
    if pixel_count(path) > MAX_UPLOAD_PIXELS:
        raise ShapeHDError(f"the {name} is past the limit of {MAX_UPLOAD_PIXELS:,} pixels")


def pixel_count(path: Path) -> int:
    """Return the size of an image or a depth map from its header, or 0 if that is unreadable."""
    try:
        with _reading(path), path.open("rb") as file:
            stored = _inspect(path)
            return _pixels(stored.shape if stored else read_header(file).size)
    except ShapeHDError:
        return 0


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    faults = *DECODING_ERRORS, LookupError, zipfile.BadZipFile, zlib.error, struct.error
    try:
        yield
    except faults as error:
        reason = getattr(error, "strerror", None) or error
        raise ShapeHDError(f"cannot read the image {path}: {reason}") from error


def _pixels(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1] if len(shape) > 2 and shape[-1] <= 4 else shape)


def _inspect(path: Path) -> _Stored | None:
    """Read a file's header. Return None if Pillow reads the file whole."""
    with path.open("rb") as file:
        head = file.read(128)
    if head.startswith(b"\x93NUMPY"):
        mapped = np.load(path, allow_pickle=False, mmap_mode="r")
        return _Stored(mapped.shape, lambda: mapped)
    if head.startswith(b"PK\3\4"):
        return _npz(path)
    if head.startswith(b"v/1\x01"):
        return _exr(path)
    if head.startswith(_TIFF):
        return _tiff(path)
    if header := _PFM.match(head):
        return _pfm(path, header)
    if header := _DEEP_COLOR_PNG.match(head):
        import imagecodecs

        size = struct.unpack(">II", header[1])
        return _Stored(size, lambda: imagecodecs.png_decode(path.read_bytes()))
    return None


def _depth_name(names: list[str], what: str) -> str:
    """Choose among arrays or channels. Blender's are named like `ViewLayer.Depth.Z`."""
    for pattern in (r"(^|[./])depth([./]|$)", r"depth|disp", r"(^|/)z$", ""):
        if found := [name for name in names if re.search(pattern, name, re.IGNORECASE)]:
            break
    if len(found) != 1:
        raise ValueError(f"it is not plain which {what} is the depth: {', '.join(found) or 'none'}")
    return found[0]


def _npz(path: Path) -> _Stored:
    with zipfile.ZipFile(path) as archive:
        shapes = array_shapes(archive)
    # A 4 x 4 or smaller matrix beside a map is its camera.
    name = _depth_name([n for n, s in shapes.items() if sum(side > 4 for side in s) > 1], "array")

    def decode() -> np.ndarray:
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[name]

    return _Stored(shapes[name], decode)


def _exr(path: Path) -> _Stored:
    import OpenEXR

    parts = OpenEXR.File(str(path), header_only=True).parts
    windows = [part.header["dataWindow"] for part in parts]
    if not windows:
        raise ValueError("it is a damaged EXR file")

    def decode() -> np.ndarray:
        channels = {
            f"{part.name()}/{name}".lstrip("/"): channel.pixels
            for part in OpenEXR.File(str(path)).parts
            for name, channel in part.channels.items()
        }
        return channels[_depth_name(list(channels), "channel")]

    return _Stored(max((tuple((b - a + 1).tolist()) for a, b in windows), key=math.prod), decode)


def _tiff(path: Path) -> _Stored | None:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
    dtype, is_planar = np.dtype(page.dtype), page.axes == "SYX"
    if dtype.kind != "f" and dtype.itemsize <= (2 if page.samplesperpixel == 1 else 1):
        return None
    return _Stored(
        (*page.shape[1:], page.shape[0]) if is_planar else page.shape,
        lambda: np.moveaxis(tifffile.imread(path, key=0), 0, -1 if is_planar else 0),
    )


def _pfm(path: Path, header: re.Match[bytes]) -> _Stored:
    """Rows run from the bottom up, and the sign of the scale gives the byte order."""
    shape = int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1
    dtype, count = "<f4" if float(header[4]) < 0 else ">f4", math.prod(shape)
    return _Stored(
        shape, lambda: np.fromfile(path, dtype, count, offset=header.end()).reshape(shape)[::-1]
    )
