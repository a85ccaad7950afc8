"""Listing the photos or depth maps in a folder, each with its mask."""

import re
from dataclasses import dataclass
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.files import find_files

PHOTOS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif")
DEPTH_MAPS = (".png", ".exr", ".npy", ".tif", ".tiff", ".pgm")

_MASK = re.compile(r"[-_. ](mask|silhouette)$", re.IGNORECASE)
_ROLE = re.compile(r"[-_. ](mask|silhouette|rgb|colou?r|depth)$", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: Path
    """Its path under the folder that was given."""
    mask: Path | None


def list_inputs(path: Path, suffixes: tuple[str, ...], mask: Path | None) -> list[InputFile]:
    """In a folder, `a_mask.png` is the mask of `a.jpg` or `a_rgb.jpg`, and no input itself."""
    folder, names, masks = path.parent, [Path(path.name)], {}
    if path.is_dir():
        folder, names = path, _under(path, suffixes)
        masks = {_subject(n): path / n for n in _under(path, PHOTOS) if _MASK.search(n.stem)}
        if not (names := [name for name in names if not _MASK.search(name.stem)]):
            raise ShapeHDError(f"{path} holds no input ({' '.join(suffixes)})")
    if mask and mask.is_dir():
        masks, mask = {_subject(name): mask / name for name in _under(mask, PHOTOS)}, None
        if lacking := [name for name in names if _subject(name) not in masks]:
            raise ShapeHDError(f"the folder of masks has none for {lacking[0]}")
    return [InputFile(folder / name, name, mask or masks.get(_subject(name))) for name in names]


def _under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [Path(name) for name in find_files(folder, suffixes)]


def _subject(name: Path) -> str:
    return _ROLE.sub("", str(name.with_suffix(""))).lower()


def parse_box(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, re.split(r"[,;\s]+", text.strip("[]() ")))
    except ValueError:
        raise ShapeHDError(f"a box is LEFT,TOP,RIGHT,BOTTOM in pixels, not {text!r}") from None
    return left, top, right, bottom
