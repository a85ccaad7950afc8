"""Running a flow from the command line, with the servers that it needs."""

import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import ExitStack, redirect_stdout
from typing import Any

from shapehd import open_dataset
from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.flows.cli.printing import short
from shapehd.flows.orchestration.flow_names import flow_named
from shapehd.flows.orchestration.local_server import prefect_server
from shapehd.machine import starting_up
from shapehd.meshes.tree import check_root
from shapehd.progress import say
from shapehd.settings.arguments import given_settings
from shapehd.settings.resolution import ResolvedSettings, resolve
from shapehd.workspace import Part, Workspace


def resolved_settings(
    arguments: Namespace, sections: Collection[str], builds: Sequence[str] = ()
) -> ResolvedSettings:
    """Resolve a command's settings, and refuse what can be refused before any server starts."""
    workspace = Workspace(arguments.workspace)
    resolved = resolve(workspace, given_settings(arguments), builds=builds)
    if builds:
        _check_inputs(resolved.config)
    else:
        open_dataset(workspace.root)
    resolved.announce(*sections)
    return resolved


def run_flow(name: str, arguments: Namespace, lock: Part | None, **parameters: Any) -> Any:
    """Run a flow. Unlike a deployment's run, it fails at once if another has the `lock`."""
    workspace = Workspace(arguments.workspace)
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        if lock:
            stack.enter_context(workspace.locked(lock))
        say(f"Starting Prefect and MLflow for {short(workspace.root)}")
        with workspace.startup_lock(), starting_up():
            wait = stack.enter_context(prefect_server(workspace))
            from shapehd.flows.tracking.client import connected, experiment_id

            flow = flow_named(name)
            with connected(workspace) as client:  # A new store is made while the server starts.
                experiment_id(client)
            wait()
        return flow(workspace=workspace.root, **parameters)


def _check_inputs(config: Config) -> None:
    if config.meshes:
        check_root(config.meshes)
    for folder in (config.render.hdri, config.render.photos):
        if folder and not folder.is_dir():
            raise ShapeHDError(f"{folder} is not a folder")
