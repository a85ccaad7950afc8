"""Running models and baselines on a benchmark, and scoring each prediction at every threshold."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from shapehd.evaluation.baselines import MEAN_SHAPE, ORACLE, RETRIEVAL, TRUTH, RetrievalIndex
from shapehd.evaluation.benchmarks.benchmark import Benchmark
from shapehd.evaluation.metrics.protocol import PreparedGrid
from shapehd.models.model import Model
from shapehd.models.shape import Shape
from shapehd.progress import on_all_cores
from shapehd.voxelize.components import is_one_piece

_OFFICIAL_METRICS = ("iou", "iou_128", "chamfer", "emd")
_VIEWS_PER_TASK = 20


class Method(NamedTuple):
    model: Model
    refine: bool = False
    cache: Path | None = None
    """The file that keeps the model's scores on validation views."""


def sweep(
    benchmark: Benchmark,
    methods: Mapping[str, Method],
    metrics: Collection[str],
    index: RetrievalIndex | None = None,
    for_report: bool = False,
) -> pd.DataFrame:
    """Return a row for each example, input and method, with each IoU at every threshold.

    With an `index`, the baselines are scored too, and retrieval uses the first method's sketch.
    `for_report`, a model's row also has the `SAVED_METRICS`, and in its `official` column a second
    row, by the official arithmetic.
    """
    tasks = [
        views[start : start + _VIEWS_PER_TASK]
        for _, views in benchmark.examples.groupby(["category", "shape_id"])
        for start in range(0, len(views), _VIEWS_PER_TASK)
    ]
    # A category's mean shape is prepared once, before the workers are forked.
    means = {
        name: PreparedGrid(index.mean_shape(name), metrics, MEAN_SHAPE, name)
        for name in benchmark.examples.category.unique()
        if index
    }
    rows = partial(_rows, benchmark, methods, metrics, index, means, for_report)
    fork = all(method.model.device.type == "cpu" for method in methods.values())
    with _single_threaded_torch():
        scored = on_all_cores(
            benchmark.name, lambda task: pd.DataFrame(rows(task)), tasks, "shapes", fork
        )
    return pd.concat(scored, ignore_index=True)


def _rows(
    benchmark: Benchmark,
    methods: Mapping[str, Method],
    metrics: Collection[str],
    index: RetrievalIndex | None,
    means: Mapping[str, PreparedGrid],
    for_report: bool,
    views: pd.DataFrame,
) -> Iterator[dict[str, Any]]:
    shape_id, category = views.shape_id.iloc[0], views.category.iloc[0]
    grid = benchmark.truth(shape_id)

    def prepare(occupancy: Any, official: bool, *seed: object) -> PreparedGrid:
        wanted = _OFFICIAL_METRICS if official else metrics
        return PreparedGrid(occupancy, wanted, shape_id, *seed, official=official)

    truth = {official: prepare(grid, official) for official in {False, for_report}}

    def score(occupancy: Any, *seed: object, official: bool = False) -> dict[str, Any]:
        return prepare(occupancy, official, *seed).against(truth[official])

    def score_saved(shape: Shape, *seed: object) -> dict[str, Any]:
        solid = shape.occupancy > shape.surface_level
        scores = PreparedGrid(solid, ("iou", "chamfer"), shape_id, *seed).against(truth[False])
        return {
            "saved_iou": float(scores["iou"][0]),
            "saved_chamfer": scores["chamfer"],
            "one_piece": float(is_one_piece(solid)),
            "confidence": shape.confidence,
        }

    @cache
    def score_training_shape(other: str) -> dict[str, Any]:
        assert index
        return score(index.data.occupancy(other), other)

    if index:
        mean, itself = means[category].against(truth[False]), score(grid, TRUTH)
        oracle = score_training_shape(index.oracle_neighbour(grid))
    first = next(iter(methods.values())).model
    for example in views.to_dict("records"):
        sources = [example["input"]] if "input" in example else benchmark.inputs
        for source in (kind for kind in sources if kind in first.inputs):
            shapes = {
                name: benchmark.predict(model, example, source, refine)
                for name, (model, refine, _) in methods.items()
                if source in model.inputs
            }
            for name, shape in shapes.items():
                row = {"method": name, "input": source, **example}
                scores = partial(score, shape.occupancy, source, example["view"])
                if for_report:
                    row |= {"official": row | scores(official=True)}
                    row |= score_saved(shape, source, example["view"])
                yield row | scores()
            if index:
                nearest = score_training_shape(index.retrieve(next(iter(shapes.values()))))
                baselines = {MEAN_SHAPE: mean, RETRIEVAL: nearest, ORACLE: oracle, TRUTH: itself}
                for name, baseline in baselines.items():
                    yield {"method": name, "input": source, **example, **baseline}


@contextmanager
def _single_threaded_torch() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
