"""Arranges a summary into the tables that the terminal, the report and the exports share."""

from collections.abc import Sequence
from dataclasses import replace

from shapehd.evaluation.metrics.protocol import SAVED_METRICS
from shapehd.evaluation.report.prose import protocol_note
from shapehd.evaluation.report.table import Row, Table
from shapehd.evaluation.summary import Summary, over_seeds

_GROUP_METRICS = ("iou", "chamfer", *SAVED_METRICS)


def summary_tables(summary: Summary, labels: tuple[str, ...] = ("input",)) -> dict[str, Table]:
    """Return the tables by name. Each begins with the columns in `labels`."""
    differences, categories, groups, official = (list[Row]() for _ in range(4))
    for row in summary:
        own = {"input": row["input"], "method": row["method"]}
        if "difference" not in row:
            first = row["method"]
        elif row["method"] != "truth":
            pair = f"{first} minus {row['method']}"
            differences.append(own | row["difference"] | {"difference": pair})
        totals = {"all held out": row.get("held_out"), "mean of categories": row["over_categories"]}
        parts = [*row["categories"].items(), *totals.items()]
        categories += [own | part | {"category": name} for name, part in parts if part]
        groups += [own | group | {"group": name} for name, group in row["groups"].items()]
        if "official" in row:
            official += _beside_published(row["official"])
    saved = [row for row in summary if "one_piece" in row]
    return {
        "scores": Table((*labels, "method"), summary),
        "saved": Table((*labels, "method"), saved, shown=SAVED_METRICS),
        "groups": Table((*labels, "method", "group"), groups, shown=_GROUP_METRICS),
        "differences": Table((*labels, "difference"), differences, signed=True),
        "categories": Table((*labels, "method", "category"), categories),
        "official": Table((*labels, "method", "category"), official),
    }


def _beside_published(row: Row) -> list[Row]:
    published, rows = row.get("published", []), [row | {"category": "all"}]
    for category in dict.fromkeys(paper["category"] for paper in published):
        rows.append(row | row["categories"][category] | {"category": category})
        for paper in (paper for paper in published if paper["category"] == category):
            method = "{method}, published ({source}; trained on {trained_on})".format(**paper)
            rows.append(paper | {"input": row["input"], "method": method})
    return rows


def seeds_table(summaries: Sequence[Summary]) -> Table:
    """Return each metric's mean and sample standard deviation over one summary for each seed."""
    return Table(("input", "method", "seeds"), over_seeds(summaries))


def text_tables(summary: Summary) -> str:
    parts = []
    for source in dict.fromkeys(row["input"] for row in summary):
        first, *_ = rows = [row for row in summary if row["input"] == source]
        tables = summary_tables(rows, ())
        if source != "file":
            parts.append(f"From {source}, {first['views']} views of {first['shapes']} shapes:")
        lines = [
            tables["scores"].text(),
            "{method}'s thresholds are {threshold} at 32³ and {threshold_128} at 128³.".format(
                **first
            ),
            *(f"{r['method']} has {r['empty']} empty predictions." for r in rows if r["empty"]),
        ]
        parts.append("\n".join(lines))
        if tables["saved"].rows:
            parts.append(f"The shapes as they are saved:\n{tables['saved'].text()}")
        if tables["groups"].rows:
            shown = (first["method"], "mean-shape")
            own = [row for row in tables["groups"].rows if row["method"] in shown]
            parts.append(replace(tables["groups"], rows=own).text())
        if len(first["categories"]) > 1:
            own = [row for row in tables["categories"].rows if row["method"] == first["method"]]
            parts.append(Table(("method", "category"), own).text())
        if first["shapes"] > 1 and tables["differences"].rows:
            parts.append(tables["differences"].text())
        if tables["official"].rows:
            heading = "By Pix3D's official script, for comparison with published results:"
            parts.append(f"{heading}\n{tables['official'].text()}")
    return "\n\n".join([*parts, "\n".join(protocol_note(summary[0]))])
