import json
import sys
import time
from pathlib import Path

import gpu
import pytest
from helpers import shapehd_cli, write_lopsided
from timing import side_by_side

from shapehd.config import make_config
from shapehd.flows.cli import command_line
from shapehd.settings.arguments import given_settings

RUN = Path(__file__).parents[2] / "benchmarks/run.py"


def test_each_side_is_timed_in_milliseconds():
    short, long = side_by_side(lambda: time.sleep(0.01), lambda: time.sleep(0.1), seconds=0.1)
    assert 10 <= short < 100 <= long < 1000


@pytest.mark.usefixtures("fast_variant")
@pytest.mark.slow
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


def test_the_gpu_scripts_commands_are_valid(tmp_path):
    given = gpu.parse([str(tmp_path), "--modelnet=m", "--pairs=p.csv", "--hdri=h", "--share=0.5"])
    ours = {
        name: make_config(given_settings(command_line().parse_args(list(map(str, words)))))
        for name, (program, *words) in gpu.steps(given).items()
        if Path(program).name == "shapehd"
    }
    assert list(ours) == ["demo", "chairs", "photos", "prior"]
    assert {config.device for config in ours.values()} == {"cuda"}
    assert 2 * ours["chairs"].denoiser.steps == make_config({"preset": "gpu"}).denoiser.steps


def test_the_gpu_script_goes_on_after_a_failure_and_resumes_after_its_budget(tmp_path):
    commands = {"bad": ["false"], "good": ["echo", "ran"], "long": ["sleep", 60], "last": ["true"]}
    for _ in range(2):
        results = gpu.run_all(commands, tmp_path, minutes=0.02)
        assert [result["ended"] for result in results.values()] == ["failed", "done", "stopped"]
    assert (tmp_path / "good.log").read_text() == "ran\n"
