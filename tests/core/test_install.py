"""The package as users get it: installed outside the checkout, beside a `models` of their own."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from helpers import TINY, shapehd_cli

import shapehd

ROOT = Path(__file__).parents[2]


@pytest.fixture
def install(tmp_path):
    """Return a function that installs the package, and returns one that runs its command."""

    def call(*words, cwd=tmp_path):
        return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout

    def run_from(kind):
        pip = [sys.executable, "-m", "pip", "--quiet"]
        source = tmp_path / "source"
        for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name, follow_symlinks=False)
        if kind == "wheel":
            call(*pip, "wheel", "--no-deps", source)
            package = next(tmp_path.glob("*.whl"))
        else:
            call("git", "init", "-q", cwd=source)
            call("git", "add", ".", cwd=source)
            call("git", "-c", "user.name=a", "-c", "user.email=a@a", "commit", "-qm.", cwd=source)
            package = f"git+{source.as_uri()}"
        call(*pip, "install", "--no-deps", "--target", "site", package)
        shutil.rmtree(source)
        assert [path.name for path in (tmp_path / "site").glob("*/__init__.py")] == ["__init__.py"]

        home = tmp_path / "home"
        (home / "models").mkdir(parents=True)
        (home / "models/__init__.py").write_text("raise SystemExit('this is not shapehd.models')")
        env = {"PYTHONPATH": os.pathsep.join([str(home), str(tmp_path / "site")])}
        script = "import shapehd.models.train as train; print(train.__file__)"
        where = shapehd_cli("-c", script, cwd=home, env=env, program=sys.executable).stdout
        assert where.startswith(str(tmp_path / "site"))
        program = tmp_path / "site/bin/shapehd"
        return lambda *words: shapehd_cli(*words, cwd=home, env=env, program=program).stdout

    return run_from


@pytest.mark.slow
def test_a_wheel_runs_the_whole_pipeline(install, tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY.replace("steps = 80", "steps = 4"))
    assert "version 1 of shapehd" in install("wheel")("run", "--config", tmp_path / "tiny.toml")


def test_a_wheel_has_its_pages_and_its_model(install, project, data, tmp_path):
    place, run = project / "workspace", install("wheel")
    assert "1 trials" in run("study", f"a={place}", f"b={place}", "-w", place, "--trials", 1)
    assert (tmp_path / "site/shapehd/app/web/model-viewer.min.js").is_file()
    np.save(tmp_path / "scan.npy", data.view("jig/0.OBJ", 0).ray_depth)
    assert run("reconstruct", tmp_path / "scan.npy", "--depth") == "scan.glb\n"


@pytest.mark.slow
def test_a_git_url_reconstructs(install, project):
    example = next(project.glob("workspace/reports/*/example.png"))
    assert install("git")("reconstruct", example, "-w", project / "workspace") == "example.glb\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_demo_beats_each_categorys_mean_shape(install, kind):
    rows = {
        (row["method"], row["input"]): row for row in json.loads(install(kind)("run", "--json"))
    }
    for source in ("image", "depth"):
        ours, mean = (rows[method, source]["categories"] for method in ("shapehd", "mean-shape"))
        assert set(ours) == {"car", "chair", "plane"}
        assert all(ours[category]["iou"] >= mean[category]["iou"] + 0.05 for category in ours)


@pytest.mark.slow
def test_the_lowest_declared_versions_run_the_whole_pipeline(tmp_path):
    def call(*words):
        subprocess.run([*map(str, words)], cwd=tmp_path, check=True)

    call(sys.executable, "-m", "venv", "lowest")
    call("lowest/bin/pip", "install", "--quiet", "uv")
    python, declared = tmp_path / "lowest/bin/python", ROOT / "pyproject.toml"
    lowest = ["--resolution", "lowest-direct", "--requirements", declared]
    call("lowest/bin/uv", "pip", "install", "--quiet", "--python", python, *lowest)
    call("lowest/bin/pip", "install", "--quiet", "--no-deps", "--editable", ROOT)
    (tmp_path / "tiny.toml").write_text(TINY.replace("steps = 80", "steps = 4"))
    run = partial(shapehd_cli, cwd=tmp_path, program=python.with_name("shapehd"))
    assert "version 1 of shapehd" in run("run", "--config", "tiny.toml").stdout
    depth = np.float32(
        shapehd.open_dataset(tmp_path / "workspace").view("car/0000.ply", 0).ray_depth
    )
    OpenEXR.File({}, {"Z": depth}).write(str(tmp_path / "scan.exr"))
    assert run("reconstruct", "scan.exr", "--depth").stdout == "scan.glb\n"
