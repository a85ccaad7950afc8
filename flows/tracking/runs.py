"""MLflow runs: a parent for each command, and a child for each of its stages."""

import getpass
import json
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from PIL import Image

from shapehd.flows.orchestration import artifacts
from shapehd.flows.tracking.client import experiment_id, open_store, tracking_uri, ui_address
from shapehd.flows.tracking.outbox import Outbox, deliver_abandoned
from shapehd.progress import say
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_DELIVERY_SECONDS = 10

_current = ContextVar["Run | None"]("run", default=None)


class Run:
    """A run in progress. Logging to it never waits for MLflow, and never fails with it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._uri = workspace, tracking_uri(workspace)
        self.key = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        self.box = Outbox(_outboxes(workspace) / self.key)
        self._lock, self._is_late, self._parent = threading.Lock(), False, _current.get()
        self.id: str | None = None
        """MLflow's, once the run has arrived there."""
        self.experiment: str | None = None

    def log_params(self, params: Mapping[str, Any]) -> None:
        self.box.add("params", values=flatten(params))

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self.box.add("metrics", step=step, values={k: float(v) for k, v in metrics.items()})

    def log_dataset(self, data: Dataset, context: str) -> None:
        """Name the run's dataset. Its digest is the content id."""
        source = json.dumps({"uri": str(data.folder), "state": data.state})
        profile = json.dumps({"shapes": len(data.shapes), "views": int(data.shapes.views.sum())})
        dataset = {"name": "shapehd", "digest": data.id, "source_type": "local", "source": source}
        self.box.add("dataset", context=context, dataset=dataset | {"profile": profile})
        self.log_params({"dataset": data.id})

    def log_file(self, path: Path) -> None:
        shutil.copyfile(path, self.box.files / path.name)
        self.box.add("file", name=path.name)

    def log_image(self, image: Image.Image, name: str) -> None:
        image.save(self.box.files / name)
        self.box.add("file", name=name)

    def deliver(self) -> None:
        """Send all that is waiting, if the store can be reached."""
        if self._parent and not self._parent.id:
            self._parent.deliver()
        with self._lock:
            if not self.box.folder.exists():
                return
            try:
                client = open_store(self._uri)
                self.experiment = self.experiment or experiment_id(client)
                if not self.id:
                    deliver_late(self._workspace)
                self.id, self._is_late = self.box.deliver(client, self.experiment), False
            except Exception as error:  # Each kind of store has errors of its own.
                if not self._is_late:
                    reason = str(error).partition("\n")[0]
                    say(f"What is logged is kept, and goes to MLflow when it is back: {reason}")
                self._is_late = True


def current_run() -> Run:
    run = _current.get()
    assert run
    return run


def is_tracked() -> bool:
    return _current.get() is not None


@contextmanager
def tracked_run(
    workspace: Workspace, name: str, params: Mapping[str, Any], parent: str | None = None
) -> Iterator[Run]:
    """Start a run, under the one in progress or the one whose key is `parent`.

    It and the Prefect run link to each other.
    """
    run, status = Run(workspace), "FAILED"
    run.box.files.mkdir(parents=True)
    with run.box.writing:
        parent = current_run().key if is_tracked() else parent
        tags = {"mlflow.user": getpass.getuser(), **artifacts.link_back()}
        tags |= {key: str(params[key]) for key in ("preset", "meshes") if params.get(key)}
        tags["workspace"] = str(workspace.root)
        run.box.add("start", name=name, parent=parent, tags=tags)
        run.log_params(params)
        with workspace.startup_lock():  # Two runs must not make a new store's tables at once.
            run.deliver()
        if run.id and (address := ui_address(workspace)):
            artifacts.link(f"{address}/#/experiments/{run.experiment}/runs/{run.id}", name)
        token = _current.set(run)
        try:
            with artifacts.every(_DELIVERY_SECONDS, run.deliver), artifacts.showing_progress():
                yield run
            status = "FINISHED"
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            raise
        finally:
            _current.reset(token)
            run.box.add("end", status=status)
            run.deliver()


def deliver_late(workspace: Workspace) -> None:
    """Deliver what earlier commands had to leave."""

    def deliver(box: Outbox) -> None:
        client = open_store(tracking_uri(workspace))
        with suppress(MlflowException, OSError, LookupError):  # One run must not hold up the rest.
            box.deliver(client, experiment_id(client))

    deliver_abandoned(_outboxes(workspace), deliver)


def flatten(params: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in params.items():
        key = prefix + safe_name(name)
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: str(value)}
    return flat


def safe_name(name: str) -> str:
    """Return a user's name for something, in the letters that MLflow allows in a key."""
    return "".join(letter if letter.isalnum() or letter in "_- " else "_" for letter in name)[:80]


def _outboxes(workspace: Workspace) -> Path:
    """Each store has a folder, so that no run arrives at another than it was meant for."""
    uri = tracking_uri(workspace)
    return workspace.outbox / (
        "own" if uri.endswith(str(workspace.mlflow_db)) else fingerprint(uri)
    )
