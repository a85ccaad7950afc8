"""Test on photos or depth maps with their true shapes, listed in a CSV file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import GROUP_PREFIX, Benchmark, Example, framed
from shapehd.evaluation.shape_files import read_shape
from shapehd.files.csv_rows import read_rows
from shapehd.meshes.categories import canonical_name, chosen_names
from shapehd.meshes.own_splits import SPLIT_NAMES
from shapehd.models.inference.file_pairs import parse_box
from shapehd.models.inference.inputs import Box, read_mask, read_photo
from shapehd.models.model import INPUTS, InputKind, Model
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.shape import Shape
from shapehd.progress import say

_KNOWN_COLUMNS = {*INPUTS, "shape", "category", "mask", "box", "focalpx", "split"}


class _Pair(NamedTuple):
    file: Path
    mask: Path | None
    box: Box | None
    focal_px: float | None


def pairs(table: Path, categories: Sequence[str], framing: str) -> Benchmark:
    if not table.is_file():
        raise ShapeHDError(f"there is no pairs file {table}")
    inputs, records = dict[str, _Pair](), list[dict[str, Any]]()
    for line, cells in read_rows(table, INPUTS, ["shape"], ["category"]):
        try:
            for record, pair in _read_row(table.parent, line, cells):
                inputs[record["view"]] = pair
                records.append(record)
        except ShapeHDError as error:
            raise ShapeHDError(f"{table}, line {line}: {error}") from error
    if not records:
        raise ShapeHDError(f"{table} has no rows")
    examples = _test_rows(pd.DataFrame(records), table)
    wanted = chosen_names(categories or ["all"], examples.category.unique(), str(table))
    examples = examples[examples.category.isin(wanted)]

    def predict(model: Model, example: Example, source: InputKind, refine: bool) -> Shape:
        file, mask, box, focal_px = inputs[example["view"]]
        try:
            if source == "depth":
                shape = model.complete(file, mask, box=box, focal_px=focal_px, refine=refine)
                return model.in_world(shape, None)
            if framing == "box" and mask and not box:
                box = PixelBox.around(read_mask(mask, read_photo(file)[0]))
            seen = framed(
                file, None if framing == "none" else box, mask if framing == "mask" else None
            )
            return model.predict_photo(*seen, None, refine=refine)
        except ShapeHDError as error:
            raise ShapeHDError(f"{table}, {example['view']}: {error}") from error

    def truth(name: str) -> np.ndarray:
        if not ((grid := read_shape(table.parent / name, up="y", front="-z")) > 0.5).any():
            raise ShapeHDError(f"the true shape {table.parent / name} is empty")
        return grid

    title = f"shapes in {table.name}, with photos framed by: {framing}"
    kinds = tuple(kind for kind in INPUTS if kind in set(examples.input))
    return Benchmark("pairs", title, examples, truth, predict, inputs=kinds, per_shape=True)


def _read_row(folder: Path, line: int, cells: dict[str, str]) -> list[tuple[dict[str, Any], _Pair]]:
    """Return an example for the row's image, and another for its depth map."""
    names = {key: cells.get(key, "").replace("\\", "/") for key in (*INPUTS, "shape", "mask")}
    for name in filter(None, names.values()):
        if not (folder / name).is_file():
            raise ShapeHDError(f"there is no file {folder / name}")
    sources = [source for source in INPUTS if names[source]]
    if not (sources and names["shape"] and cells["category"]):
        raise ShapeHDError("a row needs an image or a depth map, a shape and a category")
    if (split := SPLIT_NAMES.get(cells.get("split", "").lower() or "test")) is None:
        raise ShapeHDError(f"{cells['split']!r} is not train, val or test")
    try:
        focal_px = float(cells["focalpx"].replace(",", ".")) if cells.get("focalpx") else None
    except ValueError:
        raise ShapeHDError(f"focal_px is a number, not {cells['focalpx']!r}") from None
    mask = folder / names["mask"] if names["mask"] else None
    box = parse_box(cells["box"]) if cells.get("box") else None
    record = {
        "shape_id": Path(names["shape"]).as_posix(),
        "category": canonical_name(cells["category"]),
        "split": split,
        **{GROUP_PREFIX + k: cell.lower() for k, cell in cells.items() if k not in _KNOWN_COLUMNS},
    }
    return [
        (
            record | {"input": source, "view": f"{names[source]} (line {line})"},
            _Pair(folder / names[source], mask, box, focal_px),
        )
        for source in sources
    ]


def _test_rows(examples: pd.DataFrame, table: Path) -> pd.DataFrame:
    """Return the test split's rows, or else the validation split's."""
    for split in ("test", "val"):
        if (chosen := examples.split == split).any():
            if not chosen.all():
                say(f"Scoring the {chosen.sum()} {split} rows of {len(examples)} in {table}")
            return examples[chosen]
    raise ShapeHDError(f"every row of {table} is in the train split, so none can be scored")
