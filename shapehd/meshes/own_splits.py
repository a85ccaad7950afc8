"""Reading a source's official split, from its folder names or a table such as `all.csv`."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.meshes.sources import Source
from shapehd.progress import say

MAX_TABLE_BYTES = 1 << 28

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= {"val": "val", "valid": "val", "validation": "val"}
_ID_COLUMNS = ("modelid", "shapeid")


def own_splits(
    root: Path, sources: Sequence[Source], config: SourceConfig
) -> dict[str, str] | None:
    """Return the official split of each shape that has one, or None if the split is random."""
    if config.split == "random":
        return None
    table = config.split if isinstance(config.split, Path) else None
    if not table and any(source.model for source in sources):
        table = (root.parent if root.is_file() else root) / "all.csv"
    if table:
        listed = _read_table(table)
        found = (listed.get(s.model) or listed.get(s.shape_id.lower()) for s in sources)
    else:
        found = (_from_folders(source.shape_id) for source in sources)
    splits = {source.shape_id: split for source, split in zip(sources, found, strict=True) if split}
    where = f"listed in {table}" if table else "in a folder named train, val or test"
    if not splits:
        raise ShapeHDError(f"none of the meshes is {where}")
    if unlisted := len(sources) - len(splits):
        say(f"{unlisted} meshes are not {where}, and stay out of the test split")
    return splits


def _from_folders(shape_id: str) -> str | None:
    names = reversed(shape_id.lower().split("/")[:-1])
    return next((_SPLITS[name] for name in names if name in _SPLITS), None)


def _read_table(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise ShapeHDError(f"there is no {path}: a split is random, source, or a CSV file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ShapeHDError(f"{path} is past the limit of {MAX_TABLE_BYTES:,} bytes")
    lines = str(charset_normalizer.from_path(path).best()).splitlines()
    top, delimiter, id_column, split_column = _find_header(path, lines)
    splits: dict[str, str] = {}
    for number, row in enumerate(csv.reader(lines[top:], delimiter=delimiter), top + 1):
        cells = dict(enumerate(cell.strip().lower() for cell in row))
        name, split = cells.get(id_column, ""), cells.get(split_column, "")
        if not name or split == "split":
            continue
        if split not in _SPLITS:
            raise ShapeHDError(f"{path}, line {number}: {split!r} is not train, val or test")
        if splits.setdefault(name, _SPLITS[split]) != _SPLITS[split]:
            raise ShapeHDError(f"{path}, line {number}: {name} is in {splits[name]} already")
    return splits


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, int, int]:
    """Return the header's line and delimiter, and the columns of the ids and of the splits."""
    for top, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            names = [re.sub("[^a-z]", "", name.lower()) for name in line.split(delimiter)]
            ids = [names.index(name) for name in _ID_COLUMNS if name in names]
            if ids and "split" in names:
                return top, delimiter, ids[0], names.index("split")
    raise ShapeHDError(f"{path} has no header with the columns `split` and `modelId` or `shape_id`")
