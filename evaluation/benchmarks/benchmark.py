"""The interface of a test set, and the helper that photo benchmarks share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from shapehd.evaluation.benchmarks.published import Published
from shapehd.images import Picture
from shapehd.models.inference.inputs import Box, Input, read_box, read_mask, read_photo, whitened
from shapehd.models.model import InputKind, Model
from shapehd.models.shape import Shape

Example = dict[str, Any]
"""An example is one row of a benchmark's `examples`."""
GROUP_PREFIX = "by_"
"""A column of `examples` whose name starts so groups the results."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    """The report says "tested on 40 views of 5 <title>"."""
    examples: pd.DataFrame
    """The table has a row for each input, with the columns `shape_id`, `view` and `category`.

    Without a column `input`, each row is tried as each kind in `inputs`.
    """
    truth: Callable[[str], Shaped[np.ndarray, "x y z"]]
    """This takes a `shape_id`, and returns the ground-truth grid in the world frame's axes."""
    predict: Callable[[Model, Example, InputKind, bool], Shape]
    """This runs a model on an example. Its last argument says whether to refine."""
    published: Sequence[Published] = ()
    inputs: tuple[InputKind, ...] = ("image",)
    per_shape: bool = False
    """If true, means are taken over each shape's views first, so that shapes count equally."""


def framed(
    photo: Input, box: Box | None, mask: Input | None
) -> tuple[Picture, Bool[np.ndarray, "h w"] | None]:
    """Return a photo and its object's region. With a mask, the background is made white."""
    rgb, _ = read_photo(photo)
    if mask is None:
        return rgb, None if box is None else read_box(box, rgb)
    region = read_mask(mask, rgb)
    return whitened(rgb, region), region
