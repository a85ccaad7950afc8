"""The report's curves, as SVG."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapehd.config import StageName
from shapehd.evaluation.baselines import BASELINES, TRUTH
from shapehd.evaluation.metrics.protocol import THRESHOLDS
from shapehd.evaluation.report.html import data_uri
from shapehd.evaluation.scoring import Results
from shapehd.models.storage.history import Curves

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shapehd",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eeeeee",
    "legend.frameon": False,
}
_SHOWN: list[tuple[StageName, str, str]] = [
    ("sketch", "loss", "sketch: loss"),
    ("shape", "loss", "shape: loss"),
    ("prior", "wasserstein", "prior: Wasserstein estimate"),
    ("finetune", "voxel", "finetune: the cells' loss"),
    ("finetune", "val_chamfer", "finetune: validation Chamfer"),
]


def score_chart(results: Results, source: str) -> str:
    """Show IoU against the threshold, and how the Chamfer distances are spread."""

    def draw(panels: Sequence[Axes]) -> None:
        left, right = panels
        samples = results.samples[results.samples.input == source]
        for number, (method, rows) in enumerate(samples.groupby("method", sort=False)):
            style: Any = {"color": f"C{number}", "linestyle": "--" if method in BASELINES else "-"}
            shares = np.linspace(0, 1, 101)
            right.plot(rows.chamfer.quantile(shares), shares, label=f" {method}", **style)
            if method != TRUTH:
                left.plot(THRESHOLDS, results.curves[method, source]["iou"], **style)
                left.plot(rows.threshold.iloc[0], rows.iou.mean(), "o", color=style["color"])
        left.set(title="Mean IoU at 32³ (dots: the validation threshold)", xlabel="threshold")
        right.set(title="Share of views within a Chamfer distance", xlabel="Chamfer distance")
        right.set_xlim(0, 1.1 * samples.chamfer.quantile(0.99))
        right.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    return _chart(2, 3.1, draw)


def training_chart(stages: dict[StageName, Curves]) -> str:
    shown = [(t, stages[s][name]) for s, name, t in _SHOWN if name in stages[s]]

    def draw(panels: Sequence[Axes]) -> None:
        for panel, (title, curve) in zip(panels, shown, strict=True):
            panel.plot(*zip(*sorted(curve.items()), strict=True), linewidth=1)
            panel.set_xlabel("step")
            panel.set_title(title, fontsize=9)

    return _chart(len(shown), 2.1, draw) if shown else ""


def _chart(count: int, height: float, draw: Callable[[Sequence[Axes]], None]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure, file = Figure((11, height), layout="constrained"), io.BytesIO()
        draw(list(figure.subplots(1, count, squeeze=False)[0]))
        figure.savefig(file, format="svg", metadata={"Date": None})
    return data_uri(file.getvalue(), "image/svg+xml")
