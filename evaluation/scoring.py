"""Scoring models and their baselines on a benchmark."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
import torch

from shapehd.evaluation.baselines import MEAN_SHAPE, ORACLE, RETRIEVAL, TRUTH, Library
from shapehd.evaluation.benchmarks.benchmark import Benchmark, rendered
from shapehd.evaluation.metrics.protocol import IOU_SIZES, METRICS, Measured
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.summary import Curves, Summary, best_thresholds, cut, mean_curves, summarise
from shapehd.meshes.categories import plain_name
from shapehd.models.model import Model
from shapehd.progress import on_all_cores
from shapehd.store.dataset import Dataset

MODEL = "shapehd"
REFINED = "shapehd-refined"

_TUNING_VIEWS = 400
_VIEWS_A_TASK = 20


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
    benchmark: Benchmark, methods: Mapping[str, Method], library: Library, views: int
) -> Results:
    """Score the methods, of which `MODEL` is the first, at thresholds from validation views."""
    plain = {name: method for name, method in methods.items() if not method.refine}
    tuning = rendered(library.data, spread(library.data.examples("val", views), _TUNING_VIEWS))
    thresholds = best_thresholds(mean_curves(sweep(tuning, plain, IOU_SIZES, library)))
    for source in (model := methods[MODEL].model).inputs:
        thresholds[REFINED, source] = thresholds[MODEL, source]
    curves = mean_curves(sweeps := sweep(benchmark, methods, METRICS, library))
    samples = cut(sweeps, thresholds)
    held_out = [name for name in samples.category.unique() if plain_name(name) in model.held_out]
    return Results(
        benchmark, model, samples, curves, summarise(samples, curves, "validation", held_out)
    )


def validate(methods: Mapping[str, Method], data: Dataset, examples: pd.DataFrame) -> Summary:
    """Return IoU and Chamfer distance on validation views, each method at its best threshold."""
    curves = mean_curves(sweeps := sweep(rendered(data, examples), methods, ["iou", "chamfer"]))
    return summarise(cut(sweeps, best_thresholds(curves)), curves, "validation")


def sweep(
    benchmark: Benchmark,
    methods: Mapping[str, Method],
    metrics: Collection[str],
    library: Library | None = None,
) -> pd.DataFrame:
    """Return a row for each example, input and method, with each IoU at every threshold.

    With a `library`, the baselines are scored too. Retrieval sees what the first method saw.
    """
    tasks = [
        views[start : start + _VIEWS_A_TASK]
        for _, views in benchmark.examples.groupby(["category", "shape_id"])
        for start in range(0, len(views), _VIEWS_A_TASK)
    ]
    rows = partial(_rows, benchmark, methods, metrics, library)
    with _one_thread_each():
        scored = on_all_cores(
            benchmark.name, lambda task: pd.DataFrame(rows(task)), tasks, "shapes"
        )
    return pd.concat(scored, ignore_index=True)


def _rows(
    benchmark: Benchmark,
    methods: Mapping[str, Method],
    metrics: Collection[str],
    library: Library | None,
    views: pd.DataFrame,
) -> Iterator[dict[str, Any]]:
    shape_id, category = views.shape_id.iloc[0], views.category.iloc[0]
    truth = Measured(grid := benchmark.truth(shape_id), metrics, shape_id)

    def score(occupancy: Any, *seed: object) -> dict[str, Any]:
        return Measured(occupancy, metrics, shape_id, *seed).against(truth)

    @cache
    def score_training_shape(other: str) -> dict[str, Any]:
        assert library
        return score(library.data.occupancy(other), other)

    if library:
        mean, itself = score(library.mean_shape(category), MEAN_SHAPE), score(grid, TRUTH)
        oracle = score_training_shape(library.best_neighbour(grid))
    first = next(iter(methods.values())).model
    for example in views.to_dict("records"):
        for source in (kind for kind in benchmark.inputs if kind in first.inputs):
            shapes = {
                name: benchmark.predict(model, example, source, refine)
                for name, (model, refine) in methods.items()
                if source in model.inputs
            }
            scores = {
                name: score(s.occupancy, source, example["view"]) for name, s in shapes.items()
            }
            if library:
                nearest = score_training_shape(library.retrieve(next(iter(shapes.values()))))
                scores |= {MEAN_SHAPE: mean, RETRIEVAL: nearest, ORACLE: oracle, TRUTH: itself}
            for name, figures in scores.items():
                yield {"method": name, "input": source, **example, **figures}


@contextmanager
def _one_thread_each() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
