"""Exported tables, and the report's sentences."""

import csv
import io

import pytest

from shapehd.evaluation.report.prose import finetuning_note, overall_verdict
from shapehd.evaluation.report.table import Table
from shapehd.evaluation.report.tables import seeds_table


def test_latex_uses_booktabs_and_escapes_names():
    row = {"method": r"[a_b] & 5% \input{x}", "iou": 0.5, "intervals": {"iou": [0.4, 0.7]}}
    assert Table(("method",), [row, {"method": "b", "chamfer": 0.1}]).latex().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"method & IoU 32$^3$ & Chamfer \\",
        r"\midrule",
        r"{[}a\_b] \& 5\% \textbackslash{}input\{x\} & $0.500 \pm 0.150$ &  \\",
        r"b &  & $0.100$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", " =a", "\ta"])
def test_a_name_never_becomes_a_spreadsheet_formula(name):
    rows = [{"method": text, "iou": -0.25} for text in (name, "a-b,\r=c")]
    _, first, second = csv.reader(io.StringIO(Table(("method",), rows).csv(), newline=""))
    assert first[:2] == [f"'{name}", "-0.25"] and second[0] == "a-b,\r=c"


def test_seeds_give_the_mean_and_the_sample_standard_deviation(tmp_path):
    summaries = [[{"method": "m", "input": "image", "iou": iou}] for iou in (0.1, 0.2, 0.6)]
    summaries[0].append({"method": "m", "input": "depth", "iou": 0.7})
    table = seeds_table(summaries)
    assert [line.split() for line in table.text().splitlines()[1:]] == [
        ["image", "m", "3", "0.300", "±0.265"],  # The variance is (0.04 + 0.01 + 0.09) / 2.
        ["depth", "m", "1", "0.700"],
    ]
    table.write(tmp_path, "seeds")
    first, _ = csv.DictReader((tmp_path / "seeds.csv").read_text().splitlines())
    assert float(first["iou_sd"]) == pytest.approx(0.07**0.5)
    assert r"$0.300 \pm 0.265$" in (tmp_path / "seeds.tex").read_text()


WINS = {"iou": [0.1, 0.2], "chamfer": [-0.2, -0.1]}
LOSES = {"iou": [-0.2, -0.1], "chamfer": [-0.1, 0.1]}
MIXED = {"iou": [0.1, 0.2], "chamfer": [0.1, 0.2]}


@pytest.mark.parametrize(
    ("mean_shape", "retrieval", "headline"),
    [
        (WINS, WINS, "beats both baselines"),
        (WINS, MIXED, "beats mean-shape, but not clearly retrieval"),
        (WINS, LOSES, "worse than a simple baseline: retrieval"),
        (MIXED, MIXED, "not clearly better"),
    ],
)
def test_the_verdict_follows_the_paired_intervals(mean_shape, retrieval, headline):
    rivals = {"mean-shape": mean_shape, "retrieval": retrieval, "oracle-neighbour": LOSES}
    rows = [{"method": name, "difference": {"intervals": ends}} for name, ends in rivals.items()]
    found, sentences = overall_verdict([{"shapes": 9}, *rows])
    assert headline in found and len(sentences) == 2
    assert "too few" in overall_verdict([{"shapes": 1}, *rows])[0]


def test_the_note_on_finetuning_describes_the_weights_that_were_kept():
    assert "from 0.1000 to 0.0800 (20.0%), at step 50 of 100" in finetuning_note(
        {0: 0.1, 50: 0.08, 100: 0.09}
    )
    assert "changed nothing" in finetuning_note({0: 0.1, 50: 0.1, 100: 0.2})
