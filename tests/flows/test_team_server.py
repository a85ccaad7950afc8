"""The shared tracking server of `mlflow/`, on PostgreSQL, and what happens when it goes down."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import mlflow
import pytest
from helpers import SHAPEHD, answers, free_port, mlflow_runs, shapehd_cli, wait_until

from shapehd.flows.orchestration.subprocesses import child
from shapehd.flows.tracking.runs import deliver_late
from shapehd.workspace import Workspace

SETTINGS = Path(__file__).parents[2] / "mlflow/server.env"


@pytest.mark.slow
def test_training_outlives_the_server_and_all_arrives_later(postgres, workspace, servers, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    own = {"MLFLOW_BACKEND_STORE_URI": postgres, "MLFLOW_PORT": str(port), "MLFLOW_WORKERS": "1"}
    server = partial(
        child, "mlflow", "--env-file", SETTINGS, "server", env=os.environ | own, cwd=tmp_path
    )
    env = servers | {"MLFLOW_TRACKING_URI": url}

    with server():
        wait_until(lambda: answers(f"{url}/health"))
        words = [SHAPEHD, "train", "--set", "shape.steps=90"]
        training = subprocess.Popen(
            words, cwd=tmp_path, env=os.environ | env, stderr=subprocess.PIPE, text=True
        )
        assert any(line.startswith("Training shape") for line in training.stderr)
        training.send_signal(signal.SIGSTOP)
    training.send_signal(signal.SIGCONT)
    assert "goes to MLflow when it is back" in training.communicate(timeout=300)[1]
    assert training.returncode == 0 and len(list(workspace.glob("weights/*/model.json"))) == 2

    with server():
        wait_until(lambda: answers(f"{url}/health"))
        assert (
            "version 1 of shapehd (the champion"
            in shapehd_cli("evaluate", cwd=tmp_path, env=env).stdout
        )
        client, runs = mlflow_runs(url)
        assert {name: run.info.status for name, run in runs.items()} == dict.fromkeys(
            ["train", "shape", "finetune", "evaluate"], "FINISHED"
        )
        shape = runs["shape"]
        assert shape.data.tags["mlflow.parentRunId"] == runs["train"].info.run_id
        curve = client.get_metric_history(shape.info.run_id, "loss")
        assert sorted(point.step for point in curve) == list(range(1, 91))
        assert [file.path for file in client.list_artifacts(shape.info.run_id)] == ["gallery.png"]
    assert list(tmp_path.glob("mlartifacts/**/model.safetensors"))
    assert not list(workspace.glob(".outbox/*/*"))


def test_a_killed_runs_figures_arrive_and_it_does_not_stay_running(workspace):
    script = """
import os, shapehd.flows.tracking.runs as tracking, shapehd.workspace as w
with tracking.tracked_run(w.Workspace("."), "doomed", {}) as run:
    run.log_metrics({"loss": 3}, 7)
    os.kill(os.getpid(), 9)
"""
    shapehd_cli("-c", script, cwd=workspace, program=sys.executable, status=-9)
    deliver_late(Workspace(workspace))
    run = mlflow_runs(f"sqlite:///{workspace}/mlflow.db")[1]["doomed"]
    assert (run.info.status, run.data.metrics) == ("KILLED", {"loss": 3})
    assert not mlflow.is_tracking_uri_set()


@pytest.mark.slow
def test_the_manuals_prefect_server_keeps_a_runs_lease_over_a_restart(tmp_path):
    manual = (SETTINGS.parents[1] / "docs/operating.md").read_text()
    (block,) = re.findall(r"```sh\n([^`]*prefect server start[^`]*)```", manual)
    env = os.environ | dict(re.findall(r"(PREFECT_\w+)=(\S+)", block))
    env |= {"PREFECT_HOME": str(tmp_path), "PREFECT_UI_ENABLED": "false"}
    api = f"http://127.0.0.1:{(port := free_port())}/api"

    @contextmanager
    def server():
        with child("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, env=env):
            wait_until(lambda: answers(f"{api}/health"))
            yield lambda path, **body: httpx.post(f"{api}/v2/concurrency_limits/{path}", json=body)

    with server() as post:
        post("", name="runs", limit=1).raise_for_status()
        lease = post("increment-with-lease", names=["runs"], slots=1).json()["lease_id"]
    with server() as post:
        assert post(f"leases/{lease}/renew", lease_duration=300).is_success
