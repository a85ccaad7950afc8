"""`shapehd serve` and `shapehd deploy`, driven as a Prefect user drives them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest
import torch
from helpers import (
    SHAPEHD,
    free_port,
    mlflow_runs,
    processes_in,
    shapehd_cli,
    wait_until,
    write_lopsided,
)

import shapehd
from shapehd.flows.orchestration.subprocesses import child

PREFECT = SHAPEHD.with_name("prefect")


@contextmanager
def serving(folder, *words, env=None):
    """Yield the process, and what it printed."""
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [SHAPEHD, "serve", "--mlflow-port", "0", *map(str, words)]
    with (
        (folder / "serve.log").open("a") as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            preexec_fn=heed,
        ) as process,
    ):
        try:
            lines = [process.stdout.readline().partition(":") for _ in range(3)]
            yield process, {name: value.strip() for name, _, value in lines}
        finally:
            process.kill()
            print((folder / "serve.log").read_text())


@pytest.fixture
def webhook():
    """A receiver of JSON, which is out of order at the first request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received += [body] * server.works
            self.send_response(200 if server.works else 500)
            self.end_headers()
            server.works = True

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        server.received, server.works = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def post(api, path, **body):
    """On SQLite, a write that meets another gets status 503, which Prefect's own client retries."""
    for _ in range(20):
        if (answer := httpx.post(f"{api}/{path}", json=body, timeout=60)).status_code != 503:
            break
    return answer


def submit(api, name, **parameters):
    deployment = httpx.get(f"{api}/deployments/name/{name}").json()["id"]
    return post(api, f"deployments/{deployment}/create_flow_run", parameters=parameters)


def runs_of(api, flow, *states):
    wanted = {"state": {"type": {"any_": states}}} if states else {}
    body = {"flows": {"name": {"any_": [flow]}}, "flow_runs": wanted, "sort": "START_TIME_ASC"}
    return post(api, "flow_runs/filter", **body).json()


def test_deployments_run_refuse_bad_parameters_and_resume_after_a_kill(
    workspace, tmp_path, webhook
):
    api = f"http://127.0.0.1:{(port := free_port())}/api"
    prefect = partial(
        shapehd_cli, "deployment", "run", program=PREFECT, cwd=tmp_path.parent,
        env={"PREFECT_API_URL": api, "PREFECT_HOME": str(tmp_path / "client")},
    )  # fmt: skip
    write_lopsided(tmp_path / "meshes/jig/a.ply")
    notify = ["--notify", webhook.url]
    with serving(tmp_path, "--port", port, *notify) as (process, printed):
        assert printed["Prefect"] == api.removesuffix("/api") and api in printed["Try"]
        assert (
            "<html"
            in httpx.get(
                printed["Prefect"], headers={"Accept": "text/html"}, follow_redirects=True
            ).text
        )
        for foreign in ({"Host": "rebound.test"}, {"Origin": "https://elsewhere.test"}):
            assert httpx.get(f"{api}/health", headers=foreign).status_code == 403
        names = {flow["name"] for flow in post(api, "flows/filter").json()}
        assert names == {"pipeline", "dataset", "render", "voxelize", "train", "evaluate"}
        for bad in [
            {"views": 0}, {"views": "many"}, {"meshes": "relative"}, {"preset": "huge"},
            {"settings": {"render": {"view": 3}}}, {"settings": {"shape": {"steps": -1}}},
        ]:  # fmt: skip
            assert submit(api, "dataset/local", **bad).is_client_error, bad

        watch = ["--watch", "--watch-interval", 1]
        prefect("dataset/local", "-p", "meshes=/nowhere", *watch, status=1)
        assert "/nowhere is not a folder" in runs_of(api, "dataset")[0]["state"]["message"]
        other = ["-p", f"workspace={tmp_path}/other", "-p", f"meshes={tmp_path}/meshes"]
        other += ["-p", "views=2", "-p", "preset=demo", "--flow-run-name", "my-run"]
        prefect("dataset/local", *other, *watch)
        failed, built = runs_of(api, "dataset")
        assert (failed["name"], built["name"]) == ("dataset: nowhere, demo", "my-run")
        assert {"shapehd", "source:meshes", "preset:demo"} < set(built["tags"])
        assert len(shapehd.open_dataset(tmp_path / "other").views) == 2

        shapehd_cli("check", cwd=tmp_path)
        (check,) = runs_of(api, "check", "COMPLETED")
        shown = post(
            api, "artifacts/filter", artifacts={"flow_run_id": {"any_": [check["id"]]}}
        ).json()
        assert {artifact["key"] for artifact in shown} >= {"shapehd-mlflow-check"}
        tracked = mlflow_runs(f"sqlite:///{workspace}/mlflow.db")[1]["check"]
        link = f"{printed['MLflow']}/#/experiments/1/runs/{tracked.info.run_id}"
        assert any(link in str(artifact["data"]) for artifact in shown)
        assert {artifact["data"] for artifact in shown if artifact["type"] == "progress"} == {100}
        assert (
            f"{printed['Prefect']}/runs/flow-run/{check['id']}"
            in tracked.data.tags["mlflow.note.content"]
        )

        submit(
            api, "train/local", stage="prior", settings={"prior": {"steps": 60}}
        ).raise_for_status()
        wait_until(lambda: len(list(workspace.glob("checkpoints/prior-*/curves.jsonl"))) == 2)
        process.kill()
    wait_until(lambda: not processes_in(tmp_path), 30)
    assert len(list(workspace.glob("checkpoints/prior-*/weights.safetensors"))) == 1

    with serving(tmp_path, "--port", port, *notify) as (process, _):
        submit(api, "evaluate/local")
        wait_until(lambda: runs_of(api, "train", "COMPLETED") and len(webhook.received) == 2)
        assert len(list(workspace.glob("checkpoints/prior-*/weights.safetensors"))) == 2
        submit(api, "train/local", stage="prior", settings={"prior": {"steps": 99999}})
        wait_until(lambda: runs_of(api, "train", "RUNNING"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0 and processes_in(tmp_path) == []
    # The hook refused the first attempt. Neither that nor the restart repeats a message.
    failure, verdict = webhook.received
    assert failure["subject"].endswith("dataset: nowhere, demo") and failed["id"] in failure["text"]
    assert "/nowhere is not a folder" in failure["body"]
    assert "version 1 of shapehd (the champion; it is the first)" in verdict["body"]
    log = (tmp_path / "serve.log").read_text()
    assert log.count("Failed after") == log.count(" s: my-run") == 1 and "secret" not in log


def test_a_notification_goes_through_apprise_or_is_refused(webhook):
    from shapehd.flows.orchestration.outcomes import notification_block

    for _ in range(2):
        notification_block(webhook.url.replace("http", "json")).notify('a "b" {{name}}', "subject")
    assert [(got["title"], got["message"]) for got in webhook.received] == [
        ("subject", 'a "b" {{name}}')
    ]
    with pytest.raises(shapehd.ShapeHDError, match="a webhook's URL"):
        notification_block("someone@example.test")


@pytest.mark.slow
def test_a_schedule_builds_just_the_new_mesh_and_retrains_only_then(
    workspace, servers, project, tmp_path
):
    api, meshes = (
        servers["PREFECT_API_URL"],
        shutil.copytree(project / "meshes", tmp_path / "meshes"),
    )
    shutil.copy(project / "workspace/reports/.evaluated", workspace / "reports")
    short = [
        f"--set={name}.steps={count}"
        for name, count in {"sketch": 2, "shape": 2, "finetune": 0}.items()
    ]
    words = [
        "--meshes",
        meshes,
        "--schedule",
        "* * * * * */10",
        "--retrain",
        "--name",
        "nightly",
        "--set=source.up=z",  # The copy is a new source, so the original's axes do not apply.
        "--set=source.front=-y",
        *short,
    ]
    env = {name: value for name, value in servers.items() if name.startswith("PREFECT")}

    began = round(1000 * time.time())

    def reruns():
        return [run for run in runs_of(api, "pipeline", "COMPLETED") if run["auto_scheduled"]]

    with serving(tmp_path, *words, env=env):
        wait_until(reruns)
        assert len(list(workspace.glob("weights/*/model.json"))) == 1
        write_lopsided(tmp_path / "new.ply", 9)
        (tmp_path / "new.ply").rename(meshes / "jig/new.ply")
        before = (workspace / "reports/.evaluated").read_text()
        wait_until(lambda: (workspace / "reports/.evaluated").read_text() != before, 240)
        done = len(reruns())
        wait_until(lambda: len(reruns()) > done + 1)
        times = [run[end] for run in reruns() for end in ("start_time", "end_time")]
    assert times == sorted(times)
    client, _ = mlflow_runs(f"sqlite:///{workspace}/mlflow.db")
    builds = client.search_runs(["1"], "run_name = 'dataset' and status = 'FINISHED'")
    assert [run.data.metrics["built"] for run in builds if run.data.metrics["built"]] == [1, 6]
    newest, first = client.search_model_versions(order_by=["version_number DESC"])
    assert newest.tags["started_from"] == first.tags["id"]
    assert len(client.search_runs(["1"], f"run_name = 'evaluate' and created > {began}")) == 1


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (line,) = shapehd_cli("serve", "--port", port, cwd=tmp_path, status=1).stderr.splitlines()
    assert f"port {port} (Address already in use)" in line


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a worker that has no GPU")
def test_stages_run_in_order_on_their_pool_and_a_killed_one_resumes(workspace, servers, tmp_path):
    api = servers["PREFECT_API_URL"]
    env = {name: value for name, value in servers.items() if name.startswith("PREFECT")}
    deploy = partial(shapehd_cli, "deploy", cwd=tmp_path, env=env)

    def worker(pool):
        quick = {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        return child(
            "prefect",
            "worker",
            "start",
            "--pool",
            pool,
            "--limit",
            1,
            env=os.environ | env | quick,
            cwd=tmp_path,
        )

    def end_of(run):
        assert run.is_success, run.text

        def state():
            return httpx.get(f"{api}/flow_runs/{run.json()['id']}").json()["state"]

        wait_until(lambda: state()["type"] in ("COMPLETED", "FAILED", "CRASHED"), 300)
        return state()

    short = ["--set", "finetune.steps=0", "--set", "shape.steps=150"]
    assert "train/gpu" in deploy(*short).stdout
    with worker("cpu"), worker("gpu") as gpu:
        failure = end_of(submit(api, "pipeline/cpu"))
        assert failure["type"] == "FAILED" and "promised a GPU" in failure["message"]

        deploy("--no-gpu", *short)
        pipeline = submit(api, "pipeline/cpu")
        wait_until(lambda: len(list(workspace.glob("checkpoints/shape-*/curves.jsonl"))) == 2, 200)
        for process in psutil.Process(gpu.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        assert end_of(pipeline)["type"] == "COMPLETED"
    stages = [run for run in runs_of(api, "train") if run["work_pool_name"] == "gpu"]
    assert [(run["name"], run["state_type"]) for run in stages] == [
        ("sketch", "FAILED"), ("sketch", "COMPLETED"), ("shape", "CRASHED"), ("shape", "COMPLETED"),
    ]  # fmt: skip
    client, _ = mlflow_runs(f"sqlite:///{workspace}/mlflow.db")
    latest = {run.info.run_name: run for run in client.search_runs(["1"])[::-1]}
    assert latest["shape"].data.tags["mlflow.parentRunId"] == latest["pipeline"].info.run_id
