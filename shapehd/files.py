"""Finding, stamping and safely writing files."""

import json
import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError

Stamp = tuple[int, int] | None


def find_files(root: Path, suffixes: Collection[str]) -> list[str]:
    """Return the sorted paths, relative to `root`, of the files with one of `suffixes`.

    Letter case is ignored, and so are hidden files and folders. Links are followed.
    """
    if not root.is_dir():
        raise ShapeHDError(f"{root} is not a folder")
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name
            for name in folders
            # A link to a folder above would never end.
            if not name.startswith(".")
            and not here.resolve().is_relative_to((here / name).resolve())
        ]
        found += [
            (here / name).relative_to(root).as_posix()
            for name in names
            if not name.startswith(".") and Path(name).suffix.lower() in suffixes
        ]
    return sorted(found)


def stamp(path: Path) -> Stamp:
    """Return a file's size and time of change, or None where there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write, and rename it to `path` once that has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_manifest(path: Path, format_version: int) -> dict[str, Any]:
    """Read a JSON file that this release can understand."""
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise ShapeHDError(f"{path} is damaged: {error}") from error
    check_format(path, manifest.get("format_version"), format_version)
    return manifest


def check_format(path: Path, found: object, expected: int) -> None:
    if str(found) != str(expected):
        raise ShapeHDError(
            f"{path} has format version {found}, and this shapehd reads version {expected}"
        )
