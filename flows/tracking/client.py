"""The MLflow store that a workspace uses: its own, or the one that the environment names."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException

from shapehd.errors import ShapeHDError
from shapehd.flows.orchestration.local_server import (
    require_answer,
    served_addresses,
    without_password,
)
from shapehd.workspace import Workspace

EXPERIMENT = "shapehd"

_PLACES = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
"""The columns in which MLflow keeps absolute paths."""


def tracking_uri(workspace: Workspace) -> str:
    if mlflow.is_tracking_uri_set():
        return mlflow.get_tracking_uri()
    return f"sqlite:///{workspace.mlflow_db}"


def ui_address(workspace: Workspace) -> str | None:
    """Return where a browser finds the store, if anywhere. It never holds a password."""
    if (uri := tracking_uri(workspace)).startswith(("http://", "https://")):
        return without_password(uri).rstrip("/")
    return served_addresses(workspace).get("mlflow")


def open_store(uri: str) -> mlflow.MlflowClient:
    """Return a client of a store that answers, and whose files are where it says they are."""
    if uri.startswith(("http://", "https://")):
        require_answer(f"{uri.rstrip('/')}/health", "the MLflow server in MLFLOW_TRACKING_URI", 10)
    elif uri.startswith("sqlite:///"):
        _follow_move(Path(uri.removeprefix("sqlite:///")).resolve())
    return mlflow.MlflowClient(uri)


@contextmanager
def connected(workspace: Workspace) -> Iterator[mlflow.MlflowClient]:
    """Point MLflow itself at the store for a while, so that another workspace can follow."""
    was_set, uri = mlflow.is_tracking_uri_set(), tracking_uri(workspace)
    if not was_set:
        mlflow.set_tracking_uri(uri)
    try:
        yield open_store(uri)
    except MlflowException as error:
        raise ShapeHDError(f"MLflow: {error}") from error
    finally:
        if not was_set:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]


def experiment_id(client: mlflow.MlflowClient, workspace: Workspace) -> str:
    """Return the experiment's id. The first call makes it, and a new store's tables."""
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage != "active":
            raise ShapeHDError(
                f"MLflow's experiment {EXPERIMENT} was deleted: bring it back with "
                f"`mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment.experiment_id
    # A server has its own place for artifacts. A bare database would use the current folder.
    is_server = client.tracking_uri.startswith(("http", "databricks"))
    place = None if is_server else workspace.mlflow_artifacts.as_uri()
    # Without this tag, MLflow's UI opens on its pages for language models.
    return client.create_experiment(
        EXPERIMENT, place, {"mlflow.experimentKind": "custom_model_development"}
    )


def _follow_move(database: Path) -> None:
    """If this is the store of a workspace that was moved or copied, point it at its own files."""
    workspace = Workspace(database.parent)
    if database != workspace.mlflow_db or not workspace.mlflow_artifacts.is_dir():
        return
    now = workspace.mlflow_artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as tables, tables:
        if not tables.execute("select 1 from sqlite_master where name = 'experiments'").fetchone():
            return
        query = "select artifact_location from experiments where name = ?"
        (before,) = tables.execute(query, [EXPERIMENT]).fetchone() or [now]
        if before == now or not before.startswith("file:"):
            return
        for table, column in _PLACES.items():
            tables.execute(f"update {table} set {column} = replace({column}, ?, ?)", [before, now])
