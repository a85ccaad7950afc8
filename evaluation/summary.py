"""From each sample's scores to the figures that are reported."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from shapehd.evaluation.metrics.bootstrap import estimate, estimate_over_categories, paired
from shapehd.evaluation.metrics.protocol import IOU_SIZES, METRICS, THRESHOLDS, describe_protocol

Summary = list[dict[str, Any]]
"""One row for each method and input. `docs/evaluation.md` describes the fields."""
Curves = dict[tuple[str, str], dict[str, np.ndarray]]
"""For each method and input, and for each kind of IoU, the mean at each of `THRESHOLDS`."""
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


def cut(sweeps: pd.DataFrame, thresholds: Thresholds) -> pd.DataFrame:
    """Replace each sweep by its IoU at the threshold of its method and input."""
    columns = {}
    for kind in sweeps.columns.intersection(list(IOU_SIZES)):
        chosen = [thresholds[key][kind] for key in zip(sweeps.method, sweeps.input, strict=True)]
        places = np.searchsorted(THRESHOLDS, np.subtract(chosen, 1e-9))
        columns[kind] = [float(sweep[at]) for sweep, at in zip(sweeps[kind], places, strict=True)]
        columns[THRESHOLD_OF[kind]] = chosen
    return sweeps.assign(**columns)


def summarise(
    samples: pd.DataFrame,
    curves: Curves,
    thresholds_from: str,
    held_out: Collection[str] = (),
    official: bool = False,
) -> Summary:
    """Describe each method. All but the first of an input are compared with that first."""
    metrics, summary = [name for name in METRICS if name in samples], []
    for source, of_input in samples.groupby("input", sort=False):
        methods = dict(list(of_input.groupby("method", sort=False)))
        first = next(iter(methods.values()))
        for method, rows in methods.items():
            row = {"method": method, "input": source, **estimate(rows, metrics)}
            row["empty"], row["test_sweep"] = int(rows["empty"].sum()), {}
            for kind, curve in curves[method, source].items():
                name = THRESHOLD_OF[kind]
                row[name] = float(rows[name].iloc[0])
                row["test_sweep"] |= {kind: curve.max(), name: THRESHOLDS[curve.argmax()]}
            row["protocol"] = describe_protocol(official, thresholds_from)
            if rows is not first:
                row["difference"] = paired(first, rows, metrics)
            if (unseen := rows.category.isin(held_out)).any():
                row["held_out"] = estimate(rows[unseen], metrics)
            row["over_categories"] = estimate_over_categories(rows, metrics)
            row["categories"] = {
                name: estimate(own, metrics) for name, own in rows.groupby("category")
            }
            summary.append(row)
    return summary
