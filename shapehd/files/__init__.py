"""Finding files, and writing them safely."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from shapehd.errors import DamagedFileError, ShapeHDError


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Return the sorted paths, relative to `root`, of the files with one of `suffixes`.

    Letter case is ignored, and so are hidden files and folders. Links are followed.
    """
    if not root.is_dir():
        raise ShapeHDError(f"{root} is not a folder")

    def walk(folder: str, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        for entry in list(os.scandir(folder)):
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            if not entry.is_dir():
                if entry.name.lower().endswith(suffixes):
                    yield prefix + entry.name
            elif not entry.is_symlink():
                yield from walk(entry.path, f"{prefix}{entry.name}/", above)
            else:
                # A link to a folder on the way here would never end.
                target, way = Path(entry).resolve(), (*above, Path(folder).resolve())
                if not any(place.is_relative_to(target) for place in way):
                    yield from walk(entry.path, f"{prefix}{entry.name}/", way)

    return sorted(walk(str(root), "", ()))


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


def remove_partial_files(folder: Path) -> None:
    """Delete what `replacing` left under `folder` when its process was killed."""
    for path in folder.rglob("." + "[0-9a-f]" * 32 + ".*"):
        path.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def append_json_line(path: Path, content: object) -> None:
    """It starts a line of its own, since a crash may have cut the last one short."""
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{json.dumps(content, default=str)}\n")


def json_lines(text: bytes) -> Iterator[Any]:
    """Yield all that `append_json_line` wrote whole."""
    for line in text.splitlines():
        with suppress(ValueError):
            yield json.loads(line)


def read_manifest(path: Path, format_version: int) -> dict[str, Any]:
    """Read a JSON file that this release can understand."""
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        found = manifest["format_version"]
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error
    check_format(path, found, format_version)
    return manifest


def check_format(path: Path, found: object, newest: int) -> None:
    if str(found) not in map(str, range(1, newest + 1)):
        raise ShapeHDError(
            f"{path} has format version {found}, and this shapehd reads up to version {newest}"
        )
