"""Test, train and time shapehd on a GPU, within a budget. Run it again to go on where it stopped.

Each step's output is in OUT/<step>.log, and OUT/steps.json says how each ended.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from shapehd.config import make_config
from shapehd.files import write_json
from shapehd.machine import cuda_error

_ROOT, _SHAPEHD = Path(__file__).parents[1], Path(sys.executable).with_name("shapehd")

Command = list[object]


def steps(given: argparse.Namespace) -> dict[str, Command]:
    """Return the commands, the most important first."""
    out, preset = given.out, make_config({"preset": "gpu"})
    chairs, on_gpu = ["-w", out / "chairs"], ["--device", "cuda"]
    timed = [sys.executable, _ROOT / "benchmarks/run.py", "--gpu", "--json"]
    commands: dict[str, Command] = {
        "tests": [sys.executable, "-m", "pytest", _ROOT / "tests/gpu", _ROOT / "tests/models"],
        "demo": [_SHAPEHD, "run", "-w", out / "demo", *on_gpu],
    }
    if given.modelnet:
        source = [given.modelnet, "--categories=chair", "--split=source"]
        source += [f"--{n}={path}" for n in ("hdri", "photos") if (path := getattr(given, n))]
        lengths = [
            f"--set={stage}.steps={max(round(given.share * getattr(preset, stage).steps), 1)}"
            for stage in preset.stages
        ]
        commands["chairs"] = [_SHAPEHD, "run", *source, *chairs, "--preset=gpu", *lengths, *on_gpu]
        if given.pairs:
            photos = ["--pairs", given.pairs, "--categories=chair"]
            commands["photos"] = [_SHAPEHD, "evaluate", *chairs, *photos, *on_gpu]
    for name in ("train", "infer"):
        commands[name] = [*timed, name]
        commands[f"{name}-without-graphs"] = ["env", "SHAPEHD_CUDA_GRAPHS=0", *timed, name]
    shapes = chairs if given.modelnet else ["-w", out / "demo"]
    return commands | {"prior": [_SHAPEHD, "train", "prior", *shapes, "--preset=paper", *on_gpu]}


def run(command: Command, log: Path, seconds: float) -> str:
    """Return how a command ended. One that runs out of time is stopped, and can resume."""
    with (
        log.open("ab") as file,
        subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, start_new_session=True
        ) as process,
    ):
        try:
            return "failed" if process.wait(seconds) else "done"
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(process.pid, signal.SIGTERM)
            return "stopped"


def run_all(commands: dict[str, Command], out: Path, minutes: float) -> dict[str, dict]:
    """A failure does not hold up the later steps, since time on a GPU may be scarce."""
    out.mkdir(parents=True, exist_ok=True)
    record, deadline = out / "steps.json", time.monotonic() + 60 * minutes
    results = json.loads(record.read_bytes()) if record.exists() else {}
    for name, command in commands.items():
        if results.get(name, {}).get("ended") == "done":
            continue
        start = time.monotonic()
        ended = run(command, out / f"{name}.log", deadline - start)
        seconds = results.get(name, {}).get("seconds", 0) + round(time.monotonic() - start)
        results[name] = {"ended": ended, "seconds": seconds}
        write_json(record, results)
        print(f"{name}: {ended} after {seconds} s", flush=True)
        if ended == "stopped":
            break
    return results


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=lambda path: Path(path).resolve(), metavar="OUT")
    add("--modelnet", help="ModelNet's folder, on whose chairs the gpu preset is trained")
    add("--pairs", help="a pairs file of real photos, on which that model is scored")
    add("--hdri", help="a folder of HDR maps")
    add("--photos", help="a folder of background photos")
    add("--minutes", type=float, default=30, help="the budget (default: 30)")
    add("--share", type=float, default=0.1, help="of the gpu preset's steps (default: 0.1)")
    return parser.parse_args(words)


def main() -> None:
    given = parse()
    if error := cuda_error("cuda"):
        sys.exit(f"torch cannot use a GPU: {error}")
    results = run_all(steps(given), given.out, given.minutes)
    sys.exit(any(result["ended"] == "failed" for result in results.values()))


if __name__ == "__main__":
    main()
