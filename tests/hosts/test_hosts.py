"""Dask, work pools and `torchrun` across hosts, one of which is cut off midway.

They need root and iproute2. The pools also need PostgreSQL, boto3 and SeaweedFS's `weed`.
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import pytest
import torch
from helpers import SHAPEHD, TINY, answers, mlflow_runs, shapehd_cli, wait_until, write_lopsided
from network import ADDRESSES, Network
from safetensors.torch import load_file

import shapehd
from shapehd.models.storage.catalogue import weights_folder

pytestmark = pytest.mark.slow
OFFICE, BIN = ADDRESSES["office"], SHAPEHD.parent
API, TRACKING = f"http://{OFFICE}:4200/api", f"http://{OFFICE}:5000"
PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
LONGER = ["--set=shape.steps=300", "--set=finetune.steps=0", "--set=host_timeout=15"]


@pytest.fixture
def network(project, monkeypatch):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    for name in PROXIES:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with Network() as hosts:
        yield hosts


@pytest.fixture
def prefect(network, tmp_path):
    env = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_UI_ENABLED": "false"}
    with network.running("office", BIN / "prefect", "server", "start", "--host", OFFICE, env=env):
        wait_until(lambda: answers(f"{API}/health"))
        yield env | {"PREFECT_API_URL": API}


@pytest.fixture
def tracking(network, postgres, tmp_path):
    """The server of `mlflow/`, with its files in S3. Only it can reach that, and the database."""
    boto3 = pytest.importorskip("boto3")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    (folder := tmp_path / "weed").mkdir()
    weed = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-master.telemetry=false"]
    keys, s3 = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}, "http://127.0.0.1:8333"
    env = keys | {"MLFLOW_S3_ENDPOINT_URL": s3, "MLFLOW_ARTIFACTS_DESTINATION": "s3://team/shapehd"}
    env |= {"MLFLOW_BACKEND_STORE_URI": postgres, "MLFLOW_HOST": OFFICE, "MLFLOW_WORKERS": "1"}
    settings = Path(__file__).parents[2] / "mlflow/server.env"
    with (
        network.running("office", *weed, env=keys, stderr=subprocess.DEVNULL),
        network.running("office", BIN / "mlflow", "--env-file", settings, "server", env=env),
    ):
        wait_until(lambda: answers(f"{TRACKING}/health") and answers(f"{s3}/healthz"))
        store = boto3.client("s3", endpoint_url=s3, **{k.lower(): v for k, v in keys.items()})
        store.create_bucket(Bucket="team")
        yield lambda: [item["Key"] for item in store.list_objects_v2(Bucket="team")["Contents"]]


def assert_same_weights(*workspaces):
    weights = (load_file(weights_folder(each) / "model.safetensors") for each in workspaces)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def shape_stage_has_begun(workspace):
    return len(list(workspace.glob("checkpoints/shape-*/curves.jsonl"))) == 2


def test_dask_builds_the_same_dataset_when_a_host_is_cut_off(network, prefect, tmp_path):
    for number in range(24):
        write_lopsided(tmp_path / f"meshes/jig/{number}.ply", number)
    (tmp_path / "tiny.toml").write_text(TINY)
    build = ["dataset", "meshes", "--config=tiny.toml", "--align=never", "--views=20", "-w"]
    cluster, dask = f"tcp://{OFFICE}:8786", partial(network.running, cwd=tmp_path)
    worker = [BIN / "dask", "worker", cluster, "--nthreads=1", "--no-dashboard", "--no-nanny"]
    with (
        dask("office", BIN / "dask", "scheduler", "--host", OFFICE, "--no-dashboard"),
        dask("a", *worker),
        dask("b", *worker),
        dask("office", SHAPEHD, *build, "shared", "--cluster", cluster, env=prefect) as command,
    ):
        wait_until(lambda: len(list(tmp_path.glob("shared/dataset/views/*.arrow"))) > 1)
        network.connect("b", False)
        assert command.wait(240) == 0
    shapehd_cli(*build, "alone", cwd=tmp_path, env=prefect)
    shared, alone = (shapehd.open_dataset(tmp_path / name) for name in ("shared", "alone"))
    assert shared.id == alone.id and len(shared.shapes) == 24


def test_a_pools_stage_moves_to_another_host_and_its_model_runs_anywhere(
    network, prefect, tracking, workspace, tmp_path
):
    env = prefect | {"MLFLOW_TRACKING_URI": TRACKING, "PREFECT_WORKER_QUERY_SECONDS": "2"}
    alone = shutil.copytree(workspace, tmp_path / "alone")
    shapehd_cli("deploy", "--no-gpu", *LONGER, cwd=tmp_path, env=env)

    def worker(host, pool):
        words = [BIN / "prefect", "worker", "start", "--pool", pool, "--limit=1"]
        return network.running(host, *words, env=env, cwd=tmp_path)

    def runs(flow):
        wanted = {"flows": {"name": {"any_": [flow]}}, "sort": "START_TIME_ASC"}
        return httpx.post(f"{API}/flow_runs/filter", json=wanted, timeout=60).json()

    with worker("office", "cpu"), worker("b", "gpu"):
        submit = ["deployment", "run", "pipeline/cpu"]
        shapehd_cli(*submit, cwd=tmp_path, env=env, program=BIN / "prefect")
        wait_until(lambda: shape_stage_has_begun(workspace), 300)
        wait_until(lambda: "shapehd.heartbeat" in runs("train")[-1]["labels"])
        network.connect("b", False)
        with worker("a", "gpu"):
            wait_until(lambda: runs("pipeline")[0]["end_time"], 400)
    assert runs("pipeline")[0]["state_type"] == "COMPLETED"
    assert [run["state_type"] for run in runs("train")] == ["COMPLETED", "CRASHED", "COMPLETED"]
    assert "silent for 15 seconds" in runs("train")[1]["state"]["message"]
    bare = ["-m", "shapehd.models.train", "-w", alone, *LONGER]
    shapehd_cli(*bare, cwd=tmp_path, program=sys.executable)
    assert_same_weights(workspace, alone)
    assert {run.info.status for run in mlflow_runs(TRACKING)[1].values()} <= {"FINISHED", "KILLED"}
    assert any(key.endswith("model.safetensors") for key in tracking())

    fetch = ["artifacts", "download", "-u", "models:/shapehd@champion", "-d", "model"]
    shapehd_cli(*fetch, cwd=tmp_path, env=env, program=BIN / "mlflow")
    network.leave()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "new"], check=True)
    python = partial(shapehd_cli, cwd=tmp_path, program=tmp_path / "new/bin/python")
    python(
        "-m", "pip", "install", "-q", "--no-compile", "-r", "model/requirements.txt", env=PROXIES
    )
    script = "import mlflow; served = mlflow.pyfunc.load_model('model')\n"
    python("-Ic", script + "assert served.predict(served.input_example)['shape'][0][:4] == b'glTF'")


def test_torchrun_gives_up_on_a_silent_host_and_then_resumes(network, workspace, tmp_path):
    alone = shutil.copytree(workspace, tmp_path / "alone")
    train = ["-m", "shapehd.models.train", *LONGER, "-w"]

    def node(rank):
        words = ["--nnodes=2", f"--node-rank={rank}", f"--master-addr={ADDRESSES['a']}"]
        words = [BIN / "torchrun", *words, *train, workspace]
        env = {"GLOO_SOCKET_IFNAME": "eth0"}
        return network.running("ab"[rank], *words, env=env, stderr=subprocess.PIPE, text=True)

    with node(0) as first, node(1) as second:
        wait_until(lambda: shape_stage_has_begun(workspace))
        network.connect("b", False)
        for process in (first, second):
            assert "has not answered in 15 seconds" in process.communicate(timeout=90)[1]
    network.connect("b", True)
    with node(0) as first, node(1) as second:
        assert first.communicate(timeout=300) and first.returncode == second.wait(60) == 0
    on_one_host = ["--master-addr=127.0.0.1", "--nproc-per-node=2", *train, alone]
    shapehd_cli(*on_one_host, cwd=tmp_path, program=BIN / "torchrun")
    assert_same_weights(workspace, alone)
