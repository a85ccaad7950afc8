import ast
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import trimesh

from shapehd.geometry.frames import to_world
from shapehd.meshes.mesh import Mesh, load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.tree import Tree
from shapehd.settings.resolution import resolve
from shapehd.workspace import Workspace

SHAPEHD = Path(sys.executable).with_name("shapehd")

TINY = """
preset = "demo"
source = { samples = 2 }
render = { views = 6, samples = 2 }
network = { encoder_width = 8, code_size = 16, decoder_widths = [16, 8, 8], lift = true }
sketch = { steps = 80, batch = 4, learning_rate = 0.01 }
shape = { steps = 80, batch = 4, learning_rate = 0.01 }
prior = { steps = 6, batch = 2 }
finetune = { steps = 6, batch = 4 }
evaluate = { views = 3 }
"""


def shapehd_cli(*words, cwd, env=None, status=0, program=SHAPEHD):
    run = subprocess.run(
        [program, *map(str, words)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert run.returncode == status, run.stderr
    assert "Traceback" not in run.stderr
    return run


def config_of(workspace, changes=None):
    return resolve(Workspace(workspace), changes or {}).config


def wait_until(condition, seconds=120):
    deadline = (asked := time.monotonic()) + seconds
    while not condition():
        assert asked < deadline
        time.sleep(min(0.05 + 10 * (time.monotonic() - asked), 1))  # Asking a server slows it.
        asked = time.monotonic()


def load_source(root, source):
    return load_mesh(Reader(Tree(root), source.path), source.up, source.front)


def box(low, high):
    return trimesh.creation.box(bounds=[low, high]).triangles


def lopsided(seed=0):
    """Three unequal arms and a knob, so that no turn or mirror maps the shape onto itself."""
    a, b, c = np.array([4, 3, 2]) + np.random.default_rng(seed).uniform(0, 0.5, 3)
    # No two faces share a plane, in which it would be chance which of them a ray meets.
    arms = [
        box((0, 0, 0), (a, 1, 1)),
        box((0.1,) * 3, (0.9, b, 0.9)),
        box((0.2,) * 3, (0.8, 0.8, c)),
    ]
    return np.concatenate([*arms, box((3, 0.5, 0.05), (3.9, 2, 0.5))])


def write_triangles(path, triangles):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)).export(path)


def write_lopsided(path, seed=0):
    write_triangles(path, lopsided(seed))


def plain_mesh(triangles, color=(200, 200, 200), normalise=False):
    triangles = to_world(triangles, "y", "-z") if normalise else np.float32(triangles)
    count = len(triangles)
    texture = np.array([[color]], np.uint8)
    return Mesh(triangles, np.zeros((count, 2, 3, 2), "f4"), np.zeros((count, 2), int), (texture,))


def processes_in(folder):
    """Return the command lines of the processes whose working folder is `folder`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder:
                found.append((process / "cmdline").read_text().replace("\0", " "))
        except OSError:
            continue
    return found


def mlflow_runs(uri):
    import mlflow

    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("shapehd").experiment_id])
    return client, {run.info.run_name: run for run in runs}  # The oldest of each name.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def block(*sides):
    grid = np.zeros((128,) * 3, np.float32)
    grid[tuple(slice(*side) for side in sides)] = 1
    return grid


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.HTTPError:
        return False


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)
