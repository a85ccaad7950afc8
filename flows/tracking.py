"""MLflow runs: a parent for each command, and a child for each of its stages."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mlflow
from mlflow import entities
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from shapehd.dataset import Dataset
from shapehd.errors import ShapeHDError
from shapehd.flows.server import require_answer
from shapehd.workspace import Workspace

EXPERIMENT = "shapehd"

_FLUSH_SECONDS = 10


def tracking_uri(workspace: Workspace) -> str:
    """Return the store that MLflow has been pointed at, or else the workspace's own."""
    if not mlflow.is_tracking_uri_set():
        return f"sqlite:///{workspace.mlflow_db}"
    uri = mlflow.get_tracking_uri()
    if uri.startswith(("http://", "https://")):
        require_answer(f"{uri.rstrip('/')}/health", "the MLflow server in MLFLOW_TRACKING_URI")
    return uri


@contextmanager
def connected(workspace: Workspace) -> Iterator[None]:
    """Point MLflow at `tracking_uri` for a while, so that another workspace can follow."""
    was_set, uri = mlflow.is_tracking_uri_set(), tracking_uri(workspace)
    if not was_set:
        mlflow.set_tracking_uri(uri)
    try:
        yield
    except MlflowException as error:
        raise ShapeHDError(f"MLflow: {error}") from error
    finally:
        if not was_set:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]


def experiment_id(workspace: Workspace) -> str:
    """Return the experiment's id while `connected`. The first call makes it, and the tables."""
    uri, client = mlflow.get_tracking_uri(), mlflow.MlflowClient()
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage != "active":
            raise ShapeHDError(
                f"MLflow's experiment {EXPERIMENT} was deleted: bring it back with "
                f"`mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment.experiment_id
    # A server has its own place for artifacts. A bare database would use the current folder.
    is_server = uri.startswith(("http", "databricks"))
    return client.create_experiment(
        EXPERIMENT, None if is_server else workspace.mlflow_artifacts.as_uri()
    )


@contextmanager
def tracked_run(workspace: Workspace, name: str, params: Mapping[str, Any]) -> Iterator[None]:
    """Start a run, as a child of the run in progress if there is one."""
    with (
        connected(workspace),
        mlflow.start_run(experiment_id=experiment_id(workspace), run_name=name, nested=True),
    ):
        mlflow.log_params(_flatten(params))
        yield


@contextmanager
def curves() -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yield a log for the training loop that writes in batches, which is 25 times faster."""
    run_id = _run_id()
    client, waiting, flushed = mlflow.MlflowClient(), list[Metric](), time.monotonic()

    def flush() -> None:
        nonlocal flushed
        client.log_batch(run_id, waiting)
        waiting.clear()
        flushed = time.monotonic()

    def log(step: int, figures: dict[str, float]) -> None:
        now = round(1000 * time.time())
        waiting.extend(Metric(name, value, now, step) for name, value in figures.items())
        if time.monotonic() - flushed > _FLUSH_SECONDS:
            flush()

    try:
        yield log
    finally:
        flush()


def log_dataset(data: Dataset, context: str) -> None:
    """Name the run's dataset. Its digest is the content id."""
    source = json.dumps({"uri": str(data.folder), "state": data.state})
    profile = json.dumps({"shapes": len(data.shapes), "views": int(data.shapes.views.sum())})
    dataset = entities.Dataset("shapehd", data.id, "local", source, profile=profile)
    used = entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", context)])
    mlflow.MlflowClient().log_inputs(_run_id(), [used])
    mlflow.log_param("dataset", data.id)


def _run_id() -> str:
    run = mlflow.active_run()
    assert run
    return run.info.run_id


def _flatten(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in params.items():
        nested = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat
