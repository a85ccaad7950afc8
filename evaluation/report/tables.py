"""Figures as words and tables, for the terminal and the report alike."""

from typing import Any

import pandas as pd

from shapehd.evaluation.metrics.bootstrap import RESAMPLES, Estimate
from shapehd.evaluation.metrics.protocol import LOWER_IS_BETTER, METRICS
from shapehd.evaluation.summary import Summary

_ARITHMETIC = {
    "pix3d": "Scored with the arithmetic of Pix3D's official script.",
    "pix3d-normalised": "Unlike in Pix3D's script, each shape is first rescaled to fill its grid.",
}
_THRESHOLDS = {
    "validation": "thresholds chosen on validation shapes",
    "test sweep": "the thresholds that are best on these very shapes, as in the official script",
    "given": "the threshold that was given",
}


def protocol_note(row: dict[str, Any]) -> str:
    """Return the sentences that say how a summary's row was scored."""
    protocol = row["protocol"]
    comparable = "may be" if protocol["comparable_with_published"] else "must not be"
    sentences = [
        _ARITHMETIC[protocol["name"]],
        f"These metrics {comparable} set beside published ones.",
        f"IoU is taken at {_THRESHOLDS[protocol['thresholds_from']]}.",
    ]
    if row["shapes"] > 1:
        sentences.append(f"Intervals are 95%, from {RESAMPLES:,} bootstrap samples of the shapes.")
    if axes := row.get("axes"):
        sentences.append(
            f"Axes assumed (up,front): {axes['prediction']} for predictions (--prediction-axes), "
            f"and {axes['truth']} for the ground truth (--truth-axes)."
        )
    return " ".join(sentences)


def verdict(difference: Estimate, metric: str) -> str:
    """Say how the first of two methods does: `better`, `worse`, or "" if chance may explain it."""
    low, high = difference["intervals"][metric] or (0, 0)
    if low <= 0 <= high:
        return ""
    return "better" if (high < 0) == (metric in LOWER_IS_BETTER) else "worse"


def text_tables(summary: Summary) -> str:
    parts = []
    for source in dict.fromkeys(row["input"] for row in summary):
        first, *others = rows = [row for row in summary if row["input"] == source]
        lines = {
            row["method"]: _cells(row)
            | {"thresholds": f"{row['threshold']:.2f}, {row['threshold_128']:.2f}"}
            for row in rows
        }
        groups = first["categories"] if len(first["categories"]) > 1 else {}
        lines |= {f"  {first['method']} on {name}": _cells(own) for name, own in groups.items()}
        if "held_out" in first:
            lines[f"  {first['method']} on all held out"] = _cells(first["held_out"])
        for row in others if first["shapes"] > 1 else []:
            if row["method"] != "truth":
                lines[f"  {first['method']} less {row['method']}"] = _cells(row["difference"], "+")
        table = pd.DataFrame.from_dict(lines, "index").loc[list(lines)].to_string(na_rep="")
        heading = f"From {source}, {first['views']} views of {first['shapes']} shapes:\n"
        empty = (f"\n{r['method']}: {r['empty']} empty, and counted" for r in rows if r["empty"])
        parts.append(heading * (source != "file") + table + "".join(empty))
    return "\n\n".join([*parts, protocol_note(summary[0]).replace(". ", ".\n")])


def _cells(figures: Estimate, sign: str = "") -> dict[str, str]:
    cells = {}
    for metric, title in METRICS.items():
        ends = figures["intervals"][metric]
        spread = f" ±{(ends[1] - ends[0]) / 2:.3f}" if ends else ""
        cells[title] = f"{figures[metric]:{sign}.3f}{spread}"
    return cells
