"""Reading image files, and laying out contact sheets."""

import struct
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFile, ImageFont, ImageOps
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from shapehd.errors import ShapeHDError

Picture = UInt8[np.ndarray, "h w 3"]

MAX_PIXELS = 16384**2
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
_FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000"),
    *("DDS", "PCX", "PSD", "QOI", "SGI", "TGA"),
)
"""Pillow's other formats include programs (PostScript), and icons, which decode as they open."""


def open_image(path: str | Path, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode an image file and apply its EXIF orientation.

    An image of more than `max_pixels` is refused from its header, before it is decoded.
    """
    try:
        with Path(path).open("rb") as file:
            image = read_header(file)
            if image.width * image.height > max_pixels:
                size = f"{image.width} x {image.height}"
                raise ShapeHDError(
                    f"the image {path} is {size}, which is past the limit of {max_pixels:,} pixels"
                )
            if isinstance(image, TiffImageFile):  # It would apply Pillow's limit as it allocates.
                stored_size = image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
                image.im = Image.new(image.mode, stored_size, None).im
            ImageOps.exif_transpose(image, in_place=True)  # This decodes it too.
            return image
    except (*DECODING_ERRORS, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ShapeHDError(f"cannot read the image {path}: {reason}") from error


def read_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Open an image without decoding it. The caller must check its size.

    `Image.open` would enforce a process-wide limit that is below a phone's 200 megapixels, and
    that only the host program may change. So the format plugins are called directly.
    """
    prefix = file.read(16)
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        # A plugin rejects another format's file with one of these errors.
        with suppress(KeyError, SyntaxError, IndexError, TypeError, struct.error):
            plugin, accepts = Image.OPEN[name]
            verdict = accepts is None or accepts(prefix)
            if verdict and not isinstance(verdict, str):  # Text says that a codec is missing.
                file.seek(0)
                return plugin(file, "")
    if prefix[4:8] == b"ftyp":  # Registering this plugin would change the host's Pillow.
        from pi_heif.as_plugin import HeifImageFile

        file.seek(0)
        return HeifImageFile(file, "")
    raise OSError("it is damaged, or in no known image format")


def to_rgb(image: Image.Image) -> Image.Image:
    """Return a copy in 8-bit RGB, without its transparency."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey rather than scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")


def border(image: np.ndarray) -> np.ndarray:
    """Return the outermost pixels."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def text_picture(text: str) -> Picture:
    """Return a cell of a contact sheet with a few lines of text."""
    image = Image.new("RGB", (188, 188), "white")
    lines = "\n".join(textwrap.fill(line, 21) for line in text.splitlines())
    ImageDraw.Draw(image).text((4, 94), lines, "#333", ImageFont.load_default(15), anchor="lm")
    return np.asarray(image)


def titled_sheet(rows: Sequence[Mapping[str, Picture]]) -> Image.Image:
    return contact_sheet([list(row.values()) for row in rows], list(rows[0]))


def contact_sheet(rows: Sequence[Sequence[Picture]], titles: Sequence[str]) -> Image.Image:
    """Lay pictures out in a table with a title over each column."""
    side, heading = 192, 28
    sheet = Image.new("RGB", (side * len(titles), heading + side * len(rows)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for column, title in enumerate(titles):
        draw.text(((column + 0.5) * side, heading / 2), title, "#333", font, anchor="mm")
    for row, pictures in enumerate(rows):
        for column, picture in enumerate(pictures):
            cell = ImageOps.contain(Image.fromarray(picture), (side - 4, side - 4))
            left, top = (side - cell.width) // 2, (side - cell.height) // 2
            sheet.paste(cell, (column * side + left, heading + row * side + top))
    return sheet
