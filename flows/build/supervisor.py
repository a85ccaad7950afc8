"""Running batches of shapes in child processes, so that a crash or a hang costs one shape.

Each thread, here or in a Dask worker, keeps its child from one batch to the next, because starting
one takes seconds.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from shapehd.errors import ShapeHDError
from shapehd.flows.build.jobs import Job, Setup, work_key
from shapehd.store.shards import Record, write_shard

_workers: dict[tuple[str, int, str | None], "_Worker"] = {}
"""By build, thread and variant."""
_stopped: set[str] = set()
_lock = threading.Lock()


class WorkerError(ShapeHDError):
    """A worker process died outside of any shape."""


@dataclass
class Outcome:
    shapes: int
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each, by path."""
    remarks: list[str] = field(default_factory=list)


def run_batch(setup: Setup, jobs: list[Job]) -> Outcome:
    """Store the shards of a batch, and a record of each skip that another try would not cure.

    A worker on a GPU aborts when memory runs out, through no fault of its mesh. So whatever fails
    there is built again on the CPU, and only that can blame a mesh.
    """
    if not setup.cpu_variant:
        return _run_batch(setup, jobs, blame=True)
    try:
        outcome = _run_batch(setup, jobs, blame=False)
    except WorkerError as error:
        outcome = Outcome(len(jobs), {job.source.path: str(error) for job in jobs})
    if failed := [job for job in jobs if job.source.path in outcome.skipped]:
        on_cpu = _run_batch(replace(setup, variant=setup.cpu_variant), failed, blame=True)
        remarks = outcome.remarks + on_cpu.remarks
        if len(on_cpu.skipped) < len(failed):
            remarks.append("Some shapes failed on the GPU, and were rendered on the CPU instead")
        return Outcome(len(jobs), on_cpu.skipped, remarks)
    return outcome


def _run_batch(setup: Setup, jobs: list[Job], blame: bool) -> Outcome:
    outcome, deaths = Outcome(len(jobs)), Counter[str | None]()
    while jobs := [job for job in jobs if job.source.path not in outcome.skipped]:
        worker = _worker(setup)
        worker.send(jobs)
        for job in jobs:
            answer, path = worker.receive(), job.source.path
            deaths[path] += "died" in answer
            # Something else may have ended the process, so a shape gets a second chance.
            if "skipped" in answer or answer.get("hung") or deaths[path] > 1:
                outcome.skipped[path] = answer.get("skipped") or answer["died"]
                if answer["lasting"] and blame:
                    key = work_key(setup.recipes["skips"], job.source)
                    record = Record(job.source.shape_id, key, worker.inputs)
                    record.reason = outcome.skipped[path]
                    write_shard(setup.folder, "skips", [(record, [])])
            if "died" in answer:
                break  # The rest of the batch died with it, and starts again.
        else:
            if "died" not in (answer := worker.receive()):
                outcome.remarks = answer["remarks"]
                break
            deaths[None] += 1
            if deaths[None] > 1:
                raise WorkerError(f"a worker could not store its shapes: {answer['died']}")
    return outcome


def stop_workers(build: str) -> None:
    """End this process's children for a build, even in the middle of a batch."""
    with _lock:
        _stopped.add(build)
        ended = [_workers.pop(key) for key in list(_workers) if key[0] == build]
    for worker in ended:
        worker.process.kill()
        worker.process.wait()


def _worker(setup: Setup) -> "_Worker":
    key = setup.build, threading.get_ident(), setup.variant
    for _ in range(2):
        with _lock:
            if setup.build in _stopped:
                raise ShapeHDError("the build was stopped")
            if key in _workers and _workers[key].process.poll() is None:
                return _workers[key]
            worker = _workers[key] = _Worker(setup)
        worker.send(setup)
        if "died" not in (answer := worker.receive()):
            return worker
    raise WorkerError(f"a worker could not start: {answer['died']}")


class _Worker:
    def __init__(self, setup: Setup) -> None:
        self.seconds = setup.config.source.seconds
        self.inputs: dict[str, Any] = {}
        """The files that it has reported since the answer before last."""
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shapehd.flows.build.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Or Ctrl-C would look like a mesh that crashes.
        )

    def send(self, message: Setup | list[Job]) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `receive` finds out why.
            self.process.stdin.write(to_json(message) + b"\n")
            self.process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        """Return the next answer, or how the process `died`."""
        assert self.process.stdout
        self.inputs = {}
        while (line := self.process.stdout.readline()).endswith(b"\n"):
            answer: dict[str, Any] = json.loads(line)
            if "failed" in answer:
                raise ShapeHDError(answer["failed"])
            if "file" not in answer:
                return answer
            self.inputs[answer["file"]] = answer["seen"] and tuple(answer["seen"])
        return self._death()

    def _death(self) -> dict[str, Any]:
        status = self.process.wait()
        self.log.seek(0)
        log = self.log.read().decode(errors="replace").strip()
        if "Timeout (" in log:
            cause = f"it took more than {self.seconds:g} seconds (source.seconds)"
            return {"died": cause, "hung": True, "lasting": bool(self.inputs)}
        how = signal.Signals(-status).name if status < 0 else f"status {status}"
        cause = f"the process ended with {how}. {log.rpartition(chr(10))[2]}".strip()
        # A lack of memory, which ends in SIGKILL or an exception, may pass.
        is_crash = -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGILL)
        return {"died": cause, "lasting": is_crash and bool(self.inputs)}
