"""Where a build's tasks run: on threads of this machine, or on a Dask cluster."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from prefect.settings import get_current_settings
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.flows.build.supervisor import stop_workers
from shapehd.flows.orchestration.local_server import require_answer
from shapehd.machine import cores
from shapehd.render.variant import GPU, VARIANTS, best_variant

_MAX_GPU_WORKERS = 16
_GPU_MIB_A_WORKER = 2048
"""Each worker has a CUDA context and a wavefront of its own."""
_WAIT_SECONDS = 60
_TELEMETRY = "shapehd.flows.orchestration.telemetry"


@dataclass(frozen=True)
class Runner:
    tasks: TaskRunner[Any]
    workers: int
    variant: str | None
    cpu_variant: str | None


@contextmanager
def local_runner(build: str, config: Config, renders: bool) -> Iterator[Runner]:
    variant = best_variant(gpu=config.render.device == "auto") if renders else None
    workers = config.workers or (min(cores(), gpu_workers()) if variant == GPU else cores())
    with ThreadPoolTaskRunner[Any](workers) as tasks:
        try:
            yield Runner(tasks, workers, variant, best_variant() if variant == GPU else None)
        finally:
            stop_workers(build)


def gpu_workers() -> int:
    """Return how many workers fit in the free memory of the GPU that Mitsuba will use."""
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = [
        "nvidia-smi",
        f"--id={gpu}",
        "--query-gpu=memory.free",
        "--format=csv,noheader,nounits",
    ]
    free_mib = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    fitting = int(free_mib) // _GPU_MIB_A_WORKER if free_mib.isdigit() else 1
    return min(max(fitting, 1), _MAX_GPU_WORKERS)


@contextmanager
def cluster_runner(
    build: str, config: Config, renders: bool, shared: list[Path]
) -> Iterator[Runner]:
    """Connect to a scheduler, and check that its workers see the `shared` paths."""
    from prefect_dask import DaskTaskRunner

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        tasks = DaskTaskRunner(address=config.cluster, client_kwargs={"timeout": 10})
        try:
            client = stack.enter_context(tasks).client
        except (OSError, ValueError) as error:
            raise ShapeHDError(
                f"cannot reach the Dask scheduler {config.cluster}: {error}"
            ) from error
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            # Before anything there imports Prefect, this switches its telemetry off.
            for run in (client.run_on_scheduler, client.run):
                run(lambda: import_module(_TELEMETRY).disable_telemetry())
        except TimeoutError:
            raise ShapeHDError(f"the Dask scheduler {config.cluster} has no workers") from None
        except ImportError as error:
            raise ShapeHDError(f"the Dask cluster needs shapehd installed: {error}") from error
        gpu, api = config.render.device == "auto", get_current_settings().api.url
        variants = client.run(_try_host, metadata.version("shapehd"), shared, api, renders, gpu)
        # All use the one that the least able can, so that it does not matter who gets a shape.
        variant = max(variants.values(), key=VARIANTS.index) if renders else None
        on_cpu = (
            max(client.run(best_variant).values(), key=VARIANTS.index) if variant == GPU else None
        )
        try:
            yield Runner(tasks, sum(client.nthreads().values()), variant, on_cpu)
        finally:
            if client.status == "running":
                client.run(stop_workers, build, on_error="ignore")


def _try_host(version: str, shared: list[Path], api: str, renders: bool, gpu: bool) -> str | None:
    """Check a Dask worker's machine, and return its best variant."""
    if (theirs := metadata.version("shapehd")) != version:
        raise ShapeHDError(f"a Dask worker has shapehd {theirs}, and this is {version}")
    for path in shared:
        if not path.exists():
            raise ShapeHDError(f"a Dask worker cannot see {path}, which must be a shared folder")
    server = "Prefect from a Dask worker (other hosts need a shared server in PREFECT_API_URL)"
    require_answer(f"{api.rstrip('/')}/health", server)
    return best_variant(gpu=gpu) if renders else None
