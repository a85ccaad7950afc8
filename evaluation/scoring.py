"""Runs models and baselines on a benchmark, and scores their predictions."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
import torch

from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import MEAN_SHAPE, ORACLE, RETRIEVAL, TRUTH, RetrievalIndex
from shapehd.evaluation.benchmarks.benchmark import Benchmark
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.evaluation.metrics.protocol import IOU_SIZES, METRICS, PreparedGrid
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.summary import (
    Curves,
    Summary,
    at_thresholds,
    best_thresholds,
    mean_curves,
    summarise,
)
from shapehd.meshes.categories import canonical_name
from shapehd.models.model import Model
from shapehd.models.shape import Shape
from shapehd.progress import on_all_cores
from shapehd.store.dataset import Dataset
from shapehd.voxelize.components import is_one_piece

MODEL = "shapehd"
REFINED = "shapehd-refined"

_OFFICIAL_METRICS = ("iou", "iou_128", "chamfer", "emd")
_TUNING_VIEWS = 400
_VIEWS_PER_TASK = 20


class Method(NamedTuple):
    model: Model
    refine: bool = False


@dataclass(frozen=True)
class Results:
    benchmark: Benchmark
    model: Model
    samples: pd.DataFrame
    curves: Curves
    summary: Summary


def run_benchmark(
    benchmark: Benchmark, methods: Mapping[str, Method], index: RetrievalIndex, views: int
) -> Results:
    """Score `methods`, of which `MODEL` is the first, at thresholds tuned on validation views."""
    model, data = methods[MODEL].model, index.data
    if not set(benchmark.inputs) & set(model.inputs):
        raise ShapeHDError("this model is direct: it reads photos, and no depth maps")
    unrefined = {name: method for name, method in methods.items() if not method.refine}
    tuning = rendered(data, spread(data.examples("val", views), _TUNING_VIEWS))
    thresholds = best_thresholds(mean_curves(sweep(tuning, unrefined, IOU_SIZES, index)))
    for source in model.inputs:
        thresholds[REFINED, source] = thresholds[MODEL, source]
    sweeps = sweep(benchmark, methods, METRICS, index, for_report=True)
    official = _at_best_thresholds(pd.DataFrame(list(sweeps.pop("official").dropna())), True)
    samples, curves = at_thresholds(sweeps, thresholds), mean_curves(sweeps)
    held_out = [
        name for name in samples.category.unique() if canonical_name(name) in model.held_out
    ]
    summary = summarise(samples, curves, "validation", held_out, per_shape=benchmark.per_shape)
    rows = {(row["method"], row["input"]): row for row in summary}
    for row in official:
        rows[row["method"], row["input"]]["official"] = row
    for paper in benchmark.published:
        row = rows.get((MODEL, paper.input), {"categories": ()})
        if paper.category in row["categories"] and paper.is_comparable(model, data):
            labels = {"method": paper.method, "category": paper.category, "source": paper.source}
            labels["trained_on"] = paper.training_data
            row["official"].setdefault("published", []).append(labels | paper.metrics)
    return Results(benchmark, model, samples, curves, summary)


def validate(methods: Mapping[str, Method], data: Dataset, examples: pd.DataFrame) -> Summary:
    """Return IoU and Chamfer distance on validation views, each method at its best threshold."""
    return _at_best_thresholds(sweep(rendered(data, examples), methods, ["iou", "chamfer"]), False)


def _at_best_thresholds(sweeps: pd.DataFrame, official: bool) -> Summary:
    curves, tuned_on = mean_curves(sweeps), "test sweep" if official else "validation"
    return summarise(
        at_thresholds(sweeps, best_thresholds(curves)), curves, tuned_on, official=official
    )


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
    rows = partial(_rows, benchmark, methods, metrics, index, for_report)
    with _single_threaded_torch():
        scored = on_all_cores(
            benchmark.name, lambda task: pd.DataFrame(rows(task)), tasks, "shapes"
        )
    return pd.concat(scored, ignore_index=True)


def _rows(
    benchmark: Benchmark,
    methods: Mapping[str, Method],
    metrics: Collection[str],
    index: RetrievalIndex | None,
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
        mean, itself = score(index.mean_shape(category), MEAN_SHAPE), score(grid, TRUTH)
        oracle = score_training_shape(index.oracle_neighbour(grid))
    first = next(iter(methods.values())).model
    for example in views.to_dict("records"):
        sources = [example["input"]] if "input" in example else benchmark.inputs
        for source in (kind for kind in sources if kind in first.inputs):
            shapes = {
                name: benchmark.predict(model, example, source, refine)
                for name, (model, refine) in methods.items()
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
