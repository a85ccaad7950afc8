"""Building the dataset unattended: reruns, bad shapes, interruptions and a cluster."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from helpers import SHAPEHD, config_of, shapehd_cli, wait_until, write_lopsided
from PIL import Image

import shapehd
from shapehd.config import make_config
from shapehd.flows.build.jobs import Job, Setup
from shapehd.flows.build.plan import recipes_for
from shapehd.flows.build.supervisor import run_batch, stop_workers
from shapehd.meshes.digests import Digests
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.render.variant import FAST, SCALAR
from shapehd.settings.nested import merge
from shapehd.store.shards import read_records, shard_paths
from shapehd.store.states import prune

pytestmark = pytest.mark.usefixtures("flows")

SETTINGS = {"preset": "demo", "workers": 1, "render": {"views": 2}, "source": {"align": "never"}}
WORDS = ["dataset", "meshes", "--preset", "demo", "--views", "2", "--align", "never"]

# Every Python process runs this first. It strikes while a mesh is being opened.
MISHAPS = """
import ctypes, os, pathlib, resource, sys

def strike(event, arguments):
    if event == "open" and sys.argv[0].endswith("flows/build/worker.py"):
        order = pathlib.Path(f"{arguments[0]}.mishap")
        if order.exists():
            exec(order.read_text())

sys.addaudithook(strike)
"""


@pytest.fixture
def meshes(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(MISHAPS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return write_meshes(tmp_path / "meshes")


def write_meshes(root):
    for index in range(8):
        write_lopsided(root / f"jig/{index}.obj", index)
    return root


def build(meshes, workspace=None, flow="dataset", **settings):
    """Run a flow in this process, and return its counts and the dataset."""
    from shapehd.flows import dataset

    workspace = workspace or meshes.parent / "workspace"
    counts = getattr(dataset, flow)(workspace, meshes, settings=merge(SETTINGS, settings))
    return list(counts.values()), shapehd.open_dataset(workspace)


@pytest.fixture
def undisturbed(tmp_path_factory):
    """The content id of those meshes, built by one worker with nothing in its way."""
    folder = tmp_path_factory.getbasetemp() / "undisturbed"
    if not folder.exists():
        build(write_meshes(folder / "meshes"))
    return shapehd.open_dataset(folder / "workspace").id


def test_a_rerun_does_only_what_changed(meshes):
    mesh = meshes / "jig/0.obj"
    mesh.write_text("mtllib 0.mtl\nusemtl a\nvt 0 0\n" + mesh.read_text())
    counts, first = build(meshes)
    assert counts == [8, 8, 0, 0] and first.shapes.missing_files.tolist() == [1] + [0] * 7

    moved = shutil.copytree(meshes, meshes.with_name("moved"), copy_function=shutil.copy)
    counts, again = build(moved)
    assert counts == [8, 0, 8, 0] and again.state == first.state

    (meshes / "jig/0.mtl").write_text("newmtl a\nmap_Kd 0.png\n")
    for channel, color in enumerate(["red", "lime"]):
        Image.new("RGB", (2, 2), color).save(meshes / "jig/0.png")
        counts, data = build(meshes)
        view = data.view("jig/0.obj", 0)
        assert counts == [8, 1, 7, 0] and view.rgb[view.silhouette].mean(0).argmax() == channel
        assert data.id != first.id and data.places.grid_shard.equals(first.places.grid_shard)

    counts, reseeded = build(meshes, render={"seed": 1})
    assert counts == [8, 8, 0, 0] and reseeded.shapes.split.equals(first.shapes.split)
    assert first.view("jig/1.obj", 0).silhouette.any()
    assert prune(reseeded, []) > 0 and build(meshes, render={"seed": 1})[0] == [8, 0, 8, 0]
    assert len(shard_paths(first.folder, "views")) == reseeded.places.view_shard.nunique()


def test_bad_shapes_are_set_aside_and_cost_the_others_nothing(meshes, undisturbed):
    mishaps = {"1a": "ctypes.PyDLL(None).sleep(999)", "3a": "os.abort()"}
    for name, mishap in mishaps.items():
        write_lopsided(meshes / f"jig/{name}.obj", 20)
        (meshes / f"jig/{name}.obj.mishap").write_text(mishap)
    (meshes / "jig/4.obj.mishap").write_text("order.unlink(); os.kill(os.getpid(), 9)")
    (meshes / "jig/empty.obj").touch()
    (meshes / "jig/cut.off").write_text("OFF\n9 9 0\n0 0 0\n")
    os.mkfifo(meshes / "jig/pipe.obj")

    counts, data = build(meshes, workers=2, source={"seconds": 8, "align": "auto"})
    assert counts == [13, 8, 0, 5] and data.id == undisturbed
    causes = ["more than 8 seconds", "SIGABRT", "ends before", "no faces", "no plain file"]
    assert all(cause in reason for cause, reason in zip(causes, data.skipped.reason, strict=True))

    # They are not tried again until they change.
    for name in mishaps:
        (meshes / f"jig/{name}.obj.mishap").unlink()
    write_lopsided(meshes / "jig/3a.obj", 21)
    assert build(meshes, source={"seconds": 8})[0] == [13, 1, 8, 4]


def test_a_killed_build_and_a_failed_write_are_resumed(meshes, servers, undisturbed):
    place = {"cwd": meshes.parent, "env": os.environ | servers}
    (stall := meshes / "jig/3.obj.mishap").write_text("order.unlink(); sys.stdin.read()")
    with subprocess.Popen([SHAPEHD, *WORDS, "--workers", "1"], **place) as run:
        wait_until(lambda: not stall.exists())
        run.kill()

    # As on a full disk, a shard can be begun and not finished.
    full = "order.unlink(); resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    (meshes / "jig/6.obj.mishap").write_text(full)
    with pytest.raises(shapehd.ShapeHDError, match="too large"):
        build(meshes)
    (_, built, reused, _), data = build(meshes)
    assert built + reused == 8 and reused >= 4 and data.id == undisturbed
    assert not list(data.folder.rglob(".*"))


def test_a_source_that_has_gone_empty_wipes_nothing(meshes):
    write_lopsided(meshes / "hook/a.obj", 30)
    _, before = build(meshes, flow="voxelize")
    for path in list(meshes.glob("jig/*")):
        path.unlink()
    for message in ("had 8 shapes, and is now empty", "holds no mesh", "not a folder"):
        with pytest.raises(shapehd.ShapeHDError, match=message):
            build(meshes, flow="voxelize")
        assert shapehd.open_dataset(before.folder.parent).state == before.state
        shutil.rmtree(meshes, ignore_errors=True)
        if message != "holds no mesh":
            meshes.mkdir()


def test_a_dask_cluster_gives_the_same_dataset_though_a_worker_is_killed(
    meshes, servers, undisturbed, tmp_path
):
    dask, note = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    shared = ["--scheduler-file", note, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(psutil.Popen([dask, *words, *shared], cwd=tmp_path))
            stack.callback(lambda: process.poll() is None and process.kill())
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        wait_until(lambda: note.exists() and "address" in note.read_text())
        address = note.read_text().split('"address": "')[1].split('"')[0]
        (meshes / "jig/4.obj.mishap").write_text("order.unlink(); os.kill(os.getppid(), 9)")
        run = shapehd_cli(*WORDS, "--cluster", address, cwd=tmp_path, env=servers)
        assert "8 found, 8 built, 0 reused, 0 skipped" in run.stdout
        (survivor,) = (worker for worker in workers if worker.poll() is None)
        assert not survivor.children()
    assert shapehd.open_dataset(tmp_path / "workspace").id == undisturbed
    assert config_of(tmp_path / "workspace").cluster is None


@pytest.mark.usefixtures("fast_variant")
def test_a_mesh_is_blamed_only_for_what_also_happens_on_the_cpu(meshes, tmp_path):
    # The LLVM variant stands in for CUDA's, and the scalar one for the CPU's.
    on_gpu = f"sys.modules['mitsuba'].variant() == {FAST!r} and os.abort()"
    (meshes / "jig/0.obj.mishap").write_text(on_gpu)
    (meshes / "jig/1.obj.mishap").write_text("os.abort()")
    config = make_config({"render": {"views": 1, "samples": 1}})
    recipes = recipes_for(config, Digests(tmp_path / "digests.json"))
    setup = Setup("build", meshes, tmp_path / "dataset", config, recipes, FAST, SCALAR)
    sources = find_sources(Tree(meshes), config.source).sources[:3]
    try:
        outcome = run_batch(setup, [Job(source, ("views",)) for source in sources])
    finally:
        stop_workers(setup.build)
    assert list(outcome.skipped) == ["jig/1.obj"] and "on the CPU instead" in outcome.remarks[0]
    for kind, shape_ids in {"views": ["jig/0.obj", "jig/2.obj"], "skips": ["jig/1.obj"]}.items():
        assert sorted(record.shape_id for record in read_records(setup.folder, kind)) == shape_ids
