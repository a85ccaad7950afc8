"""The MLflow store that a workspace uses: its own, or the one that the environment names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from shapehd.errors import ShapeHDError
from shapehd.flows.orchestration.local_server import (
    require_answer,
    served_addresses,
    without_password,
)
from shapehd.flows.tracking.database import EXPERIMENT, artifact_folder, prepare_database
from shapehd.workspace import Workspace


class UnreachableError(ShapeHDError):
    """The tracking server does not answer, and may come back."""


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
        try:
            require_answer(
                f"{uri.rstrip('/')}/health", "the MLflow server in MLFLOW_TRACKING_URI", 10
            )
        except ShapeHDError as error:
            raise UnreachableError(error) from error
    elif database := _sqlite_file(uri):
        prepare_database(database)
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


def experiment_id(client: mlflow.MlflowClient) -> str:
    """Return the experiment's id. The first call makes it, and a new store's tables."""
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage != "active":
            raise ShapeHDError(
                f"MLflow's experiment {EXPERIMENT} was deleted: bring it back with "
                f"`mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment.experiment_id
    # Without this tag, MLflow's UI opens on its pages for language models.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(EXPERIMENT, _artifact_location(client.tracking_uri), tags)


def check_artifact_store(workspace: Workspace) -> None:
    """Fail now, and not after training, if the store could not take a model."""
    with suppress(UnreachableError), workspace.startup_lock(), connected(workspace) as client:
        location = client.get_experiment(experiment_id(client)).artifact_location
        try:
            get_artifact_repository(location).list_artifacts("probe")
        except Exception as error:  # Each kind of store has errors of its own.
            raise ShapeHDError(
                f"no model could be registered, since MLflow's artifact store "
                f"{without_password(location)} cannot be used: {error}"
            ) from error


def _artifact_location(uri: str) -> str | None:
    """Artifacts belong with their database, which several workspaces may share."""
    if uri.startswith(("http", "databricks")):
        return None  # A server has its own place for them.
    if database := _sqlite_file(uri):
        return artifact_folder(database).as_uri()
    default = Path.home() / ".local/share/shapehd/mlartifacts"
    return os.environ.get("MLFLOW_DEFAULT_ARTIFACT_ROOT") or default.as_uri()


def _sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")).resolve() if uri.startswith("sqlite:///") else None
