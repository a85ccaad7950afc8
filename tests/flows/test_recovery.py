"""Damaged files, failing stores and small machines."""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import config_of, mlflow_runs, shapehd_cli, write_lopsided

import shapehd
from shapehd import machine
from shapehd.errors import ShapeHDError
from shapehd.flows.build.runners import gpu_workers
from shapehd.flows.orchestration.work_pools import host_lock
from shapehd.flows.tracking.client import check_artifact_store, experiment_id, open_store
from shapehd.flows.tracking.runs import deliver_late, tracked_run
from shapehd.models import device
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.training.trainer import Trainer
from shapehd.workspace import Workspace


def splits_in(workspace):
    ledger = pd.read_parquet(workspace / "dataset/splits.parquet")
    return sorted(ledger.astype(str).itertuples(index=False))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.usefixtures("flows")
@pytest.mark.parametrize(
    "names", ["shapes.parquet", "views.parquet dataset.json", "splits.parquet"]
)
def test_damaged_tables_are_written_again(workspace, data, names):
    from shapehd.flows.dataset import dataset

    ledger = splits_in(workspace)
    for name in names.split():
        truncate(next(workspace.glob(f"dataset/**/{name}")))
    assert dataset(workspace)["built"] == 0
    again = shapehd.open_dataset(workspace)
    assert again.id == data.id and again.views.equals(data.views)
    assert splits_in(workspace) == ledger


@pytest.mark.parametrize(
    "names", ["model.safetensors", "model.json", "model.json prior-*/weights.*"]
)
def test_a_damaged_model_or_checkpoint_is_made_again(workspace, data, model, names):
    for name in names.split():
        truncate(next(workspace.glob(f"[wc]*/**/{name}")))
    with pytest.raises(ShapeHDError, match="damaged"):
        shapehd.load_model(workspace)
    trainer = Trainer(Workspace(workspace), config_of(workspace), data)
    assert trainer.is_finished() == ("prior" not in names)
    trainer.train("prior")
    again = shapehd.load_model(workspace)
    torch.testing.assert_close(again.shape_net.state_dict(), model.shape_net.state_dict())


def test_a_damaged_database_is_named_in_one_line(workspace):
    truncate(workspace / "mlflow.db")
    (line,) = shapehd_cli("models", cwd=workspace.parent, status=1).stderr.splitlines()
    assert "mlflow.db is damaged" in line


def log_one_file(client, experiment, path):
    run = client.create_run(experiment).info.run_id
    client.log_artifact(run, path)
    return lambda: [file.path for file in client.list_artifacts(run)]


def test_a_shared_database_keeps_its_artifacts_and_is_never_taken_for_a_moved_one(
    workspace, tmp_path
):
    (tmp_path / "team/mlartifacts").mkdir(parents=True)
    shutil.copy(workspace / "mlflow.db", tmp_path / "team")
    client = open_store(uri := f"sqlite:///{tmp_path}/team/mlflow.db")
    old = mlflow_runs(uri)[1]["evaluate"].info.run_id
    assert "report.html" in [file.path for file in client.list_artifacts(old)]

    own = log_one_file(client, client.create_experiment("mine", f"{tmp_path}/mine"), __file__)
    ours = log_one_file(open_store(uri), experiment_id(client), __file__)
    assert own() == ours() == [Path(__file__).name]
    assert len(list(tmp_path.glob("team/mlartifacts/*/artifacts/*.py"))) == 1

    fresh = open_store(f"sqlite:///{tmp_path}/new.db")
    location = fresh.get_experiment(experiment_id(fresh)).artifact_location
    assert location == (tmp_path / "mlartifacts").as_uri()


def test_an_artifact_that_cannot_be_delivered_holds_up_nothing_and_arrives_later(workspace):
    def set_location(table, column, location):
        with sqlite3.connect(space.mlflow_db) as tables:
            tables.execute(f"update {table} set {column} = ?", [location])

    space = Workspace(workspace)
    check_artifact_store(space)
    set_location("experiments", "artifact_location", "nowhere://bucket")
    with pytest.raises(ShapeHDError, match="nowhere://bucket cannot be used"):
        check_artifact_store(space)
    for name in ("first", "second"):
        with tracked_run(space, name, {}) as run:
            run.log_file(Path(__file__))
            run.log_metrics({"loss": 1})
    _, runs = mlflow_runs(f"sqlite:///{space.mlflow_db}")
    for run in (runs["first"], runs["second"]):
        assert (run.info.status, run.data.metrics) == ("FINISHED", {"loss": 1})

    set_location("runs", "artifact_uri", (workspace / "elsewhere").as_uri())
    deliver_late(space)
    assert (workspace / "elsewhere" / Path(__file__).name).exists()
    assert not list(workspace.glob(".outbox/*/*"))


def test_registering_leaves_the_hosts_own_experiment_and_run_alone(project, model, tmp_path):
    folder = weights_folder(project / "workspace")
    script = f"""
import mlflow, pathlib, shapehd, sys
from shapehd.flows.registry.packaging import register
from shapehd.flows.tracking.client import connected
from shapehd.flows.tracking.runs import tracked_run
from shapehd.workspace import Workspace
mlflow.set_tracking_uri("sqlite:///mine.db")
mlflow.set_experiment("mine")
folder, space, path = pathlib.Path({str(folder)!r}), Workspace("w"), sys.path[:]
with mlflow.start_run() as mine, tracked_run(space, "a", dict()) as run, connected(space) as client:
    assert register(client, run, folder, shapehd.load_model(folder), dict()) == "1"
    assert mlflow.active_run() is mine and sys.path == path
print(shapehd.load_model("models:/shapehd/1").origin["id"])
"""
    run = shapehd_cli("-c", script, cwd=tmp_path, program=sys.executable)
    assert run.stdout.split()[-1] == model.origin["id"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set imagenet=/nowhere --preset cpu", "holds no ResNet-18"),
        ("--device cuda:99", "cannot use the device cuda:99"),
        ("--set network.shape_net=missing:Net", "cannot import missing:Net"),
        ("--hold-out typo", "has no 'typo'"),
    ],
)
def test_what_would_stop_a_run_stops_it_before_anything_is_built(servers, tmp_path, words, message):
    write_lopsided(tmp_path / "meshes/jig/a.obj")
    words = ["run", "meshes", "--preset", "demo", *words.split()]
    assert message in shapehd_cli(*words, cwd=tmp_path, env=servers, status=1).stderr
    assert not list(tmp_path.rglob("*.arrow"))


def test_a_gpu_that_cannot_run_a_kernel_is_not_chosen(monkeypatch, capsys):
    if torch.cuda.is_available():
        pytest.skip("needs a torch whose kernels fail on the GPU, as a CPU build's do")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert device.select_device.__wrapped__("auto") == torch.device("cpu")
    assert "cannot use the GPU" in capsys.readouterr().err


@pytest.mark.parametrize(("free_mib", "workers"), [(7000, 3), (900, 1), (80_000, 16), ("N/A", 1)])
def test_as_many_workers_start_as_fit_on_the_gpu(tmp_path, monkeypatch, free_mib, workers):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {free_mib}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpu_workers() == workers


@pytest.mark.skipif(os.geteuid() or not shutil.which("flock"), reason="needs root, and flock")
def test_another_user_waits_for_a_gpus_lock_and_then_gets_it():
    def is_free():
        words = ["flock", "--nonblock", "--conflict-exit-code=9", f"/tmp/{name}", "true"]
        return {0: True, 9: False}[subprocess.run(words, user="nobody", cwd="/").returncode]

    umask = os.umask(0o077)
    try:
        with host_lock(name := f"shapehd-test-{os.getpid()}"):
            assert not is_free()
        assert is_free()
    finally:
        os.umask(umask)
        Path("/tmp", name).rmdir()


def test_a_containers_cpu_quota_counts():
    if machine.cores() < 2 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs two cores, and a mount namespace for a cgroup's files")
    script = """mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 > /sys/fs/cgroup/cpu.max &&
        "$0" -c 'import shapehd.machine as m; print(m.cores())'"""
    words = ["--mount", "sh", "-c", script, sys.executable]
    assert shapehd_cli(*words, cwd="/", program="unshare").stdout == "1\n"
