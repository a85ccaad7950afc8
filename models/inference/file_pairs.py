"""Listing the photos or depth maps among some files and folders, each with its mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.files.text import folded
from shapehd.models.inference.inputs import is_photograph

PHOTOS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif",
    ".tiff", ".bmp", ".gif", ".jp2", ".ppm", ".pgm", ".tga", ".psd", ".qoi",
)  # fmt: skip
DEPTH_MAPS = (".png", ".exr", ".npy", ".npz", ".tif", ".tiff", ".pgm", ".pfm")
_OTHER_IMAGES = (
    ".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2", ".jxl", ".hdr", ".svg",
    ".exr", ".pfm",
)  # fmt: skip
_NO_IMAGES = (".json", ".txt", ".csv", ".xmp", ".aae", ".db", ".ini", ".binvox")
"""A shell's `*` brings these along with the images."""

_ROLES = {"mask": "mask", "silhouette": "mask", "rgb": "photo", "color": "photo", "colour": "photo"}
_ROLES |= {"depth": "depth", "z_depth": "depth", "disparity": "depth"}
_ROLES |= {"normal": "normal", "normals": "normal"}
_ROLE = re.compile(rf"(.+?)[-_. ]({'|'.join(_ROLES)})")


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: Path
    """This is its path under the folder that was given."""
    mask: Path | None


@dataclass(frozen=True)
class Listing:
    inputs: list[InputFile]
    unread: dict[Path, str]
    """Each image that is in no format of the kind that is asked for has a reason."""
    companions: list[Path]
    """These are the inputs' masks, normal maps and copies in other formats."""


def list_inputs(paths: Sequence[Path], depth: bool, mask: Path | None) -> Listing:
    """List photos or depth maps. `a_mask.png` is the mask of `a.jpg` or `a_rgb.jpg`.

    A file with such a name is an input itself if it is a photograph, like `ski_mask.jpg`, or if
    it is the mask of nothing.
    """
    suffixes, wanted = (DEPTH_MAPS, "depth") if depth else (PHOTOS, "photo")
    names, subjects = dict[Path, Path](), dict[str, dict[Path, str | None]]()
    for path in paths:
        under = find_files(path, suffixes + PHOTOS + _OTHER_IMAGES) if path.is_dir() else None
        if len(paths) > 1 and path.suffix.lower() in _NO_IMAGES and under is None:
            continue
        names |= {path: Path(path.name)} if under is None else {path / n: Path(n) for n in under}
    for path in names:
        subject, role = _split(path)
        if role == "mask" and is_photograph(path):
            subject, role = f"{subject} mask", None
        subjects.setdefault(subject, {})[path] = role

    listing, named = Listing([], {}, []), set(paths)
    for roles in subjects.values():
        # A file that was named is tried whatever its suffix, unless it has a sibling that suits.
        usable = [path for path in roles if path.suffix.lower() in suffixes]
        usable = usable or [path for path in roles if path in named]
        chosen = [path for path in usable if roles[path] in (wanted, None)]
        if depth and "depth" in map(roles.get, chosen):
            chosen = [path for path in chosen if roles[path]]
        if not chosen and len(roles) == 1:
            chosen = usable
        own_mask = next(
            (p for p, role in roles.items() if role == "mask" and p not in chosen), None
        )
        listing.inputs.extend(InputFile(path, names[path], mask or own_mask) for path in chosen)
        for path in (path for path in roles if path not in chosen):
            if chosen or (roles[path] == "mask" and len(roles) > 1):
                listing.companions.append(path)
            elif path in usable:
                listing.unread[path] = f"its name marks it as {roles[path]}, and not as {wanted}"
            else:
                listing.unread[path] = f"{path.suffix} files are not read as {wanted}"
    if not listing.inputs:
        fault = "".join(f"; {path}: {why}" for path, why in list(listing.unread.items())[:1])
        raise ShapeHDError(f"{paths[0]} holds no input ({' '.join(suffixes)}){fault}")
    if mask and mask.is_dir():
        listing.inputs[:] = _with_masks_from(mask, listing.inputs)
    return listing


def _with_masks_from(folder: Path, inputs: list[InputFile]) -> list[InputFile]:
    masks = {_split(Path(name))[0]: folder / name for name in find_files(folder, PHOTOS)}
    if lacking := [file.name for file in inputs if _split(file.name)[0] not in masks]:
        raise ShapeHDError(f"the folder of masks has none for {lacking[0]}")
    return [InputFile(file.path, file.name, masks[_split(file.name)[0]]) for file in inputs]


def _split(path: Path) -> tuple[str, str | None]:
    """Return what a file shows, and the role that its name gives it."""
    stem = folded(path.stem)
    subject, role = match.groups() if (match := _ROLE.fullmatch(stem)) else (stem, "")
    return f"{folded(path.parent.as_posix())}/{subject}", _ROLES.get(role)
