"""Means with 95% bootstrap intervals. A shape's views are correlated, so shapes are resampled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from shapehd.seeds import random_for

RESAMPLES = 2000

Estimate = dict[str, Any]
"""An estimate has each metric's mean, their `intervals`, and the numbers of `shapes` and `views`.

An interval is None where one shape is all there is to resample.
"""


def estimate(samples: pd.DataFrame, metrics: Sequence[str], per_shape: bool = False) -> Estimate:
    """Return each metric's mean over the rows of `samples`, or `per_shape` over its shapes."""
    rows = _shape_means(samples, metrics) if per_shape else samples
    return _with_intervals(samples, metrics, rows[list(metrics)].mean(), _bootstrap(rows, metrics))


def estimate_over_categories(
    samples: pd.DataFrame, metrics: Sequence[str], per_shape: bool = False
) -> Estimate:
    """Return the means of the categories' means, in which a small category counts in full."""
    rows = _shape_means(samples, metrics, "category") if per_shape else samples
    categories = rows.groupby("category")
    resampled = np.mean([_bootstrap(own, metrics) for _, own in categories], axis=0)
    return _with_intervals(samples, metrics, categories[list(metrics)].mean().mean(), resampled)


def paired(
    ours: pd.DataFrame, theirs: pd.DataFrame, metrics: Sequence[str], per_shape: bool = False
) -> Estimate:
    """Return the mean differences, ours minus theirs, on the views that both have."""
    a, b = (rows.set_index(["shape_id", "view"])[list(metrics)] for rows in (ours, theirs))
    return estimate((a - b).dropna().reset_index(), metrics, per_shape)


def _shape_means(samples: pd.DataFrame, metrics: Sequence[str], *kept: str) -> pd.DataFrame:
    return samples.groupby(["shape_id", *kept])[list(metrics)].mean().reset_index()


def _bootstrap(samples: pd.DataFrame, metrics: Sequence[str]) -> Float[np.ndarray, "draws metrics"]:
    shapes = samples.groupby("shape_id")
    sums, sizes = shapes[list(metrics)].sum().to_numpy(float), shapes.size().to_numpy()
    if len(sums) < 2:
        return np.full((RESAMPLES, len(metrics)), np.nan)
    random, means = random_for("resample", samples.shape_id.min()), []
    for _ in range(RESAMPLES // 100):
        # Drawing one shape fewer makes up for the bootstrap's narrowness on few shapes.
        drawn = random.integers(len(sums), size=(100, len(sums) - 1))
        means.append(sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1, keepdims=True))
    return np.concatenate(means)


def _with_intervals(
    samples: pd.DataFrame, metrics: Sequence[str], means: pd.Series, resampled: np.ndarray
) -> Estimate:
    ends = np.quantile(resampled, [0.025, 0.975], axis=0).T
    return {
        **{name: float(means[name]) for name in metrics},
        "intervals": {
            name: None if np.isnan(pair).any() else pair.tolist()
            for name, pair in zip(metrics, ends, strict=True)
        },
        "shapes": int(samples.shape_id.nunique()),
        "views": len(samples),
    }
