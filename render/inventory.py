"""Listing the HDR maps and photos that a config names, without importing Mitsuba."""

from pathlib import Path

from shapehd.config import RenderConfig
from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.meshes.digests import Digests
from shapehd.meshes.tree import Tree
from shapehd.seeds import fingerprint

_HDR_SUFFIXES = (".exr", ".hdr")
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


class BackgroundError(ShapeHDError):
    """An HDR map or photo cannot be read, so the build stops instead of skipping the mesh."""


def background_files(config: RenderConfig) -> tuple[list[Path], list[Path]]:
    """Return the HDR maps and the photos. An empty list means that the built-in ones are used."""
    return _list(config.hdri, _HDR_SUFFIXES), _list(config.photos, _PHOTO_SUFFIXES)


def backgrounds_id(config: RenderConfig, digests: Digests) -> str:
    """Return an id that changes when a file is added, removed or edited, but not when moved."""
    tree = Tree(Path("/"))
    entries = ((tree.find(str(path)[1:]) for path in paths) for paths in background_files(config))
    return fingerprint([[entry and digests.of(tree, entry) for entry in kind] for kind in entries])


def _list(folder: Path | None, suffixes: tuple[str, ...]) -> list[Path]:
    if folder is None:
        return []
    if not (names := find_files(folder, suffixes)):
        raise ShapeHDError(f"{folder} holds no {', '.join(suffixes)} file")
    return [folder / name for name in names]
