"""Draws the report's curves, as SVG for the page and as PDF for a paper."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from shapehd.config import StageName
from shapehd.evaluation.baselines import BASELINES, TRUTH
from shapehd.evaluation.metrics.protocol import THRESHOLDS
from shapehd.evaluation.report.html import data_uri
from shapehd.evaluation.scoring import Results
from shapehd.files import replacing
from shapehd.models.storage.history import Curves

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shapehd",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eeeeee",
    "legend.frameon": False,
}
_TRAINING_CURVES: dict[tuple[StageName, str], tuple[str, str]] = {
    ("recognition", "loss"): (
        "recognition loss",
        "The training loss of the detector and the query decoder. It should fall.",
    ),
    ("sketch", "loss"): (
        "sketch loss",
        "The sketch network's training loss on depth, normals and silhouette. It should fall.",
    ),
    ("shape", "loss"): ("shape loss", "The shape network's training loss. It should fall."),
    ("prior", "wasserstein"): (
        "Wasserstein estimate",
        "How well the critic tells real shapes from generated ones. Near 0, it cannot.",
    ),
    ("finetune", "voxel"): (
        "voxel loss",
        "The voxel loss in fine-tuning. A rise means that the prior is overruling the data.",
    ),
    ("finetune", "val_chamfer"): (
        "validation Chamfer distance",
        "Chamfer distance on validation views in fine-tuning. The lowest point's weights are kept.",
    ),
    ("denoiser", "loss"): ("denoiser loss", "The denoiser's training loss. It should fall."),
}


class Chart(NamedTuple):
    svg_uri: str
    caption: str


def score_charts(folder: Path, results: Results, source: str) -> list[Chart]:
    """Plot IoU against the threshold, and the cumulative distribution of Chamfer distances."""
    samples = results.samples[results.samples.input == source]
    ious, chamfers, fractions = [], [], np.linspace(0, 1, 101)
    for number, (method, rows) in enumerate(samples.groupby("method", sort=False)):
        dashes = "--" if method in BASELINES else "-"
        style = {"color": f"C{number}", "linestyle": dashes, "label": f" {method}"}
        chamfers.append((rows.chamfer.quantile(fractions[:-1]), fractions[:-1], style))
        if method != TRUTH:
            tuned = np.isclose(THRESHOLDS, rows.threshold.iloc[0])
            curve = results.curves[method, source]["iou"]
            ious.append((THRESHOLDS, curve, style | {"marker": "o", "markevery": tuned}))
    return [
        Chart(
            _plot(folder / f"iou-{source}.pdf", ious, "occupancy threshold", "mean IoU at 32³"),
            "IoU at each threshold; higher is better. A dot marks the threshold that validation "
            "chose. A method that gives a binary grid has a flat line.",
        ),
        Chart(
            _plot(folder / f"chamfer-{source}.pdf", chamfers, "Chamfer distance", "share of views"),
            "The share of test views that are within each Chamfer distance of the ground truth. "
            "Further left is better.",
        ),
    ]


def training_charts(folder: Path, stages: dict[StageName, Curves]) -> Iterator[Chart]:
    for (stage, name), (label, caption) in _TRAINING_CURVES.items():
        if curve := stages[stage].get(name):
            line = (*zip(*sorted(curve.items()), strict=True), {"linewidth": 1})
            yield Chart(_plot(folder / f"{stage}-{name}.pdf", [line], "step", label), caption)


def _plot(pdf: Path, lines: list[Any], xlabel: str, ylabel: str) -> str:
    """Plot each (x, y, style) of `lines`, write the figure to `pdf`, and return it as SVG."""
    with matplotlib.rc_context(_STYLE):
        has_legend = "label" in lines[0][2]
        figure, svg = Figure((4.2, 3.4 if has_legend else 2.5), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
        for x, y, style in lines:
            axes.plot(x, y, **style)
        if has_legend:
            figure.legend(loc="outside lower center", ncols=2)
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")  # The first layout serves both files.
        with replacing(pdf) as partial:
            figure.savefig(partial, metadata={"CreationDate": None})
    return data_uri(svg.getvalue(), "image/svg+xml")
