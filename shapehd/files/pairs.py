"""Reading a pairs file: a CSV of photos or depth maps, each with its true shape."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.files.csv_rows import read_rows
from shapehd.meshes.categories import canonical_name
from shapehd.meshes.layouts import SPLIT_NAMES

_FILES = ("image", "depth", "shape", "mask")
_KNOWN_COLUMNS = {*_FILES, "category", "box", "focalpx", "split"}


@dataclass(frozen=True)
class Pair:
    """A pair is one row. Its paths are relative to the file's folder, and may be empty."""

    line: int
    image: str
    depth: str
    shape: str
    mask: str
    category: str
    split: str | None
    box: tuple[float, float, float, float] | None
    focal_px: float | None
    groups: dict[str, str]
    """These are the cells of any other columns."""


def read_pairs(table: Path) -> list[Pair]:
    if not table.is_file():
        raise ShapeHDError(f"there is no pairs file {table}")
    pairs = []
    for line, cells in read_rows(table, ["image", "depth"], ["shape"], ["category"]):
        try:
            pairs.append(_read_row(table.parent, line, cells))
        except ShapeHDError as error:
            raise ShapeHDError(f"{table}, line {line}: {error}") from error
    if not pairs:
        raise ShapeHDError(f"{table} has no rows")
    return pairs


def parse_box(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, re.split(r"[,;\s]+", text.strip("[]() ")))
    except ValueError:
        raise ShapeHDError(f"a box is LEFT,TOP,RIGHT,BOTTOM in pixels, not {text!r}") from None
    return left, top, right, bottom


def _read_row(folder: Path, line: int, cells: dict[str, str]) -> Pair:
    image, depth, shape, mask = (_existing(folder, cells.get(key, "")) for key in _FILES)
    if not ((image or depth) and shape and cells["category"]):
        raise ShapeHDError("a row needs an image or a depth map, a shape and a category")
    if (split := SPLIT_NAMES.get(cells.get("split", "").lower())) is None and cells.get("split"):
        raise ShapeHDError(f"{cells['split']!r} is not train, val or test")
    focal_px = _focal_px(cells["focalpx"]) if cells.get("focalpx") else None
    box = parse_box(cells["box"]) if cells.get("box") else None
    groups = {key: cell.lower() for key, cell in cells.items() if key not in _KNOWN_COLUMNS}
    category = canonical_name(cells["category"])
    return Pair(line, image, depth, shape, mask, category, split, box, focal_px, groups)


def _focal_px(cell: str) -> float:
    """Read a number with a decimal point or comma. Any earlier separators group its digits."""
    digits = re.sub(r"\s|[.,](?=\d{3}[.,])", "", unicodedata.normalize("NFKC", cell))
    with suppress(ValueError):
        # No lens is shorter than this, so 1,050 is not taken for 1.05.
        if 10 <= (focal_px := float(digits.replace(",", "."))) < math.inf:
            return focal_px
    raise ShapeHDError(f"focal_px is a number of pixels such as 1050.5, not {cell!r}")


def _existing(folder: Path, cell: str) -> str:
    """Return a cell's path as the disk spells it. macOS stores accents apart from their letters."""
    if not (name := cell.replace("\\", "/")):
        return ""
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if (folder / spelling).is_file():
            return Path(spelling).as_posix()
    raise ShapeHDError(f"there is no file {folder / name}")
