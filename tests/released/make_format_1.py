"""Write `format_1.tar.xz`, a small workspace of format 1, into the current folder.

Run it in an empty folder, with commit 7f5bc89 installed. The archive is never written again: a
later format gets an archive of its own.
"""

import os
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # Predictions in fp32, which every CPU can repeat.

import numpy as np
import trimesh

import shapehd
from shapehd.models import loop
from shapehd.models.train import Training
from shapehd.workspace import Workspace

SETTINGS = """
preset = "demo"
render = { views = 2, samples = 2 }
network = { encoder_width = 8, code_size = 8, decoder_widths = [8, 8, 8], critic_widths = [4, 4, 4] }
sketch = { steps = 60, batch = 4, learning_rate = 0.01 }
shape = { steps = 60, batch = 4, learning_rate = 0.01 }
prior = { steps = 4, batch = 2 }
finetune = { steps = 4, batch = 4 }
"""


def cli(*words):
    subprocess.run(
        [sys.executable, "-c", "import shapehd.flows.cli as c; c.main()", *words], check=True
    )


def interrupt(step, _):
    if step == 4:
        raise KeyboardInterrupt


Path("meshes/bracket").mkdir(parents=True)
for number in range(4):
    boxes = [[(0, 0, 0), (4 + number / 3, 1, 1)], [(0.1, 0.1, 0.1), (0.9, 2, 3 - number / 3)]]
    parts = [trimesh.creation.box(bounds=bounds) for bounds in boxes]
    trimesh.util.concatenate(parts).export(f"meshes/bracket/{number}.off")
Path("tiny.toml").write_text(SETTINGS)

expected = {}
cli("run", "meshes", "--config", "tiny.toml", "--up=z", "--front=-y")
plain = shapehd.load_model()
cli("run", "--set", "network.lift=true", "--set", "finetune.steps=0")
data, workspace = shapehd.open_dataset(), Workspace("workspace")
view = data.view("bracket/0.off", 0)
for name, model in {"plain": plain, "lifted": shapehd.load_model()}.items():
    expected[f"{name}_id"] = model.origin["id"]
    shapes = {
        "image": model.reconstruct(view.rgb, view.silhouette),
        "depth": model.complete(view.ray_depth, kind="ray"),
    }
    expected |= {f"{name}_{kind}": s.occupancy[::8, ::8, ::8] for kind, s in shapes.items()}
expected |= {"dataset_id": data.id, "cells": data.occupancy("bracket/0.off").sum()}
expected |= {"rgb": view.rgb[::8, ::8], "ray_depth": view.ray_depth[::8, ::8]}
np.savez("expected.npz", **expected)

# A stage that was broken off after three of its six steps.
loop.CHECKPOINT_SECONDS = 0
config = workspace.config({"prior": {"steps": 6}, "finetune": {"steps": 4}})
with suppress(KeyboardInterrupt):
    Training(workspace, config, data).train("prior", interrupt)


def needed(member):
    """Prefect's history and the reports are not ours to read again, and are most of the size."""
    path = Path(member.name)
    is_report = "reports" in path.parts or path.suffix in (".html", ".png")
    if (is_report and "code" not in path.parts) or {".prefect", ".cache"} & set(path.parts):
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


with tarfile.open("format_1.tar.xz", "w:xz", preset=9) as archive:
    for name in ("expected.npz", "meshes", "workspace"):
        archive.add(name, filter=needed)
