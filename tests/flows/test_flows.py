"""The flows, through the command line, on real Prefect and MLflow."""

import json
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
import trimesh
from helpers import (
    SHAPEHD,
    config_of,
    mlflow_runs,
    processes_in,
    shapehd_cli,
    wait_until,
    write_lopsided,
)

import shapehd
from shapehd.config import PAPER_STAGES
from shapehd.evaluation.baselines import BASELINES
from shapehd.workspace import Workspace


def test_a_run_ends_with_scores_pictures_and_a_command_that_works(project):
    output = (project / "stdout.txt").read_text()
    lines = dict(line.split(":", 1) for line in output.splitlines() if ": " in line)
    assert "IoU" in output and "mean-shape" in output and "%|" not in output
    assert shapehd.load_model(project / "workspace").origin["id"] in lines["Model"]
    assert (project / lines["Report"].strip()).is_file()
    program, *words = shlex.split(lines["Next"])
    shapehd_cli(*words, cwd=project, program=program)
    assert trimesh.load_mesh(project / "shape.glb").volume > 0

    progress = (project / "stderr.txt").read_text()
    assert "7 found, 6 built, 0 reused, 1 skipped" in progress and " left" in progress
    assert "Training sketch, shape, prior, finetune on the" in progress
    assert processes_in(project) == []


def test_mlflow_has_a_parent_and_a_child_for_each_stage(project, data):
    client, runs = mlflow_runs(f"sqlite:///{project}/workspace/mlflow.db")
    parent = runs.pop("pipeline")
    assert set(runs) == {"dataset", *PAPER_STAGES, "evaluate"}
    for run in runs.values():
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.info.status == "FINISHED"
        assert [used.dataset.digest for used in run.inputs.dataset_inputs] == [data.id]
    assert parent.data.params["render.views"] == "6"
    for stage in ("sketch", "shape"):
        curve = [
            point.value for point in client.get_metric_history(runs[stage].info.run_id, "loss")
        ]
        assert len(curve) == 80 and np.mean(curve[-10:]) < 0.8 * np.mean(curve[:3])
    for run in (parent, runs["evaluate"]):
        assert {"iou_image", "chamfer_depth", "mean-shape/iou_depth"} <= set(run.data.metrics)
    for name in ("shape", "finetune", "evaluate"):
        assert "gallery.png" in [
            file.path for file in client.list_artifacts(runs[name].info.run_id)
        ]
    assert "report.html" in [f.path for f in client.list_artifacts(runs["evaluate"].info.run_id)]
    assert not list(project.glob("workspace/.outbox/*/*"))
    prior = runs["prior"]
    assert {"wasserstein", "penalty", "above_blurred", "above_damaged"} <= set(prior.data.metrics)
    assert [file.path for file in client.list_artifacts(prior.info.run_id)] == ["samples.png"]
    assert {path.name for path in project.iterdir() if path.is_dir()} == {"meshes", "workspace"}


def test_prefect_recorded_every_flow_and_task(project):
    with sqlite3.connect(project / "workspace/.prefect/prefect.db") as database:
        flows = "select flow.name, state_type from flow_run join flow on flow.id = flow_id"
        assert dict(database.execute(flows)) == dict.fromkeys(
            ["pipeline", "dataset", "train", "evaluate"], "COMPLETED"
        )
        tasks = dict(database.execute("select name, state_type from task_run"))
    assert set(tasks) >= {*PAPER_STAGES, "from hook/1.OBJ"} and set(tasks.values()) == {"COMPLETED"}


def test_evaluate_prints_json_and_registers_no_second_copy(project):
    rows = json.loads(shapehd_cli("evaluate", "--json", cwd=project).stdout)
    scores = {(row["method"], row["input"]): row for row in rows}
    assert {method for method, _ in scores} == {"shapehd", *BASELINES}
    assert len(scores) == 10 and scores["truth", "depth"]["iou"] == 1
    assert scores["shapehd", "image"]["views"] == 3
    client, runs = mlflow_runs(f"sqlite:///{project}/workspace/mlflow.db")
    assert scores["shapehd", "depth"]["chamfer"] == runs["pipeline"].data.metrics["chamfer_depth"]
    assert len(client.search_model_versions()) == 1


@pytest.mark.slow
def test_steps_run_apart_on_the_users_servers_and_redo_only_what_changed(servers, tmp_path):
    def cli(*words, **options):
        return shapehd_cli(*words, cwd=tmp_path, env=servers, **options)

    for index in range(4):
        write_lopsided(tmp_path / f"meshes/jig/{index}.stl", index)
    assert "4 built" in cli("voxelize", "meshes").stdout
    assert "shapehd render" in cli("train", status=1).stderr
    assert "4 built" in cli("render", "--views", "2", "--workers", "1").stdout
    before = shapehd.open_dataset(tmp_path / "workspace")
    assert len(before.examples("train")) == 4

    write_lopsided(tmp_path / "meshes/jig/0.stl", 8)
    write_lopsided(tmp_path / "meshes/jig/4.stl", 9)
    (tmp_path / "meshes/jig/1.stl").unlink()
    assert "4 found, 2 built, 2 reused" in cli("dataset", "--workers", "2").stdout
    after = shapehd.open_dataset(tmp_path / "workspace")
    assert after.id != before.id and "jig/1.stl" not in set(after.shapes.shape_id)
    assert (after.occupancy("jig/0.stl") != before.occupancy("jig/0.stl")).any()
    assert before.view("jig/1.stl", 1).silhouette.any()
    both = before.shapes.merge(after.shapes, on="shape_id")
    assert (both.split_x == both.split_y).all()

    (tmp_path / "junk").mkdir()
    (tmp_path / "junk/a.obj").touch()
    assert "none of the 1 meshes" in cli("dataset", "junk", status=1).stderr
    assert shapehd.open_dataset(tmp_path / "workspace").id == after.id
    assert config_of(tmp_path / "workspace").meshes == tmp_path / "meshes"

    assert {"voxelize", "render", "dataset"} <= set(mlflow_runs(servers["MLFLOW_TRACKING_URI"])[1])
    assert not {"mlflow.db", ".prefect"} & {p.name for p in (tmp_path / "workspace").iterdir()}


def test_without_llvm_it_says_so_once_and_renders(servers, tmp_path):
    write_lopsided(tmp_path / "meshes/jig/a.ply")
    env = servers | {"DRJIT_LIBLLVM_PATH": str(tmp_path / "missing.so")}
    words = ["render", "meshes", "--preset", "demo", "--views", "3"]
    run = shapehd_cli(*words, cwd=tmp_path, env=env)
    assert ["libllvm19" in line for line in run.stderr.splitlines() if "LLVM" in line] == [True]
    data = shapehd.open_dataset(tmp_path / "workspace")
    assert Counter(data.views.background) == {"white": 1, "hdr": 1, "photo": 1}
    assert data.view("jig/a.ply", 0).silhouette.sum() > 1000


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_process_and_no_lock(tmp_path, stop, status):
    # Where the tests are a background job, Ctrl-C is ignored, and children inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [SHAPEHD, "run"], cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as run:
        wait_until(lambda: any("flows.build.worker" in line for line in processes_in(tmp_path)))
        assert "another shapehd command" in shapehd_cli("run", cwd=tmp_path, status=1).stderr
        run.send_signal(stop)
        assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == status
    wait_until(lambda: not processes_in(tmp_path), 30)
    with Workspace(tmp_path / "workspace").locked("dataset"):
        assert not (tmp_path / "workspace/dataset/dataset.json").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run nowhere", "nowhere is not a folder"),
        ("render --views many", "render.views = 'many'"),
        ("run --set steps", "NAME=VALUE"),
        ("run --config nowhere.toml", "nowhere.toml"),
        ("train", "has no dataset"),
        ("reconstruct a.jpg", "a.jpg does not exist"),
        ("reconstruct a.jpg --height 1", "goes with the asset frame"),
        ("reconstruct a.png --out a.png", "overwrite"),
        ("reconstruct a.jpg b.jpg --out a.glb", "folder"),
        ("score a.obj b.obj", "a.obj does not exist"),
        ("serve --retrain", "goes with --schedule"),
        ("serve --schedule @daily", "needs --meshes"),
        ("deploy", "lasting server"),
        ("models", "has no registry"),
        ("prune", "is no workspace"),
        ("run --device gpu", "device = 'gpu'"),
    ],
)
def test_a_mistake_is_refused_in_one_line_before_anything_is_written(tmp_path, words, message):
    (line,) = shapehd_cli(*words.split(), cwd=tmp_path, status=1).stderr.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_server_that_is_down_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
            assert name in shapehd_cli("run", cwd=tmp_path, env={name: url}, status=1).stderr


def test_a_mistyped_address_is_named(servers, tmp_path):
    no_api = servers | {"PREFECT_API_URL": servers["PREFECT_API_URL"].removesuffix("/api")}
    assert "ends in /api" in shapehd_cli("run", cwd=tmp_path, env=no_api, status=1).stderr
    no_store = servers | {"MLFLOW_TRACKING_URI": "sqlit:///team.db"}
    assert "sqlit" in shapehd_cli("run", cwd=tmp_path, env=no_store, status=1).stderr
