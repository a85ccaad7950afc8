"""Scoring a model and its baselines on a split of the dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from shapehd.dataset import Dataset
from shapehd.evaluation.baselines import mean_shape
from shapehd.evaluation.metrics import THRESHOLDS, align, iou_sweep
from shapehd.models.model import Model
from shapehd.progress import progress_bar
from shapehd.seeds import random_for
from shapehd.voxelize.clouds import chamfer, surface_points

MODEL = "shapehd"
REFINED = "shapehd-refined"
MEAN_SHAPE = "mean-shape"
TRUTH = "truth"

Summary = list[dict[str, Any]]
"""One row for each method and input."""


@dataclass(frozen=True)
class _Scorable:
    aligned: Float[np.ndarray, "32 32 32"]
    points: Float[np.ndarray, "n 3"] | None


def score_examples(
    model: Model,
    data: Dataset,
    examples: pd.DataFrame,
    *,
    baselines: bool,
    distances: bool,
    refine: bool = False,
) -> pd.DataFrame:
    """Return a row for each example, method and input, with its `sweep` of IoUs and `chamfer`."""

    def prepare(occupancy: Shaped[np.ndarray, "s s s"], *seed: object) -> _Scorable:
        points = surface_points(occupancy, random_for(*seed)) if distances else None
        return _Scorable(align(occupancy), points)

    @lru_cache(maxsize=1)
    def category_mean(category: str) -> _Scorable:
        return prepare(mean_shape(data, category), MEAN_SHAPE, category)

    def rows_of(views: pd.DataFrame) -> Iterator[dict[str, Any]]:
        shape_id, category = views.shape_id.iloc[0], views.category.iloc[0]
        occupancy = data.occupancy(shape_id)
        truth = prepare(occupancy, shape_id)
        blind = {}
        if baselines:
            blind[MEAN_SHAPE] = _compare(category_mean(category), truth)
            blind[TRUTH] = _compare(prepare(occupancy, TRUTH, shape_id), truth)
        for example in views.to_dict("records"):
            view = data.view(shape_id, example["view"])
            for source in model.inputs:
                own = {}
                for method in [MODEL, REFINED] if refine else [MODEL]:
                    shape = model.predict(view, source, refine=method == REFINED)
                    prediction = prepare(shape.occupancy, source, shape_id, example["view"])
                    own[method] = _compare(prediction, truth)
                for method, scores in (own | blind).items():
                    yield {"method": method, "input": source, **example, **scores}

    rows = []
    with progress_bar(examples.split.iloc[0], len(examples), "views") as bar:
        for _, views in examples.groupby(["category", "shape_id"]):
            rows += list(rows_of(views))
            bar.update(len(views))
    return pd.DataFrame(rows)


def _compare(prediction: _Scorable, truth: _Scorable) -> dict[str, Any]:
    scores: dict[str, Any] = {"sweep": iou_sweep(prediction.aligned, truth.aligned)}
    if prediction.points is not None and truth.points is not None:
        scores["chamfer"] = chamfer(prediction.points, truth.points)
    return scores


def cut_sweeps(scores: pd.DataFrame, validation: pd.DataFrame) -> pd.DataFrame:
    """Replace each sweep by its `iou` at the `threshold` that is best on `validation`."""
    best = {
        key: np.mean(group.sweep.tolist(), axis=0).argmax()
        for key, group in validation.groupby(["method", "input"])
    }
    chosen = [best[key] for key in zip(scores.method, scores.input, strict=True)]
    iou = [sweep[index] for sweep, index in zip(scores.sweep, chosen, strict=True)]
    return scores.drop(columns="sweep").assign(iou=iou, threshold=THRESHOLDS[chosen])


def summarise(scores: pd.DataFrame) -> Summary:
    """Return the means over all examples, and under `categories` those of each category."""
    metrics = scores.columns.intersection(["iou", "chamfer"])
    return [
        {
            "method": method,
            "input": source,
            **group[metrics].mean().to_dict(),
            "threshold": float(group.threshold.iloc[0]),
            "shapes": group.shape_id.nunique(),
            "views": len(group),
            "categories": group.groupby("category")[metrics].mean().to_dict("index"),
        }
        for (source, method), group in scores.groupby(["input", "method"], sort=False)
    ]
