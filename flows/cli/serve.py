"""The `serve` and `deploy` commands."""

import json
import os
import shlex
import signal
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.flows.cli.options import settings_of
from shapehd.flows.cli.printing import program
from shapehd.flows.orchestration.local_server import (
    listen,
    prefect_server,
    served_addresses,
    without_password,
)
from shapehd.flows.orchestration.subprocesses import child
from shapehd.machine import starting_up
from shapehd.meshes.tree import check_root
from shapehd.progress import say
from shapehd.workspace import Workspace

_PREFECT_PORT, _MLFLOW_PORT = 4200, 5000


def serve(arguments: Namespace) -> None:
    workspace, settings = Workspace(arguments.workspace), settings_of(arguments)
    config = workspace.config(settings)
    if config.meshes and "meshes" in settings:
        check_root(config.meshes)
    if arguments.retrain and not arguments.schedule:
        raise ShapeHDError("--retrain goes with --schedule")
    if arguments.schedule and not config.meshes:
        raise ShapeHDError("--schedule needs --meshes, the folder to watch")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(workspace.locked("servers"))
        workspace.prefect.mkdir(exist_ok=True)
        workspace.serving.unlink(missing_ok=True)
        with workspace.turn(), starting_up():
            port = _PREFECT_PORT if arguments.port is None else arguments.port
            wait = stack.enter_context(prefect_server(workspace, port))
            _check_schedule(arguments.schedule)
            address, wait_for_ui = _mlflow_ui(workspace, arguments.mlflow_port, stack)
            addresses = {"mlflow": address}
            wait()
            addresses["prefect"] = without_password(os.environ["PREFECT_API_URL"])
            write_json(workspace.serving, addresses)
        workspace.keep(settings)
        # With no default here, a run takes the folder that the workspace has by then.
        meshes = str(config.meshes) if "meshes" in settings or arguments.schedule else None
        plan = {"folder": str(workspace.root), "meshes": meshes}
        plan |= {name: getattr(arguments, name) for name in ("name", "schedule", "retrain")}
        runner = stack.enter_context(
            child("shapehd.flows.orchestration.runner", json.dumps(plan), stdout=subprocess.PIPE)
        )
        assert runner.stdout
        if runner.stdout.readline():
            wait_for_ui()
            _announce(addresses, arguments.name, config.meshes)
            for line in runner.stdout:
                say(line.decode(errors="replace").rstrip())
        raise ShapeHDError("the process that runs the deployments has ended")


def deploy(arguments: Namespace) -> None:
    workspace, settings = Workspace(arguments.workspace), settings_of(arguments)
    if not os.environ.get("PREFECT_API_URL") and not served_addresses(workspace):
        raise ShapeHDError(
            "workers need a lasting server: run `shapehd serve`, or set PREFECT_API_URL"
        )
    # Otherwise a worker of the CPU pool would choose the preset that suits itself.
    for_gpu = {} if workspace.has_preset() or arguments.no_gpu else {"preset": "paper"}
    workspace.config(for_gpu | settings)
    with prefect_server(workspace) as wait:
        wait()
        from shapehd.flows.orchestration import deployments

        pools = arguments.cpu_pool, arguments.gpu_pool
        names = deployments.deploy(workspace, *pools, needs_gpu=not arguments.no_gpu)
    workspace.keep(for_gpu | settings)
    start = f"{_prefect(os.environ['PREFECT_API_URL'])} worker start --pool"
    print(
        f"Deployments:   {' '.join(names)}\n"
        f"On a CPU host: {start} {shlex.quote(pools[0])}\n"
        f"For each GPU:  CUDA_VISIBLE_DEVICES=0 {start} {shlex.quote(pools[1])} --limit 1"
    )


def _check_schedule(schedule: str | None) -> None:
    from prefect.schedules import Cron

    try:
        _ = schedule is None or Cron(schedule)
    except ValueError:
        message = f"{schedule!r} is no cron schedule, such as '0 3 * * *' for 03:00 UTC every day"
        raise ShapeHDError(message) from None


def _mlflow_ui(
    workspace: Workspace, port: int | None, stack: ExitStack
) -> tuple[str, Callable[[], None]]:
    """Start a UI unless the store is a server. Return its address, and a way to wait for it."""
    from shapehd.flows.tracking.client import connected, experiment_id, ui_address

    with connected(workspace) as client:
        experiment_id(client, workspace)
    if address := ui_address(workspace):
        return address, lambda: None
    try:
        listener = listen(_MLFLOW_PORT if port is None else port, "--mlflow-port")
    except ShapeHDError:
        if port is not None:
            raise
        listener = listen(0, "--mlflow-port")
    with listener:
        port = listener.getsockname()[1]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": client.tracking_uri,  # Not an argument: it may hold a password.
        "MLFLOW_ARTIFACTS_DESTINATION": str(workspace.mlflow_artifacts),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    words = ["server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    log = stack.enter_context((log_path := workspace.prefect / "mlflow.log").open("wb"))
    server = stack.enter_context(
        child("mlflow", *words, env=os.environ | settings, stdout=log, stderr=log)
    )

    def wait() -> None:
        while server.poll() is None:
            with suppress(httpx.HTTPError):
                httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                return
            time.sleep(0.2)
        raise ShapeHDError(f"MLflow's UI did not start: see {log_path}")

    return f"http://127.0.0.1:{port}", wait


def _announce(addresses: dict[str, str], name: str, meshes: Path | None) -> None:
    from prefect.settings import get_current_settings

    words = ["deployment", "run", f"dataset/{name}", *["-p", f"meshes={meshes}"] * bool(meshes)]
    print(
        f"Prefect: {without_password(get_current_settings().ui_url or '')}\n"
        f"MLflow:  {addresses['mlflow']}\n"
        f"Try:     {_prefect(addresses['prefect'])} {shlex.join(words)} --watch",
        flush=True,
    )
    say("Serving. Ctrl-C stops everything.")


def _prefect(api: str) -> str:
    return f"PREFECT_API_URL={shlex.quote(without_password(api))} {shlex.quote(program('prefect'))}"
