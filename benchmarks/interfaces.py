"""Time each feature through each interface, on a small and a large input, start-up included.

`model` is a workspace, a weights folder or `pretrained`. `small` and `large` are folders of meshes.
"""

import argparse
import base64
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import shapehd.flows.orchestration.flow

import httpx
import numpy as np
import trimesh
from PIL import Image
from timing import side_by_side

import shapehd
from shapehd.config import RenderConfig
from shapehd.flows.orchestration.telemetry import ENVIRONMENT
from shapehd.flows.registry.packaging import register
from shapehd.flows.registry.versions import promote
from shapehd.flows.tracking.client import connected, tracking_uri
from shapehd.flows.tracking.runs import tracked_run
from shapehd.geometry.cameras import FOCAL_PX, pixel_directions, ray_length
from shapehd.geometry.frames import to_world
from shapehd.meshes.mesh import Mesh
from shapehd.models.model import Model
from shapehd.models.storage.catalogue import weights_folder
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.sampling import sample_specs
from shapehd.render.tracing import resolve_textures
from shapehd.render.variant import best_variant
from shapehd.render.views import render_views, use_variant
from shapehd.samples.varied.chairs import chair
from shapehd.samples.varied.draw import Draw
from shapehd.workspace import Workspace

Times = dict[str, float]

_PROGRAMS = Path(sys.executable).parent
_CHAMPION = "models:/shapehd@champion"
_SHORT = "sketch.steps = 50\nshape.steps = 50\nprior.steps = 10\nfinetune.steps = 10\n"
"""So few steps that what is around them shows."""
_CASES = [("small", "dataset"), ("small", "train"), ("small", "evaluate"), ("large", "dataset")]


def seconds(program: str, *words: object) -> float:
    start = time.perf_counter()
    subprocess.run([_PROGRAMS / program, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def server(program: str, *words: object, health: str, **env: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{(port := listener.getsockname()[1])}"
    line, quiet = [_PROGRAMS / program, *map(str, words), "--port", str(port)], subprocess.DEVNULL
    with subprocess.Popen(
        line, env=os.environ | env, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.HTTPError):
                    httpx.get(url + health).raise_for_status()
                    break
                time.sleep(0.5)
            yield url
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def shapes(source: str, photo: Path, scratch: Path) -> Iterator[tuple[str, Times]]:
    model, store = shapehd.load_model(source), Workspace(scratch / "registry")
    with tracked_run(store, "benchmark", {}) as run, connected(store) as client:
        promote(client, register(client, run, weights_folder(source), model, {}))
    rgb, scan, files = Image.open(photo).convert("RGB"), _scan(), dict[str, Path]()
    for size in [(512, 512), (6000, 4000)]:
        files[f"photo, {size[0]} x {size[1]}"] = file = scratch / f"{size[0]}.jpg"
        rgb.resize(size).save(file)
    for side in (256, 2048):
        files[f"depth, {side} x {side}"] = file = scratch / f"{side}.png"
        (resized := scan.resize((side, side), Image.Resampling.NEAREST)).save(file)
        z_depth, (rows, columns) = np.array(resized), np.nonzero(resized)
        rays = np.c_[columns - side / 2, rows - side / 2, np.full(len(rows), FOCAL_PX * side / 256)]
        files[f"{len(rows):,} points"] = file = file.with_suffix(".ply")
        trimesh.PointCloud(rays / rays[:, 2:] * z_depth[rows, columns, None]).export(file)
    words = ["models", "serve", "-m", _CHAMPION, "--env-manager=local"]
    with (
        server("mlflow", *words, health="/ping", MLFLOW_TRACKING_URI=tracking_uri(store)) as served,
        server("shapehd", "app", "--model", source, health="/") as app,
    ):
        timed = partial(one_shape, model, source, store.root, served, app)
        for case, file in files.items():
            yield case, timed([file])
        first = next(iter(files.values()))
        yield "three photos together", timed([first] * 3)
        if model.prior:
            yield "four variants of a photo", timed([first], variants=4)


def _scan() -> Image.Image:
    """Return the z-depth of a generated chair, in millimetres."""
    use_variant(best_variant(), 1)
    parts = chair(Draw(np.random.default_rng(1)))
    mesh = Mesh.plain(to_world(np.concatenate([solid for solid, _ in parts]), "y", "-z"))
    config = RenderConfig(elevation=(25, 25))
    specs = sample_specs("chair", [0], config, Backgrounds(config))
    (view,) = render_views(mesh, resolve_textures(mesh, np.random.default_rng(0)), specs, config)
    rays = pixel_directions(*np.indices(view.ray_depth.shape), view.intrinsics)
    return Image.fromarray((1000 * view.ray_depth / ray_length(rays)).astype("u2"))


def one_shape(
    model: Model,
    source: str,
    store: Path,
    served: str,
    app: str,
    files: list[Path],
    variants: int = 1,
) -> Times:
    """The served model takes one view, and gives one shape. The app gives one variant at a time."""
    kind, out = "image" if files[0].suffix == ".jpg" else "depth", store.parent / "out/shape.glb"

    def in_python() -> None:
        shape = (model.reconstruct if kind == "image" else model.complete)(files)
        for variant in shape.variants(variants):
            variant.save(out)

    uploads = [(kind, (file.name, file.read_bytes())) for file in files]
    rows = {"dataframe_records": [{kind: base64.b64encode(files[0].read_bytes()).decode()}]}
    with httpx.Client(timeout=60) as client:
        works = {"Python": in_python}
        if variants == 1:
            works["app"] = lambda: client.post(app, files=uploads).raise_for_status()
        if variants == len(files) == 1 and files[0].suffix != ".ply":
            works["served"] = lambda: client.post(
                f"{served}/invocations", json=rows
            ).raise_for_status()
        times = dict(
            zip(works, np.divide(side_by_side(*works.values(), seconds=1), 1000), strict=True)
        )
    words = ["reconstruct", *files, "--together", "--variants", variants, "-w", store, "--out", out]
    words += ["--overwrite", *["--depth"] * (kind == "depth"), "--model"]
    times["CLI"] = seconds("shapehd", *words, source)
    if files[0].stem == "512" and variants == len(files) == 1:
        times["CLI from the registry"] = seconds("shapehd", *words, _CHAMPION)
    return times


def flows(meshes: dict[str, Path], scratch: Path) -> Iterator[tuple[str, Times]]:
    def place(size: str, interface: str) -> Path:
        (folder := scratch / size / interface).mkdir(parents=True, exist_ok=True)
        settings = f"meshes = '{meshes[size]}'\npreset = 'demo'\n{_SHORT}"
        (folder / "settings.toml").write_text(settings)
        return folder

    alone = [seconds("shapehd", flow, "-w", place(size, "cli")) for size, flow in _CASES]
    ready = "/api/deployments/name/evaluate/local"
    with server("shapehd", "serve", "-w", scratch, "--mlflow-port", 0, health=ready) as url:
        os.environ.update(PREFECT_API_URL=f"{url}/api", PREFECT_HOME=str(scratch / "client"))
        script = "import sys, shapehd.flows.orchestration.flow_names as c\n"
        script += "c.flow_named(sys.argv[1])(sys.argv[2])"
        watched = partial(seconds, "prefect", "deployment", "run", "--watch", "--watch-interval=1")
        for (size, flow), cli in zip(_CASES, alone, strict=True):
            python = seconds("python", "-c", script, flow, place(size, "python"))
            deployed = watched(f"{flow}/local", "-p", f"workspace={place(size, 'deployed')}")
            yield f"{flow}, {size}", {"Python": python, "CLI": cli, "deployment": deployed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("photo", "small", "large"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--only", choices=("shapes", "flows"))
    given = parser.parse_args()
    os.environ.update(ENVIRONMENT, PATH=f"{_PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    print(f"--help: {seconds('shapehd', '--help'):.2f} s")
    with TemporaryDirectory() as scratch:
        parts = {
            "shapes": shapes(given.model, given.photo, Path(scratch)),
            "flows": flows({"small": given.small, "large": given.large}, Path(scratch)),
        }
        for part in [given.only] if given.only else parts:
            for case, times in parts[part]:
                figures = ", ".join(f"{name} {time:.3f} s" for name, time in times.items())
                print(f"{case}: {figures}", flush=True)


if __name__ == "__main__":
    main()
