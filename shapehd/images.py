"""Image files as users have them, and sheets of pictures."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont, ImageOps

from shapehd.errors import ShapeHDError

Picture = UInt8[np.ndarray, "h w 3"]


def open_image(path: str | Path) -> Image.Image:
    """Decode an image file, turned as its EXIF data says."""
    # Pillow's own limit is below what a phone takes. It refuses from twice this number.
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 1 << 27)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)  # This decodes it too.
            return image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ShapeHDError(f"cannot read the image {path}: {reason}") from error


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
