"""Scores any method's prediction files against ground-truth files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapehd.errors import ShapeHDError
from shapehd.evaluation.metrics.protocol import EMPTY, IOU_SIZES, METRICS, THRESHOLDS, PreparedGrid
from shapehd.evaluation.shape_files import files_by_name, read_shape
from shapehd.evaluation.summary import (
    Summary,
    at_thresholds,
    best_thresholds,
    mean_curves,
    summarise,
)
from shapehd.geometry.frames import Axis
from shapehd.progress import on_all_cores, say

Axes = tuple[Axis, Axis]
"""These are the up axis and the front axis."""

_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Files:
    """Names one file or a folder, and the axes in which its shapes are stored."""

    path: Path
    axes: Axes = ("y", "-z")


def score_files(
    methods: Mapping[str, Files],
    truth: Files,
    threshold: float | None = None,
    seed: int = 0,
    official: bool = False,
) -> tuple[pd.DataFrame, Summary]:
    """Return each pair's scores, and their summary.

    With no `threshold`, IoU is taken at the best one, as the official script does. In a folder, a
    prediction that is missing or unreadable counts as empty.
    """
    if threshold is not None and not np.isclose(THRESHOLDS, threshold).any():
        raise ShapeHDError(f"the threshold must be one of 0.01, 0.02 ... 0.49, not {threshold}")
    for files in (*methods.values(), truth):
        if not files.path.exists():
            raise ShapeHDError(f"{files.path} does not exist")
        if files.path.is_dir() != truth.path.is_dir():
            raise ShapeHDError("give two files or two folders, not one of each")
    truths = _listed(truth.path)
    predictions = {method: _listed(files.path) for method, files in methods.items()}
    for method, found in predictions.items():
        if not found.keys() & truths.keys():
            raise ShapeHDError(
                f"no file in {methods[method].path} has the name of one in {truth.path}"
            )
        if extra := sorted(found.keys() - truths.keys()):
            say(f"{len(extra)} files lack a ground truth and are left out, like {found[extra[0]]}")
    prepare = partial(PreparedGrid, official=official)

    def predicted(method: str, name: str, errors: list[str]) -> np.ndarray:
        try:
            if name not in predictions[method]:
                raise ShapeHDError(f"{methods[method].path} has nothing for {truths[name]}")
            return read_shape(predictions[method][name], *methods[method].axes)
        except ShapeHDError as error:
            if not truth.path.is_dir():
                raise
            errors.append(str(error))
            return EMPTY

    def score(name: str) -> tuple[list[dict[str, Any]], list[str]]:
        errors: list[str] = []
        true = prepare(read_shape(truths[name], *truth.axes), METRICS, seed, name, "truth")
        if true.is_empty:
            raise ShapeHDError(f"the ground truth {truths[name]} has no surface")
        parts = truths[name].relative_to(truth.path).parts or (truth.path.name,)
        shape_id = "/".join(parts).encode(errors="replace").decode()
        category = shape_id.partition("/")[0] if len(parts) > 1 else "all"
        pair = {"input": "file", "shape_id": shape_id, "view": 0, "category": category}
        return [
            {"method": method, **pair}
            | prepare(predicted(method, name, errors), METRICS, seed, name).against(true)
            for method in methods
        ], errors

    scored = (
        on_all_cores("score", score, list(truths), "shapes", fork=True)
        if truth.path.is_dir()
        else [score("")]
    )
    for message in sorted(error for _, errors in scored for error in errors)[:_MOST_WARNINGS]:
        say(f"counted as empty: {message}")
    sweeps = pd.DataFrame([row for rows, _ in scored for row in rows])
    thresholds = best_thresholds(curves := mean_curves(sweeps))
    if threshold is not None:
        thresholds = dict.fromkeys(curves, dict.fromkeys(IOU_SIZES, threshold))
    samples = at_thresholds(sweeps, thresholds)
    thresholds_from = "test sweep" if threshold is None else "given"
    summary = summarise(samples, curves, thresholds_from, official=official)
    for row in summary:
        sides = {"prediction": methods[row["method"]], "truth": truth}
        row["axes"] = {side: ",".join(files.axes) for side, files in sides.items()}
    return samples, summary


def _listed(path: Path) -> dict[str, Path]:
    return files_by_name(path) if path.is_dir() else {"": path}
