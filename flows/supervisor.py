"""Running batches of shapes in child processes, so that a crash or a hang costs one shape."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

from pydantic_core import to_json

from shapehd.errors import ShapeHDError
from shapehd.flows.plan import Job, Setup


class Supervisor:
    """Keeps one worker for each thread that calls `run`, because starting one takes seconds."""

    def __init__(self, setup: Setup, on_shape: Callable[[], object]) -> None:
        self._setup = setup
        self._on_shape = on_shape
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = False

    def run(self, jobs: list[Job]) -> dict[str, str]:
        """Store the shards of a batch, and return why each skipped source was skipped."""
        skipped: dict[str, str] = {}
        counted: set[str] = set()
        while jobs := [job for job in jobs if job.source.path not in skipped]:
            worker = self._worker()
            worker.send(jobs)
            for job in jobs:
                answer = worker.receive()
                if job.source.path not in counted:
                    counted.add(job.source.path)
                    self._on_shape()
                if answer is None:
                    # The rest of the batch died with the worker, and starts again.
                    skipped[job.source.path] = worker.cause_of_death(self._setup)
                    break
                if "skipped" in answer:
                    skipped[job.source.path] = answer["skipped"]
            else:
                worker.confirm(self._setup)
                break
        return skipped

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers.values():
            worker.process.kill()
            worker.process.wait()

    def _worker(self) -> "_Worker":
        with self._lock:
            if self._closed:
                raise ShapeHDError("the build was stopped")
            worker = self._workers.get(threading.get_ident())
            if worker and worker.process.poll() is None:
                return worker
            worker = self._workers[threading.get_ident()] = _Worker()
        worker.send(self._setup)
        worker.confirm(self._setup)
        return worker


class _Worker:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "shapehd.flows.worker"],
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

    def receive(self) -> dict[str, str] | None:
        """Return the next answer, or None if the process has died."""
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            return None
        answer: dict[str, str] = json.loads(line)
        if "failed" in answer:
            raise ShapeHDError(answer["failed"])
        return answer

    def confirm(self, setup: Setup) -> None:
        """Wait for the end of a step that no single mesh can be blamed for."""
        if self.receive() is None:
            raise ShapeHDError(f"a worker stopped: {self.cause_of_death(setup)}")

    def cause_of_death(self, setup: Setup) -> str:
        status = self.process.wait()
        self.log.seek(0)
        log = self.log.read().decode(errors="replace").strip()
        if "Timeout (" in log:
            return f"it took more than {setup.config.source.seconds:g} seconds (source.seconds)"
        last_words = log.rpartition("\n")[2]
        return f"the process ended with status {status}. {last_words}".strip()
