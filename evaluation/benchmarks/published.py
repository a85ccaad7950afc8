"""The figures that ShapeHD's authors published, each with the benchmark that it belongs to."""

from collections.abc import Collection
from typing import Any

import pandas as pd

Published = list[dict[str, Any]]
"""Rows with a `method`, an `input`, a `category`, their `source` in the paper, and metrics."""

_COMPLETION = {
    "ShapeHD": {"chair": (0.488, 0.096), "car": (0.698, 0.078), "plane": (0.452, 0.068)},
    "ShapeHD without naturalness": {
        "chair": (0.466, 0.112), "car": (0.698, 0.083), "plane": (0.488, 0.071),
    },
}  # fmt: skip
_TRAINED_ON = {
    "bench": 0.121, "boat": 0.103, "cabinet": 0.126, "car": 0.066, "chair": 0.125,
    "display": 0.124, "lamp": 0.157, "phone": 0.084, "plane": 0.073, "rifle": 0.053,
    "sofa": 0.102, "speaker": 0.141, "table": 0.124,
}  # fmt: skip
_HELD_OUT = {
    "bench": 0.166, "boat": 0.129, "cabinet": 0.182, "display": 0.252, "lamp": 0.235,
    "phone": 0.229, "rifle": 0.232, "sofa": 0.133, "speaker": 0.193, "table": 0.199,
}  # fmt: skip
_PASCAL = {"chair": 0.137, "car": 0.129, "plane": 0.094}


def on_shapenet(examples: pd.DataFrame, held_out: Collection[str]) -> Published:
    """Return the figures of those categories whose every shape is ShapeNet's."""
    is_shapenet = examples.shape_id.str.contains(r"(?:^|/)\d{8}/[0-9a-z-]+$", case=False)
    rows = []
    for category in sorted(set(examples.category) - set(examples.category[~is_shapenet])):
        unseen = category in held_out
        if chamfer := (_HELD_OUT if unseen else _TRAINED_ON).get(category):
            rows.append(_row(category, "figure 8" if unseen else "figure 7", chamfer=chamfer))
        for method, figures in _COMPLETION.items():
            if category in figures and not unseen:
                iou, chamfer = figures[category]
                row = _row(category, "table 1", iou=iou, chamfer=chamfer)
                rows.append(row | {"method": method, "input": "depth"})
    return rows


def on_pix3d_chairs() -> Published:
    return [_row("chair", "table 3", iou=0.284, iou_128=0.205, chamfer=0.123)]


def on_pascal3d(categories: Collection[str]) -> Published:
    return [_row(name, "table 2", chamfer=_PASCAL[name]) for name in _PASCAL if name in categories]


def _row(category: str, source: str, **figures: float) -> dict[str, Any]:
    return {"method": "ShapeHD", "input": "image", "category": category, "source": source} | figures
