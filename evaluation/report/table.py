"""A table of metrics, and its text, CSV and LaTeX forms."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from shapehd.evaluation.metrics.protocol import METRICS, SAVED_METRICS
from shapehd.files import replacing

Row = dict[str, Any]
"""A row has labels and metrics, and may have their `intervals` or standard deviations, `sd`."""

_FORMULA = re.compile(r"^(?=\s*[=+@-]|[\t\r])")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}", "³": "$^3$", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Table:
    labels: tuple[str, ...]
    """These fields of a row say what it describes, and come before its metrics."""
    rows: list[Row]
    signed: bool = False
    shown: Collection[str] = tuple(METRICS)
    """The metrics to show, of those that the rows have."""

    @property
    def metrics(self) -> dict[str, str]:
        titles = METRICS | SAVED_METRICS
        return {name: titles[name] for name in self.shown if any(name in r for r in self.rows)}

    def cell(self, row: Row, metric: str) -> list[str]:
        """Return the mean if there is one, then any standard deviation or interval's half-width."""
        if metric not in row:
            return []
        ends = row.get("intervals", {}).get(metric)
        spread = (ends[1] - ends[0]) / 2 if ends else row.get("sd", {}).get(metric)
        mean = f"{row[metric]:{'+' * self.signed}.3f}"
        return [mean] if spread is None else [mean, f"{spread:.3f}"]

    def text(self) -> str:
        lines = [[*self.labels, *self.metrics.values()]] + [
            [str(row[label]) for label in self.labels]
            + [" ±".join(self.cell(row, metric)) for metric in self.metrics]
            for row in self.rows
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def csv(self) -> str:
        """Return unrounded values. Text that a spreadsheet would evaluate gets a leading quote."""
        records = []
        for row in self.rows:
            record: Row = {name: _FORMULA.sub("'", str(row[name])) for name in self.labels}
            for metric in self.metrics:
                record[metric] = row.get(metric)
                if "sd" in row:
                    record[f"{metric}_sd"] = row["sd"].get(metric)
                else:
                    ends = row.get("intervals", {}).get(metric) or (None, None)
                    record[f"{metric}_low"], record[f"{metric}_high"] = ends
            records.append(record)
        return pd.DataFrame(records).to_csv(index=False, lineterminator="\r\n")

    def latex(self) -> str:
        """Return a `tabular` environment, which needs the booktabs package."""
        head = [title.translate(_LATEX) for title in (*self.labels, *self.metrics.values())]
        body = [
            [str(row[label]).translate(_LATEX) for label in self.labels]
            + [r" \pm ".join(self.cell(row, m)).join("$$") * (m in row) for m in self.metrics]
            for row in self.rows
        ]
        first, *rest = (" & ".join(cells) + r" \\" for cells in (head, *body))
        begin = r"\begin{tabular}{" + "l" * len(self.labels) + "r" * len(self.metrics) + "}"
        lines = [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def write(self, folder: Path, name: str) -> None:
        """Write `name`.csv and `name`.tex in `folder`."""
        for suffix, content in {".csv": self.csv(), ".tex": self.latex()}.items():
            with replacing(folder / f"{name}{suffix}") as partial:
                partial.write_bytes(content.encode(errors="replace"))
