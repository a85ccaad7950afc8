import json
import sys
import time
from pathlib import Path

import pytest
from helpers import shapehd_cli, write_lopsided
from timing import side_by_side

RUN = Path(__file__).parents[2] / "benchmarks/run.py"


def test_each_side_is_timed_in_milliseconds():
    short, long = side_by_side(lambda: time.sleep(0.01), lambda: time.sleep(0.1), seconds=0.1)
    assert 10 <= short < 100 <= long < 1000


@pytest.mark.usefixtures("fast_variant")
def test_one_run_reports_the_baselines_and_our_render_is_no_noisier(tmp_path):
    write_lopsided(tmp_path / "jig/a.ply")
    rows = []
    for name in ("render", "voxelize", "score"):
        words = [RUN, name, "--meshes", tmp_path, "--views", 2, "--json"]
        rows += json.loads(shapehd_cli(*words, cwd=tmp_path, program=sys.executable).stdout)
    totals = {row["baseline"]: row for row in rows if row["case"] == "total"}
    render, voxelize = totals["mitsuba"], totals["trimesh"]
    assert set(totals) >= {"mitsuba", "trimesh", "numpy"}
    assert render["kB_a_view"] < 64
    assert voxelize["ratio"] > 2 and totals["numpy"]["ratio"] > 2
    assert render["shapehd_error"] < render["baseline_error"]
