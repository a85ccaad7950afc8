"""Training stages on a work pool of GPUs."""

import fcntl
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, State

from shapehd.config import StageName
from shapehd.errors import ShapeHDError
from shapehd.flows.orchestration.artifacts import every, flow_run
from shapehd.machine import cuda_error
from shapehd.progress import say
from shapehd.settings.resolution import ResolvedSettings

_ATTEMPTS = 3
_POLL_SECONDS = 2
_STARTING_TIMEOUTS = 5
"""A run's first heartbeat may take this many times `host_timeout`, while its process starts."""
_HEARTBEAT = "shapehd.heartbeat"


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
        if (end := _end_of(run.id, resolved.config.host_timeout)).is_completed():
            return
        if not end.is_crashed():
            break
        say(f"{stage} crashed: {end.message}")
    raise ShapeHDError(f"the {stage} stage ended as {end.name}: {end.message}")


@contextmanager
def heartbeat(timeout: float) -> Iterator[None]:
    """Tell the waiting pipeline that this stage is alive, and end the process once that fails.

    Its host may be cut off and still reach the disk. It must then let go of the workspace's lock,
    for the run that takes its place. That one goes on from the last checkpoint.
    """
    run, heard = flow_run().id, [time.monotonic()]

    def beat() -> None:
        with suppress(httpx.HTTPError, ObjectNotFound):
            client.update_flow_run_labels(run, {_HEARTBEAT: time.time()})
            if not ((state := client.read_flow_run(run).state) and state.is_crashed()):
                heard[0] = time.monotonic()

    def fence() -> None:
        if time.monotonic() - heard[0] > timeout:
            print(f"shapehd: cut off from Prefect for {timeout:g} seconds", file=sys.stderr)
            os._exit(1)

    with get_client(sync_client=True) as client, every(timeout / 6, beat), every(1, fence):
        yield


def _end_of(run: UUID, timeout: float) -> State:
    """A run whose host has died would keep its state for ever."""
    heard, before = time.monotonic(), None
    with get_client(sync_client=True) as client:
        while not ((state := (seen := client.read_flow_run(run)).state) and state.is_final()):
            sign = seen.state_id, seen.labels.get(_HEARTBEAT)
            patience = timeout * (_STARTING_TIMEOUTS if sign[1] is None else 1)
            if not state or state.is_scheduled() or sign != before:
                heard, before = time.monotonic(), sign
            elif time.monotonic() - heard > patience:
                silent: State = Crashed(message=f"Its host was silent for {patience:g} seconds.")
                client.set_flow_run_state(run, silent, force=True)
            time.sleep(_POLL_SECONDS)
    return state
