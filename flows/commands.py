"""The commands that run a flow, and what they print."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapehd import DEFAULT_WORKSPACE, open_dataset
from shapehd.config import Settings, merge
from shapehd.errors import ShapeHDError
from shapehd.meshes.tree import check_root
from shapehd.progress import say
from shapehd.workspace import Workspace, read_settings

if TYPE_CHECKING:
    from shapehd.flows.check import Checked
    from shapehd.flows.evaluate import Evaluation

_FLOW_OF = {
    "run": ("pipeline", "pipeline"),
    "dataset": ("dataset", "dataset"),
    "render": ("dataset", "render"),
    "voxelize": ("dataset", "voxelize"),
    "check": ("check", "check"),
    "train": ("train", "train"),
    "evaluate": ("evaluate", "evaluate"),
}
"""Each command's module and flow."""


def run_flow_command(arguments: Namespace) -> None:
    workspace = Workspace(arguments.workspace)
    result = _run_flow(arguments, workspace)
    if getattr(arguments, "json", False):
        print(json.dumps(result.summary, indent=2))
    elif arguments.command in ("run", "evaluate"):
        _print_evaluation(result, arguments.workspace)
    elif arguments.command == "check":
        _print_check(result)
    elif arguments.command == "train":
        print(f"The weights are in {_short(workspace.checkpoints)}.")
        if arguments.stage in (None, workspace.config().stages[-1]):
            print(f"Next: {_command(arguments.workspace, 'evaluate')}")
    else:
        from shapehd.flows.dataset import describe

        print(describe(result))
        print(f"Pictures: {_short(workspace.reports / 'dataset.png')}")
        if getattr(arguments, "prune", False):
            from shapehd.states import prune

            with workspace.locked("dataset"), workspace.locked("models"):
                print(f"Freed {prune(open_dataset(workspace.root)) / 1e6:,.1f} MB")


def _run_flow(arguments: Namespace, workspace: Workspace) -> Any:
    from shapehd.flows.server import prefect_server

    # What can be refused is refused before any server starts.
    module, name = _FLOW_OF[arguments.command]
    given: dict[str, Any] = {} if name == "check" else {"settings": _settings(arguments)}
    config = workspace.config(given.get("settings"))
    if name in ("check", "train", "evaluate"):
        open_dataset(workspace.root)
    else:
        if config.meshes:
            check_root(config.meshes)
        for folder in (config.render.hdri, config.render.photos):
            if folder and not folder.is_dir():
                raise ShapeHDError(f"{folder} is not a folder")
    if name == "train":
        given["stage"] = arguments.stage
    if name in ("pipeline", "evaluate"):
        given["refine"] = arguments.refine

    with ExitStack() as stack, redirect_stdout(sys.stderr):
        if name != "check":
            stack.enter_context(workspace.locked("dataset" if module == "dataset" else "models"))
        say(f"Starting Prefect and MLflow for {_short(workspace.root)}")
        with workspace.turn():  # Two commands must not make the two databases at once.
            wait = stack.enter_context(prefect_server(workspace))
            from shapehd.flows.tracking import connected, experiment_id

            flow = getattr(import_module(f"shapehd.flows.{module}"), name)
            with connected(workspace):
                experiment_id(workspace)  # A new store's tables are made while the server starts.
            wait()
        return flow(workspace=workspace.root, **given)


def _settings(arguments: Namespace) -> Settings:
    """Gather the settings given. A flag counts for more than `--set`, and that than `--config`."""
    layers = [read_settings(arguments.config)] if arguments.config else []
    for assignment in arguments.set:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ShapeHDError(f"--set takes NAME=VALUE, not {assignment!r}")
        value = text.strip("[]").split(",") if path.endswith("widths") else text
        layers.append(_nested(path, value))
    for assignment in getattr(arguments, "axes", None) or []:
        if not (match := re.fullmatch(r"(.+)=([^,]*),([^,]*)", assignment)):
            raise ShapeHDError(f"--axes takes CATEGORY=UP,FRONT, not {assignment!r}")
        category, up, front = (part.strip() or None for part in match.groups())
        layers.append({"source": {"axes": {category: {"up": up, "front": front}}}})
    for name, given in vars(arguments).items():
        if name.startswith("setting:") and given is not None:
            layers += [_nested(path, given) for path in name.removeprefix("setting:").split(",")]
    return merge(*layers)


def _nested(path: str, value: object) -> Settings:
    name, _, rest = path.partition(".")
    return {name: _nested(rest, value) if rest else value}


def _print_check(checked: "Checked") -> None:
    for shape_id, fault in checked.faults.items():
        print(f"{shape_id}: {fault}")
    print(f"{checked.shapes} shapes checked, {len(checked.faults)} bad")
    print(f"Pictures: {' '.join(map(_short, checked.sheets))}")
    if checked.faults:
        sys.exit(1)


def _print_evaluation(evaluation: "Evaluation", workspace: Path) -> None:
    from shapehd.evaluation.report import EXAMPLE, GALLERY, score_table

    rank = (
        "the champion"
        if evaluation.champion == evaluation.version
        else f"version {evaluation.champion} stays the champion"
    )
    store = f"sqlite:///{_short(Workspace(workspace).mlflow_db)}"
    curves = shlex.join([_program("mlflow"), "ui", "--backend-store-uri", store])
    if os.environ.get("MLFLOW_TRACKING_URI"):
        curves = "at MLFLOW_TRACKING_URI"  # Not spelled out: it may hold a password.
    example = _short(evaluation.report / EXAMPLE)
    print(
        f"\n{score_table(evaluation.summary)}\n\n"
        f"Model:    version {evaluation.version} of shapehd ({rank})\n"
        f"Pictures: {_short(evaluation.report / GALLERY)}\n"
        f"Curves:   {curves}\n"
        f"Next:     {_command(workspace, 'reconstruct', example, '--out', 'shape.glb')}"
    )


def _command(workspace: Path, *words: str) -> str:
    place = [] if workspace == DEFAULT_WORKSPACE else ["-w", str(workspace)]
    return shlex.join([_program("shapehd"), *words, *place])


def _program(name: str) -> str:
    """Return what runs one of this environment's programs, whether or not it is activated."""
    path = Path(sysconfig.get_path("scripts"), name)
    return name if shutil.which(name) == str(path) else _short(path)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
