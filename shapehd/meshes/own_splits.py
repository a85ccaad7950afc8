"""Reading a source's official split, from its folder names or a table such as `all.csv`."""

from collections.abc import Sequence
from pathlib import Path

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.files.csv_rows import read_rows
from shapehd.files.text import folded
from shapehd.meshes.layouts import SPLIT_NAMES, Source
from shapehd.progress import say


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
        found = (listed.get(folded(s.model)) or listed.get(folded(s.shape_id)) for s in sources)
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
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), None)


def _read_table(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise ShapeHDError(f"there is no {path}: a split is random, source, or a CSV file")
    splits: dict[str, str] = {}
    for number, cells in read_rows(path, ["split"], ["modelId", "shape_id"]):
        name = folded(cells.get("modelid", cells.get("shapeid", ""))).replace("\\", "/")
        split = cells["split"].lower()
        if not name:
            continue
        if split not in SPLIT_NAMES:
            raise ShapeHDError(f"{path}, line {number}: {split!r} is not train, val or test")
        if splits.setdefault(name, SPLIT_NAMES[split]) != SPLIT_NAMES[split]:
            raise ShapeHDError(f"{path}, line {number}: {name} is in {splits[name]} already")
    return splits
