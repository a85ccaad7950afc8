"""What a model is tested on: views of the dataset, or another benchmark's photos."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from shapehd.evaluation.benchmarks.published import Published, on_shapenet
from shapehd.images import Picture
from shapehd.models.inference.inputs import Box, Input, read_box, read_mask, read_photo, whitened
from shapehd.models.model import INPUTS, InputKind, Model
from shapehd.models.shape import Shape
from shapehd.store.dataset import Dataset

Example = dict[str, Any]
"""A row of a benchmark's `examples`."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    inputs: tuple[InputKind, ...]
    examples: pd.DataFrame
    """Has the columns `shape_id`, `view` and `category`."""
    truth: Callable[[str], Shaped[np.ndarray, "128 128 128"]]
    """Takes a shape's id, and returns its grid, turned as the world frame is."""
    predict: Callable[[Model, Example, InputKind, bool], Shape]
    """Its last argument says whether to refine."""
    published: Published = field(default_factory=list)


def rendered(data: Dataset, examples: pd.DataFrame) -> Benchmark:
    """Return the benchmark of some views of one split."""

    def predict(model: Model, example: Example, source: InputKind, refine: bool) -> Shape:
        return model.predict(data.view(example["shape_id"], example["view"]), source, refine=refine)

    split = examples.split.iloc[0]
    title = "rendered test shapes" if split == "test" else "rendered validation shapes"
    published = on_shapenet(examples, data.held_out)
    return Benchmark(split, title, INPUTS, examples, data.occupancy, predict, published)


def framed(
    photo: Input, box: Box | None, mask: Input | None
) -> tuple[Picture, Bool[np.ndarray, "h w"] | None]:
    """Read a photo, and the region of its object. A mask turns all else white."""
    rgb, _ = read_photo(photo)
    if mask is None:
        return rgb, None if box is None else read_box(box, rgb)
    region = read_mask(mask, rgb)
    return whitened(rgb, region), region
