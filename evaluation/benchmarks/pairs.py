"""Test on photos or depth maps with their true shapes, listed in a CSV file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import GROUP_PREFIX, Benchmark, Example, framed
from shapehd.evaluation.shape_files import read_shape
from shapehd.files.pairs import Pair, read_pairs
from shapehd.meshes.categories import chosen_names
from shapehd.models.inference.inputs import read_mask, read_photo
from shapehd.models.model import INPUTS, InputKind, Model
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.shape import Shape
from shapehd.progress import say


def pairs(table: Path, categories: Sequence[str], framing: str) -> Benchmark:
    inputs, records = dict[str, Pair](), list[dict[str, Any]]()
    for pair in read_pairs(table):
        record = {"shape_id": pair.shape, "category": pair.category, "split": pair.split or "test"}
        record |= {GROUP_PREFIX + name: cell for name, cell in pair.groups.items()}
        for source in INPUTS:
            if name := getattr(pair, source):
                inputs[view := f"{name} (line {pair.line})"] = pair
                records.append(record | {"input": source, "view": view})
    examples = _test_rows(pd.DataFrame(records), table)
    wanted = chosen_names(categories or ["all"], examples.category.unique(), str(table))
    examples = examples[examples.category.isin(wanted)]

    def predict(model: Model, example: Example, source: InputKind, refine: bool) -> Shape:
        pair = inputs[example["view"]]
        file, box, focal_px = table.parent / getattr(pair, source), pair.box, pair.focal_px
        mask = table.parent / pair.mask if pair.mask else None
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


def _test_rows(examples: pd.DataFrame, table: Path) -> pd.DataFrame:
    """Return the test split's rows, or else the validation split's."""
    for split in ("test", "val"):
        if (chosen := examples.split == split).any():
            if not chosen.all():
                say(f"Scoring the {chosen.sum()} {split} rows of {len(examples)} in {table}")
            return examples[chosen]
    raise ShapeHDError(f"every row of {table} is in the train split, so none can be scored")
