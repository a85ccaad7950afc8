"""Starting the servers and deployments of `shapehd serve` and `shapehd deploy`."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass

import httpx

from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.flows.cli.printing import program
from shapehd.flows.orchestration.local_server import (
    has_server,
    listen,
    prefect_server,
    without_password,
)
from shapehd.flows.orchestration.subprocesses import child
from shapehd.machine import starting_up
from shapehd.meshes.tree import check_root
from shapehd.progress import say
from shapehd.settings.nested import Settings, flatten, nest, read_settings
from shapehd.settings.resolution import resolve
from shapehd.workspace import Workspace

_PREFECT_PORT, _MLFLOW_PORT = 4200, 5000
NOTIFY_VARIABLE = "SHAPEHD_NOTIFY"
"""It holds `--notify`'s URL, which any user could read among a process's arguments."""


@dataclass(frozen=True)
class Serving:
    """The arguments of `runner.run_deployments`."""

    folder: str
    name: str
    defaults: Settings
    schedule: str | None
    retrain: bool


def deployment_defaults(workspace: Workspace, given: Settings, scheduled: bool = False) -> Settings:
    """Check the settings that a deployment is given, and return them with absolute paths.

    A schedule keeps to the meshes that it starts with. Otherwise a run takes the workspace's.
    """
    resolved = resolve(workspace, given, builds=["grids"] * ("meshes" in given or scheduled))
    if scheduled and not resolved.config.meshes:
        raise ShapeHDError("--schedule needs --meshes, the folder to watch")
    if "meshes" in given and resolved.config.meshes:
        check_root(resolved.config.meshes)
    resolved.announce()
    checked, flat = flatten(resolved.config.model_dump(mode="json")), flatten(given)
    flat |= {("meshes",): None} if scheduled else {}
    return nest(
        {key: value if checked.get(key) is None else checked[key] for key, value in flat.items()}
    )


def serve(plan: Serving, port: int | None, mlflow_port: int | None, notify: str | None) -> None:
    workspace, notify = Workspace(plan.folder), notify or os.environ.get(NOTIFY_VARIABLE, "")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(workspace.locked("servers"))
        workspace.prefect.mkdir(exist_ok=True)
        workspace.serving.unlink(missing_ok=True)
        with workspace.startup_lock(), starting_up():
            wait = stack.enter_context(
                prefect_server(workspace, _PREFECT_PORT if port is None else port)
            )
            _check_schedule(plan.schedule)
            if notify:
                from shapehd.flows.orchestration.outcomes import notification_block

                notification_block(notify)
            address, wait_for_ui = _mlflow_ui(workspace, mlflow_port, stack)
            addresses = {"mlflow": address}
            wait()
            addresses["prefect"] = without_password(os.environ["PREFECT_API_URL"])
            write_json(workspace.serving, addresses)
        runner = stack.enter_context(
            child(
                "shapehd.flows.orchestration.runner",
                json.dumps(asdict(plan)),
                stdout=subprocess.PIPE,
                env=os.environ | {NOTIFY_VARIABLE: notify},
            )
        )
        assert runner.stdout
        if runner.stdout.readline():
            wait_for_ui()
            _announce(addresses, plan.name, plan.defaults.get("meshes"))
            for line in runner.stdout:
                say(line.decode(errors="replace").rstrip())
        raise ShapeHDError("the process that runs the deployments has ended")


def deploy(
    workspace: Workspace, given: Settings, cpu_pool: str, gpu_pool: str, needs_gpu: bool
) -> None:
    if not has_server(workspace):
        raise ShapeHDError(
            "workers need a lasting server: run `shapehd serve`, or set PREFECT_API_URL"
        )
    # Otherwise a worker of the CPU pool would choose the preset that suits itself.
    in_file = read_settings(workspace.settings_file) if workspace.settings_file.exists() else {}
    for_gpu = {"preset": "gpu"} if needs_gpu and "preset" not in in_file else {}
    defaults = deployment_defaults(workspace, for_gpu | given)
    with prefect_server(workspace) as wait:
        wait()
        from shapehd.flows.orchestration import deployments

        names = deployments.deploy(workspace, cpu_pool, gpu_pool, needs_gpu, defaults)
    start = f"{_prefect(os.environ['PREFECT_API_URL'])} worker start --pool"
    print(
        f"Deployments:   {' '.join(names)}\n"
        f"On a CPU host: {start} {shlex.quote(cpu_pool)}\n"
        f"For each GPU:  CUDA_VISIBLE_DEVICES=0 {start} {shlex.quote(gpu_pool)} --limit 1"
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
        experiment_id(client)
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


def _announce(addresses: dict[str, str], name: str, meshes: str | None) -> None:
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
