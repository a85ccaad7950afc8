"""Which folder may import what."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import TINY, imports, mlflow_runs, shapehd_cli

from shapehd.flows.orchestration.telemetry import ENVIRONMENT

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "app": {"models", "voxelize"},
    "flows": {"app", "evaluation", "models", "render", "voxelize"},
    "evaluation": {"models", "voxelize"},
    "models": {"voxelize"},
    "render": set(),
    "voxelize": set(),
    "shapehd": set(),
}
OWNERS = dict.fromkeys(["prefect", "prefect_dask", "mlflow", "dask"], "flows")
OWNERS["mitsuba"] = "render"
HEAVY = [*OWNERS, "drjit", "trimesh", "numba"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_those_below_it(folder):
    paths = [path for path in (ROOT / folder).rglob("*.py") if path == path.resolve()]
    assert paths
    for path in set(paths) - {ROOT / "shapehd/__init__.py"}:
        for top, *rest in imports(path):
            assert top not in set(FOLDERS) - {"shapehd"}, path
            assert OWNERS.get(top, folder) == folder, path
            if top == "shapehd" and rest and rest[0] in FOLDERS:
                assert rest[0] in FOLDERS[folder] | {folder}, path


def test_the_mlflow_folder_shadows_nothing():
    assert not list((ROOT / "mlflow").rglob("*.py"))


def without(modules, script, cwd):
    block = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    return shapehd_cli("-c", block + script, cwd=cwd, program=sys.executable)


def test_training_and_inference_run_on_a_bare_host(project, tmp_path):
    shutil.copytree(project / "workspace/dataset", tmp_path / "workspace/dataset")
    settings = TINY.replace("steps = 80", "steps = 2")
    (tmp_path / "workspace/settings.toml").write_text(settings)
    script = """
import runpy, shapehd
runpy.run_module("shapehd.models.train", run_name="__main__")
view = shapehd.open_dataset().view("jig/0.OBJ", 0)
shapehd.load_model().complete(view.ray_depth, kind="ray").save("a.png")
"""
    without(HEAVY, script, tmp_path)
    assert (tmp_path / "a.png").exists()


def test_help_and_the_worker_import_no_more_than_they_need(tmp_path):
    script = "from shapehd.flows.cli import main; main(['run', '--help'])"
    assert "--hdri" in without([*HEAVY, "numpy", "pydantic"], script, tmp_path).stdout
    without(["prefect", "mlflow", "torch"], "import shapehd.flows.build.builder", tmp_path)
    without(
        ["torch"], "import shapehd.flows.dataset, shapehd.evaluation.dataset_qa.sheet", tmp_path
    )
    without(["torch._dynamo"], "import shapehd; shapehd.load_model('pretrained')", tmp_path)


def test_a_rerun_with_nothing_to_build_is_tracked_without_prefect(project, workspace):
    script = f"from shapehd.flows.cli import main; main(['dataset', {str(project / 'meshes')!r}])"
    assert "0 built, 6 reused" in without(["prefect"], script, workspace.parent).stdout
    client, _ = mlflow_runs(f"sqlite:///{workspace}/mlflow.db")
    latest = client.search_runs(["1"])[0]
    assert (latest.info.status, latest.data.metrics["reused"]) == ("FINISHED", 6)


@pytest.mark.parametrize("flow", ["pipeline", "dataset", "check", "train", "evaluate", "ablate"])
def test_importing_a_flow_leaves_the_host_alone_and_starts_no_telemetry(tmp_path, flow):
    script = f"""
import os, sys
for name in {list(ENVIRONMENT)}:
    del os.environ[name]
from PIL import Image
before, limit, seen = set(os.environ), Image.MAX_IMAGE_PIXELS, dict()

def note(event, arguments):
    if event == "import" and arguments[0] in ("mlflow", "prefect"):
        seen[arguments[0]] = os.environ.get("DO_NOT_TRACK")

sys.addaudithook(note)
import shapehd.flows.{flow}
assert seen == dict(mlflow="1", prefect="1"), seen
# A library that MLflow imports sets the KMP ones.
assert not [name for name in set(os.environ) - before if not name.startswith("KMP_")]
assert Image.MAX_IMAGE_PIXELS == limit
"""
    shapehd_cli("-c", script, cwd=tmp_path, program=sys.executable)


def test_a_folder_has_about_a_dozen_entries():
    for top in (*FOLDERS, "tests"):
        for folder in [ROOT / top, *(ROOT / top).rglob("[!_.]*/")]:
            entries = [p for p in folder.glob("[!_.]*") if not p.is_symlink()]
            assert len(entries) <= 14, folder
