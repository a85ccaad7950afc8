"""Renders self-contained HTML pages, with their pictures and grids inlined."""

import base64
import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from shapehd.files import replacing
from shapehd.images import Picture
from shapehd.voxelize.surface import bounds

_LONGEST_SIDE = 360


def write_page(path: Path, template: str, **content: Any) -> None:
    templates = Environment(
        loader=PackageLoader("shapehd.evaluation.report", "web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with replacing(path) as partial:
        page = templates.get_template(template).render(content)
        partial.write_text(page, encoding="utf-8", errors="replace")


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(picture: Picture) -> str:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file, "WEBP", quality=88)
    return data_uri(file.getvalue(), "image/webp")


def packed_grid(occupancy: Shaped[np.ndarray, "x y z"], level: float) -> str:
    """Encode a grid for `viewer.js`: its shape, then deflated voxels from 0 to 15 in base 64.

    The surface lies at 7.5. The grid is cropped to the shape's bounding box and a margin.
    """
    if not (inside := occupancy > level).any():
        return ""
    cells = np.pad(occupancy[bounds(inside, margin=1)], 2) / np.float32(2 * level)
    content = zlib.compress(np.rint(15 * cells.clip(0, 1)).astype(np.uint8).tobytes())
    return " ".join([*map(str, cells.shape), base64.b64encode(content).decode()])
