"""Training stages on a work pool of GPUs."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, State

from shapehd.config import StageName
from shapehd.errors import ShapeHDError
from shapehd.machine import cuda_error
from shapehd.progress import say
from shapehd.settings.resolution import ResolvedSettings
from shapehd.workspace import Workspace

_ATTEMPTS = 3
_POLL_SECONDS = 2
_STARTING_TIMEOUTS = 5
"""A run may be `Pending` for this many times `host_timeout`, while its process starts."""


@contextmanager
def exclusive_gpu(device: str) -> Iterator[None]:
    """Have a GPU to this process alone, however many runs its worker takes at a time."""
    import torch

    if error := cuda_error(device := device if device.startswith("cuda") else "cuda"):
        raise ShapeHDError(f"this stage was promised a GPU, and its worker has none: {error}")
    with host_lock(f"shapehd-gpu-{torch.cuda.get_device_properties(device).uuid}"):
        yield


@contextmanager
def host_lock(name: str) -> Iterator[None]:
    """Wait for a lock that all of the host's users share.

    It is on a folder, which any user may open. Linux forbids opening another's file in /tmp for
    writing, whatever its permissions.
    """
    folder = Path(tempfile.gettempdir(), name)
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@task(cache_policy=NO_CACHE, task_run_name="{stage} on {deployment}")
def train_remotely(
    deployment: str,
    stage: StageName,
    folder: Path,
    state: str,
    parent: str,
    resolved: ResolvedSettings,
) -> None:
    """Run a stage and wait. If its process or its host dies, it resumes from its checkpoint."""
    parameters: dict[str, Any] = {
        "workspace": str(folder),
        "stage": stage,
        "state": state,
        "parent": parent,
    }
    parameters["resolved"] = resolved.model_dump(mode="json")
    for _ in range(_ATTEMPTS):
        try:
            run: Any = run_deployment(
                deployment, parameters=parameters, flow_run_name=stage, timeout=0
            )
        except (ObjectNotFound, ValueError) as error:
            raise ShapeHDError(
                f"there is no deployment {deployment}: run `shapehd deploy`"
            ) from error
        if (end := _end_of(run.id, Workspace(folder), resolved.config.host_timeout)).is_completed():
            return
        if not end.is_crashed():
            break
        say(f"{stage} crashed: {end.message}")
    raise ShapeHDError(f"the {stage} stage ended as {end.name}: {end.message}")


def _end_of(run: UUID, workspace: Workspace, timeout: float) -> State:
    """A run whose host died keeps its state for ever, but lets go of the workspace's lock."""
    heard, before = time.monotonic(), None
    with get_client(sync_client=True) as client:
        while not ((state := client.read_flow_run(run).state) and state.is_final()):
            if (
                not state
                or state.is_scheduled()
                or state.id != before
                or workspace.is_locked("models")
            ):
                heard, before = time.monotonic(), state and state.id
            elif time.monotonic() - heard > timeout * (
                _STARTING_TIMEOUTS if state.is_pending() else 1
            ):
                silent: State = Crashed(
                    message=f"Its host has been silent for {timeout:g} seconds."
                )
                client.set_flow_run_state(run, silent, force=True)
            time.sleep(_POLL_SECONDS)
    return state
