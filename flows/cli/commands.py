"""The commands that run a flow, and what they print."""

import json
import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapehd import open_dataset
from shapehd.errors import ShapeHDError
from shapehd.flows.cli.options import settings_of
from shapehd.flows.cli.printing import command, short
from shapehd.flows.orchestration.catalogue import BUILDING, flow_named
from shapehd.machine import starting_up
from shapehd.meshes.tree import check_root
from shapehd.progress import say
from shapehd.workspace import Workspace

if TYPE_CHECKING:
    from shapehd.flows.check import Checked
    from shapehd.flows.evaluate import Evaluation

_PASSED_ON = ("stage", "refine", "model", "against", "pix3d", "pascal3d", "categories", "parts")


def run_flow_command(arguments: Namespace) -> None:
    workspace = Workspace(arguments.workspace)
    result = _run_flow(arguments, workspace)
    if getattr(arguments, "json", False):
        print(json.dumps(result.summary, indent=2))
    elif arguments.command in ("run", "evaluate", "ablate"):
        _print_evaluation(result, arguments.workspace)
    elif arguments.command == "check":
        _print_check(result)
    elif arguments.command == "train":
        print(f"The weights are in {short(workspace.checkpoints)}.")
        if arguments.stage in (None, workspace.config().stages[-1]):
            print(f"Next: {command(arguments.workspace, 'evaluate')}")
    else:
        from shapehd.flows.dataset import describe

        print(describe(result))
        print(f"Pictures: {short(workspace.reports / 'dataset.png')}")
        if getattr(arguments, "prune", False):
            from shapehd.store.states import prune

            with workspace.locked("dataset"), workspace.locked("models"):
                print(f"Freed {prune(open_dataset(workspace.root)) / 1e6:,.1f} MB")


def _run_flow(arguments: Namespace, workspace: Workspace) -> Any:
    from shapehd.flows.orchestration.local_server import prefect_server

    # What can be refused is refused before any server starts.
    name = "pipeline" if arguments.command == "run" else arguments.command
    given: dict[str, Any] = {} if name == "check" else {"settings": settings_of(arguments)}
    config = workspace.config(given.get("settings"))
    if name in ("check", "train", "evaluate", "ablate"):
        open_dataset(workspace.root)
    else:
        if config.meshes:
            check_root(config.meshes)
        for folder in (config.render.hdri, config.render.photos):
            if folder and not folder.is_dir():
                raise ShapeHDError(f"{folder} is not a folder")
    given |= {key: value for key, value in vars(arguments).items() if key in _PASSED_ON and value}

    with ExitStack() as stack, redirect_stdout(sys.stderr):
        if name != "check":
            stack.enter_context(workspace.locked("dataset" if name in BUILDING else "models"))
        say(f"Starting Prefect and MLflow for {short(workspace.root)}")
        # Two commands must not make the two databases at once.
        with workspace.turn(), starting_up():
            wait = stack.enter_context(prefect_server(workspace))
            from shapehd.flows.tracking.client import connected, experiment_id

            flow = flow_named(name)
            with connected(workspace) as client:  # A new store is made while the server starts.
                experiment_id(client, workspace)
            wait()
        return flow(workspace=workspace.root, **given)


def _print_check(checked: "Checked") -> None:
    for shape_id, fault in checked.faults.items():
        print(f"{shape_id}: {fault}")
    print(f"{checked.shapes} shapes checked, {len(checked.faults)} bad")
    print(f"Pictures: {' '.join(map(short, checked.sheets))}")
    if checked.faults:
        sys.exit(1)


def _print_evaluation(evaluation: "Evaluation", workspace: Path) -> None:
    from shapehd.evaluation.report.page import EXAMPLE, PAGE
    from shapehd.evaluation.report.tables import text_tables
    from shapehd.flows.tracking.client import ui_address

    rank = (
        "the champion"
        if evaluation.champion == evaluation.version
        else f"version {evaluation.champion} is the champion"
    )
    print(
        f"\n{text_tables(evaluation.summary)}\n\n"
        f"Model:    version {evaluation.version} of shapehd ({rank}; {evaluation.verdict})\n"
        f"Report:   {short(evaluation.report / PAGE)}\n"
        f"Runs:     {ui_address(Workspace(workspace)) or command(workspace, 'serve')}"
    )
    if (example := evaluation.report / EXAMPLE).exists():
        print(
            f"Next:     {command(workspace, 'reconstruct', short(example), '--out', 'shape.glb')}"
        )
