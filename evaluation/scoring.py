"""Scoring models and baselines on a benchmark, at thresholds that are tuned on validation views."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import RetrievalIndex
from shapehd.evaluation.benchmarks.benchmark import Benchmark
from shapehd.evaluation.metrics.protocol import METRICS
from shapehd.evaluation.summary import (
    Curves,
    Summary,
    at_best_thresholds,
    at_thresholds,
    mean_curves,
    summarise,
)
from shapehd.evaluation.sweeps import Method, sweep
from shapehd.evaluation.validation import tuned_thresholds, validation_views
from shapehd.meshes.categories import canonical_name
from shapehd.models.model import Model

MODEL = "shapehd"
REFINED = "shapehd-refined"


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
    thresholds = tuned_thresholds(unrefined, index, validation_views(data, views))
    for source in model.inputs:
        thresholds[REFINED, source] = thresholds[MODEL, source]
    sweeps = sweep(benchmark, methods, METRICS, index, for_report=True)
    official = at_best_thresholds(
        pd.DataFrame(list(sweeps.pop("official").dropna())), official=True
    )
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
