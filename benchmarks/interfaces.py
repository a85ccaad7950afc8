"""Time each feature through each interface, on a small and a large input, start-up included.

The workspace must have a champion, and is only read. `small` and `large` are folders of meshes.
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

import httpx
from PIL import Image
from timing import side_by_side

import shapehd
from shapehd.flows.orchestration.telemetry import ENVIRONMENT
from shapehd.models.model import Model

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


def shapes(workspace: Path, photo: Path, scratch: Path) -> Iterator[tuple[str, Times]]:
    data, model = shapehd.open_dataset(workspace), shapehd.load_model(workspace)
    ray_depth = data.eye_level_view(data.shapes.shape_id.iloc[-1]).ray_depth
    scan, rgb = Image.fromarray((1000 * ray_depth).astype("u2")), Image.open(photo).convert("RGB")
    inputs = {
        "photo, 512 x 512": rgb.resize((512, 512)),
        "photo, 6000 x 4000": rgb.resize((6000, 4000)),
        "depth, 256 x 256": scan,
        "depth, 2048 x 2048": scan.resize((2048, 2048), Image.Resampling.NEAREST),
    }
    words = ["models", "serve", "-m", _CHAMPION, "--env-manager=local"]
    store = f"sqlite:///{workspace}/mlflow.db"
    with server("mlflow", *words, health="/ping", MLFLOW_TRACKING_URI=store) as url:
        for case, image in inputs.items():
            image.save(file := scratch / ("scan.png" if "depth" in case else "photo.jpg"))
            yield case, one_shape(file, model, url, workspace)


def one_shape(file: Path, model: Model, url: str, workspace: Path) -> Times:
    is_depth, out = file.stem == "scan", file.with_suffix(".glb")
    rows = [{"depth" if is_depth else "image": base64.b64encode(file.read_bytes()).decode()}]
    with httpx.Client(base_url=url, timeout=60) as client:
        python, served = side_by_side(
            lambda: (model.complete if is_depth else model.reconstruct)(file).save(out),
            lambda: client.post("invocations", json={"dataframe_records": rows}).raise_for_status(),
            seconds=1,
        )
    words = ["reconstruct", file, "-w", workspace, "--out", out, *["--depth"] * is_depth]
    return {
        "Python": python / 1000,
        "served": served / 1000,
        "CLI": seconds("shapehd", *words),
        "CLI from the registry": seconds("shapehd", *words, "--model", _CHAMPION),
    }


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
    for name in ("workspace", "photo", "small", "large"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--only", choices=("shapes", "flows"))
    given = parser.parse_args()
    os.environ.update(ENVIRONMENT, PATH=f"{_PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    print(f"--help: {seconds('shapehd', '--help'):.2f} s")
    with TemporaryDirectory() as scratch:
        parts = {
            "shapes": shapes(given.workspace, given.photo, Path(scratch)),
            "flows": flows({"small": given.small, "large": given.large}, Path(scratch)),
        }
        for part in [given.only] if given.only else parts:
            for case, times in parts[part]:
                figures = ", ".join(f"{name} {time:.3f} s" for name, time in times.items())
                print(f"{case}: {figures}", flush=True)


if __name__ == "__main__":
    main()
