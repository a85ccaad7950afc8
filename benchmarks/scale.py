"""Time `shapehd dataset` as a whole command, and watch its memory, as the work grows."""

import argparse
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from shapehd import open_dataset
from shapehd.config import SourceConfig, make_config
from shapehd.flows.build.jobs import work_key
from shapehd.flows.build.plan import recipes_for
from shapehd.flows.tracking.runs import mlflow
from shapehd.geometry.cameras import Camera
from shapehd.meshes.digests import Digests
from shapehd.meshes.reader import REVISION, find_beside
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.seeds import random_for
from shapehd.store.shards import PARTS, Record, grid_row, view_row, write_shard
from shapehd.store.view import View
from shapehd.workspace import Workspace

Result = dict[str, Any]

_BESIDE = ["model_normalized.obj", "model_normalized.mtl", "../images/0.jpg", "../images/1.jpg"]
_UNREAD = ["model_normalized.json", "model_normalized.solid.binvox"]


def run(case: str, *words: object) -> Result:
    """Run the command, and return its time and the peak memory of its processes."""
    line = [Path(sys.executable).with_name("shapehd"), "dataset", "--preset", "cpu", *words]
    start, peaks = time.perf_counter(), {"main_MB": 0, "worker_MB": 0}
    command = psutil.Popen([*map(str, line)], stdout=subprocess.PIPE, text=True)
    while command.poll() is None:
        with suppress(psutil.Error):
            workers = [p for p in command.children() if "shapehd.flows.build.worker" in p.cmdline()]
            for name, group in zip(peaks, ([command], workers), strict=True):
                peaks[name] = max([peaks[name], *(p.memory_info().rss // 10**6 for p in group)])
        time.sleep(0.25)
    if command.returncode:
        sys.exit(f"{case}: the command failed")
    seconds, counts = time.perf_counter() - start, command.stdout.readline().strip()
    return {"case": case, "seconds": seconds, **peaks, "counts": counts}


def workers(meshes: Path, scratch: Path, options: list[str]) -> Iterator[Result]:
    for count in (1, 2):
        place = Workspace(scratch / str(count))
        result = run(f"{count} workers", meshes, "-w", place.root, "--workers", count, *options)
        (logged,) = mlflow.MlflowClient(f"sqlite:///{place.mlflow_db}").search_runs(["1"])
        yield result | {"build_seconds": logged.data.metrics["build_seconds"]}


def growth(meshes: Path, scratch: Path, options: list[str]) -> Iterator[Result]:
    """Build 200 shapes and 2,000, which are links to the meshes, each in a folder of its own."""
    sources = find_sources(Tree(meshes), SourceConfig()).sources
    order = random_for("growth").permutation(len(sources))
    for count in (200, 2000):
        (root := scratch / f"meshes-{count}/any").mkdir(parents=True)
        for index in range(count):
            mesh = meshes / sources[order[index % len(sources)]].path
            (root / str(index)).symlink_to(mesh.parent)
        yield run(f"{count} shapes", root.parent, "-w", scratch / str(count), *options)


def tables(shapes: int, scratch: Path) -> Iterator[Result]:
    """Rerun on a tree like ShapeNet's, whose shards have true records and empty pictures."""
    workspace, root, zips = Workspace(scratch / "workspace"), scratch / "meshes", scratch / "zips"
    zips.mkdir()
    for synset in (f"{3000000 + number:08}" for number in range(10)):
        with zipfile.ZipFile(zips / f"{synset}.zip", "w") as archive:
            for model in (f"{synset}/{synset}{index:024x}" for index in range(shapes // 10)):
                for name in (*_BESIDE, *_UNREAD):
                    path = (root / model / "models" / name).resolve()
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(model)
                    archive.write(path, path.relative_to(root))

    tree, digests, config = (
        Tree(root),
        Digests(scratch / "none"),
        make_config({"preset": "cpu"}),
    )
    sources, recipes = find_sources(tree, config.source).sources, recipes_for(config, digests)
    blank = np.zeros((256, 256)), np.zeros((256, 256, 3)), np.eye(3), np.eye(4)
    view = view_row(View(np.zeros((1, 1, 3), np.uint8), *blank), "white")
    rows = {
        "views": [view | {"view": n} | asdict(Camera(0, 0)) for n in range(20)],
        "grids": [grid_row(np.pad(np.ones((8, 8, 8), bool), 60))],
    }
    for start in range(0, len(sources), 32):
        for part in PARTS:
            batch = []
            for source in sources[start : start + 32]:
                record = Record(source.shape_id, work_key(recipes[part], source), {})
                record.revision = REVISION
                record.signature = random_for(source.shape_id).random(10).tolist()
                for name in _BESIDE if part == "views" else _BESIDE[:1]:
                    entry = find_beside(tree, source.path, name)
                    record.inputs[name] = entry.stamp, digests.of(tree, entry)
                batch.append((record, rows[part]))
            write_shard(workspace.dataset, part, batch)

    yield run("writing the tables", root, "-w", workspace.root)
    yield run("nothing changed", root, "-w", workspace.root)
    run("", zips, "-w", workspace.root)
    yield run("nothing changed, in zips", zips, "-w", workspace.root)
    start = time.perf_counter()
    views = open_dataset(workspace.root).views
    yield {
        "case": f"opening {len(views)} views",
        "seconds": time.perf_counter() - start,
        "main_MB": views.memory_usage(deep=True).sum() // 10**6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other options go to the command.")
    parser.add_argument("name", choices=("workers", "growth", "tables"))
    parser.add_argument("--meshes", type=Path, help="for workers and growth")
    parser.add_argument("--shapes", type=int, default=50_000, help="for tables")
    arguments, options = parser.parse_known_args()
    if arguments.name != "tables" and not arguments.meshes:
        parser.error(f"{arguments.name} needs --meshes")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.name == "tables":
            results = tables(arguments.shapes, Path(folder).resolve())
        else:
            measure = workers if arguments.name == "workers" else growth
            results = measure(arguments.meshes.resolve(), Path(folder), options)
        print(pd.DataFrame(results).to_string(index=False, na_rep="", float_format="%.1f"))


if __name__ == "__main__":
    main()
