"""Training stages on a work pool of GPUs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock
from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, State

from shapehd.config import StageName
from shapehd.errors import ShapeHDError
from shapehd.progress import say
from shapehd.workspace import Workspace

_ATTEMPTS = 3
_POLL_SECONDS = 2
_SILENT_SECONDS = 60


@contextmanager
def one_gpu() -> Iterator[None]:
    """Have this process's GPU to itself, however many runs its worker takes at a time."""
    import torch

    if not torch.cuda.is_available():
        raise ShapeHDError("this stage was promised a GPU, and its worker has none")
    name = f"shapehd-{torch.cuda.get_device_properties(0).uuid}.lock"
    with FileLock(Path(tempfile.gettempdir(), name), mode=0o666):
        yield


@task(cache_policy=NO_CACHE, task_run_name="{stage} on {deployment}")
def train_remotely(
    deployment: str, stage: StageName, folder: Path, state: str, parent: str
) -> None:
    """Run a stage and wait. If its process or its host dies, it resumes from its checkpoint."""
    parameters = {"workspace": str(folder), "stage": stage, "state": state, "parent": parent}
    for _ in range(_ATTEMPTS):
        try:
            run: Any = run_deployment(
                deployment, parameters=parameters, flow_run_name=stage, timeout=0
            )
        except (ObjectNotFound, ValueError) as error:
            raise ShapeHDError(
                f"there is no deployment {deployment}: run `shapehd deploy`"
            ) from error
        if (end := _end_of(run.id, Workspace(folder))).is_completed():
            return
        if not end.is_crashed():
            break
        say(f"{stage} crashed: {end.message}")
    raise ShapeHDError(f"the {stage} stage ended as {end.name}: {end.message}")


def _end_of(run: UUID, workspace: Workspace) -> State:
    """A run whose host died stays `Running` for ever, but lets go of the workspace's lock."""
    heard = time.monotonic()
    with get_client(sync_client=True) as client:
        while not ((state := client.read_flow_run(run).state) and state.is_final()):
            if not (state and state.is_running()) or workspace.is_taken("models"):
                heard = time.monotonic()
            elif time.monotonic() - heard > _SILENT_SECONDS:
                client.set_flow_run_state(run, Crashed(message="Its process is gone."), force=True)
            time.sleep(_POLL_SECONDS)
    return state
