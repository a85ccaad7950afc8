"""The `reconstruct` command. It is no flow, and starts no server."""

import re
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapehd import load_model
from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.machine import starting_up
from shapehd.models.inference.inputs import Box
from shapehd.models.shape import check_suffix
from shapehd.progress import say

_PHOTOS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif")
_DEPTH_MAPS = (".png", ".exr", ".npy", ".tif", ".tiff", ".pgm")
_MASK = re.compile(r"[-_. ](mask|silhouette)$", re.IGNORECASE)
_ROLE = re.compile(r"[-_. ](mask|silhouette|rgb|colou?r|depth)$", re.IGNORECASE)


@dataclass(frozen=True)
class _Item:
    file: Path
    name: Path
    """Its path under the folder that was given."""
    mask: Path | None


def reconstruct(arguments: Namespace) -> None:
    """Save a shape for each file, and print its path. One bad file does not stop the others."""
    if not arguments.depth and (arguments.depth_kind or arguments.focal is not None):
        raise ShapeHDError("--depth-kind and --focal go with --depth")
    suffixes = _DEPTH_MAPS if arguments.depth else _PHOTOS
    items = [item for path in arguments.files for item in _items(path, suffixes, arguments.mask)]
    targets = _targets(items, arguments.out, arguments.format)
    box = arguments.box and _box(arguments.box)

    with starting_up():
        model = load_model(arguments.model or arguments.workspace, workspace=arguments.workspace)
    complete = partial(model.complete, kind=arguments.depth_kind or "z", focal_px=arguments.focal)
    failures = 0
    for item, target in zip(items, targets, strict=True):
        try:
            shape = (complete if arguments.depth else model.reconstruct)(
                item.file, item.mask, box=box, refine=arguments.refine
            )
        except ShapeHDError as error:
            if len(items) == 1:
                raise
            say(f"skipped {item.file}: {error}")
            failures += 1
        else:
            shape.save(target)
            print(target)
    if failures:
        raise ShapeHDError(f"{failures} of {len(items)} files gave no shape")


def _items(path: Path, suffixes: tuple[str, ...], mask: Path | None) -> list[_Item]:
    """In a folder, `a_mask.png` is the mask of `a.jpg` or `a_rgb.jpg`, and no input itself."""
    folder, names, masks = path.parent, [Path(path.name)], {}
    if path.is_dir():
        folder, names = path, _under(path, suffixes)
        masks = {_subject(n): path / n for n in _under(path, _PHOTOS) if _MASK.search(n.stem)}
        if not (names := [name for name in names if not _MASK.search(name.stem)]):
            raise ShapeHDError(f"{path} holds no input ({' '.join(suffixes)})")
    if mask and mask.is_dir():
        masks, mask = {_subject(name): mask / name for name in _under(mask, _PHOTOS)}, None
        if lacking := [name for name in names if _subject(name) not in masks]:
            raise ShapeHDError(f"the folder of masks has none for {lacking[0]}")
    return [_Item(folder / name, name, mask or masks.get(_subject(name))) for name in names]


def _under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [Path(name) for name in find_files(folder, suffixes)]


def _subject(name: Path) -> str:
    return _ROLE.sub("", str(name.with_suffix(""))).lower()


def _box(text: str) -> Box:
    try:
        left, top, right, bottom = map(float, re.split(r"[,;\s]+", text.strip("[]() ")))
    except ValueError:
        raise ShapeHDError(f"--box takes LEFT,TOP,RIGHT,BOTTOM in pixels, not {text!r}") from None
    return left, top, right, bottom


def _targets(items: list[_Item], out: Path, kind: str | None) -> list[Path]:
    if out.is_dir() or not out.suffix:
        suffix = check_suffix(Path(f"NAME.{(kind or 'glb').lstrip('.')}"))
        targets = [out / item.name.with_suffix(suffix) for item in items]
    else:
        if check_suffix(out) != f".{(kind or out.suffix).lstrip('.').lower()}":
            raise ShapeHDError(f"--format {kind} does not suit --out {out}")
        targets = [out] * len(items)
    if len(set(targets)) < len(items):
        raise ShapeHDError("several files need a folder for --out, and names that differ")
    inputs = {path.resolve() for item in items for path in (item.file, item.mask) if path}
    for target in targets:
        if target.resolve() in inputs:
            raise ShapeHDError(f"--out would overwrite the input {target}")
    return targets
