"""Aggregates per-view scores into the metrics that are reported."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shapehd.evaluation.benchmarks.benchmark import GROUP_PREFIX
from shapehd.evaluation.metrics.bootstrap import estimate, estimate_over_categories, paired
from shapehd.evaluation.metrics.protocol import (
    IOU_SIZES,
    METRICS,
    SAVED_METRICS,
    THRESHOLDS,
    describe_protocol,
)

Summary = list[dict[str, Any]]
"""A summary has a row for each method and input. `docs/evaluation.md` describes the fields."""
Curves = dict[tuple[str, str], dict[str, np.ndarray]]
"""These are the mean IoUs at each of `THRESHOLDS`, by (method, input) and then by resolution."""
Thresholds = dict[tuple[str, str], dict[str, float]]

THRESHOLD_OF = {"iou": "threshold", "iou_128": "threshold_128"}


def mean_curves(sweeps: pd.DataFrame) -> Curves:
    kinds = sweeps.columns.intersection(list(IOU_SIZES))
    return {
        key: {kind: sum(rows[kind], np.zeros(len(THRESHOLDS))) / len(rows) for kind in kinds}
        for key, rows in sweeps.groupby(["method", "input"], sort=False)
    }


def best_thresholds(curves: Curves) -> Thresholds:
    return {
        key: {kind: float(THRESHOLDS[curve.argmax()]) for kind, curve in kinds.items()}
        for key, kinds in curves.items()
    }


def at_thresholds(sweeps: pd.DataFrame, thresholds: Thresholds) -> pd.DataFrame:
    """Replace each sweep by its IoU at the threshold of its method and input."""
    columns = {}
    for kind in sweeps.columns.intersection(list(IOU_SIZES)):
        chosen = [thresholds[key][kind] for key in zip(sweeps.method, sweeps.input, strict=True)]
        indices = np.searchsorted(THRESHOLDS, np.subtract(chosen, 1e-9))
        columns[kind] = [float(sweep[at]) for sweep, at in zip(sweeps[kind], indices, strict=True)]
        columns[THRESHOLD_OF[kind]] = chosen
    return sweeps.assign(**columns)


def at_best_thresholds(sweeps: pd.DataFrame, official: bool = False) -> Summary:
    """Return the summary at the thresholds that suit these very views."""
    curves, tuned_on = mean_curves(sweeps), "test sweep" if official else "validation"
    samples = at_thresholds(sweeps, best_thresholds(curves))
    return summarise(samples, curves, tuned_on, official=official)


def summarise(
    samples: pd.DataFrame,
    curves: Curves,
    thresholds_from: str,
    held_out: Collection[str] = (),
    official: bool = False,
    per_shape: bool = False,
) -> Summary:
    """Return the summary, in which each method is compared with the first of the same input."""
    known = [name for name in METRICS | SAVED_METRICS if name in samples]
    groups, summary = [name for name in samples.columns if name.startswith(GROUP_PREFIX)], []
    for source, of_input in samples.groupby("input", sort=False):
        methods = dict(list(of_input.groupby("method", sort=False)))
        first = next(iter(methods.values()))
        for method, rows in methods.items():
            metrics = [name for name in known if rows[name].notna().all()]
            mean = partial(estimate, metrics=metrics, per_shape=per_shape)
            row = {"method": method, "input": source, **mean(rows)}
            row["empty"], row["test_sweep"] = int(rows["empty"].sum()), {}
            for kind, curve in curves[method, source].items():
                name = THRESHOLD_OF[kind]
                row[name] = float(rows[name].iloc[0])
                row["test_sweep"] |= {kind: curve.max(), name: THRESHOLDS[curve.argmax()]}
            row["protocol"] = describe_protocol(official, thresholds_from)
            row["protocol"]["means_over"] = "shapes" if per_shape else "views"
            if rows is not first:
                row["difference"] = paired(first, rows, metrics, per_shape)
            if (unseen := rows.category.isin(held_out)).any():
                row["held_out"] = mean(rows[unseen])
            row["over_categories"] = estimate_over_categories(rows, metrics, per_shape)
            row["categories"] = {name: mean(own) for name, own in rows.groupby("category")}
            row["groups"] = {
                f"{column.removeprefix(GROUP_PREFIX)}: {value}": mean(own)
                for column in groups
                for value, own in rows.groupby(column)
                if value
            }
            summary.append(row)
    return summary


def over_seeds(summaries: Sequence[Summary]) -> Summary:
    """Return each method and input's mean metrics over `summaries`, one for each training seed.

    A row's `sd` holds the sample standard deviations, which are None for a single seed.
    """
    table, summary = pd.DataFrame([row for summary in summaries for row in summary]), []
    metrics = [name for name in METRICS if name in table]
    for (method, source), rows in table.groupby(["method", "input"], sort=False):
        sd = rows[metrics].std().to_dict() if len(rows) > 1 else dict.fromkeys(metrics)
        labels = {"method": method, "input": source, "seeds": len(rows)}
        summary.append(labels | rows[metrics].mean().to_dict() | {"sd": sd})
    return summary
