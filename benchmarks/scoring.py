"""Milliseconds for the IoU and the Chamfer distance of two grids in memory."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import plain_scores
from scipy.ndimage import gaussian_filter
from timing import side_by_side

from shapehd.config import Config
from shapehd.evaluation.metrics.protocol import METRICS, PreparedGrid
from shapehd.evaluation.shape_files import read_shape
from shapehd.meshes.layouts import Source


def time_scoring(
    root: Path, sources: list[Source], _: Config, __: Path
) -> Iterator[dict[str, Any]]:
    """Each shape is scored against a blurred copy, which is much like a prediction."""
    for source in sources:
        truth = read_shape(root / source.path, source.up, source.front).astype(np.float32)
        pair = gaussian_filter(truth, 2), truth
        ours, every_metric, theirs = side_by_side(
            partial(_scores, *pair, ("iou", "chamfer")),
            partial(_scores, *pair, METRICS),
            partial(plain_scores.iou_and_chamfer, *pair),
            seconds=1,
        )
        yield {
            "baseline": "numpy",
            "case": source.shape_id,
            "shapehd_ms": ours,
            "baseline_ms": theirs,
            "all_five_metrics_ms": every_metric,
        }


def _scores(prediction: np.ndarray, truth: np.ndarray, metrics: Collection[str]) -> object:
    return PreparedGrid(prediction, metrics, 0).against(PreparedGrid(truth, metrics, 1))
