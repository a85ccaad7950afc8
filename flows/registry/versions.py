"""The model registry: versions of `shapehd`, and the alias `champion`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from shapehd.errors import ShapeHDError
from shapehd.flows.tracking.client import connected
from shapehd.models.storage.catalogue import weights_folder
from shapehd.workspace import Workspace

NAME = "shapehd"
ALIAS = "champion"
CHAMPION = f"models:/{NAME}@{ALIAS}"

_EARLIER = "earlier_champions"


@contextmanager
def opened(workspace: Workspace) -> Iterator[MlflowClient]:
    """Connect to a registry that exists. Reading must not leave an empty store behind."""
    if not mlflow.is_tracking_uri_set() and not workspace.mlflow_db.exists():
        raise ShapeHDError(f"{workspace.root} has no registry, and MLFLOW_TRACKING_URI is not set")
    with connected(workspace) as client:
        yield client


@contextmanager
def model_folder(source: str | Path, workspace: Workspace) -> Iterator[Path]:
    """Yield the weights folder of a `models:/` address, a workspace, or a model's name or id.

    None of the code that is stored with a registered model is run.
    """
    if not str(source).startswith("models:/"):
        yield weights_folder(source, workspace)
        return
    with tempfile.TemporaryDirectory() as scratch:
        with opened(workspace):
            try:
                folder = Path(mlflow.artifacts.download_artifacts(str(source), dst_path=scratch))
                flavor = mlflow.models.Model.load(folder).flavors["python_function"]
                folder /= flavor["artifacts"]["weights"]["path"]
            except (MlflowException, OSError, KeyError, ImportError) as error:
                raise ShapeHDError(f"cannot load {source}: {error}") from error
        yield folder


def has_versions(client: MlflowClient) -> bool:
    return bool(client.search_registered_models(f"name = '{NAME}'"))


def champion_of(client: MlflowClient) -> str | None:
    holder = _registered(client).aliases.get(ALIAS)
    return None if holder is None else str(holder)


def versions(client: MlflowClient) -> list[dict[str, Any]]:
    """Describe each version, from the oldest."""
    champion = champion_of(client)
    return [
        {
            "version": int(version.version),
            "champion": str(version.version) == champion,
            "created": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
            **version.tags,
        }
        for version in sorted(
            client.search_model_versions(f"name = '{NAME}'"), key=lambda v: int(v.version)
        )
    ]


def promote(client: MlflowClient, version: str) -> None:
    if version not in (known := [str(row["version"]) for row in versions(client)]):
        raise ShapeHDError(f"{NAME} has no version {version}, only {', '.join(known)}")
    if (holder := champion_of(client)) and holder != version:
        client.set_registered_model_tag(NAME, _EARLIER, " ".join([*_earlier(client)[-99:], holder]))
    client.set_registered_model_alias(NAME, ALIAS, version)


def roll_back(client: MlflowClient) -> str:
    """Give the alias back to the version that held it before, and return that."""
    others = {str(row["version"]) for row in versions(client) if not row["champion"]}
    if not (earlier := [version for version in _earlier(client) if version in others]):
        raise ShapeHDError("there is no earlier champion to go back to")
    client.set_registered_model_alias(NAME, ALIAS, earlier[-1])
    client.set_registered_model_tag(NAME, _EARLIER, " ".join(earlier[:-1]))
    return earlier[-1]


def _earlier(client: MlflowClient) -> list[str]:
    return _registered(client).tags.get(_EARLIER, "").split()


def _registered(client: MlflowClient) -> RegisteredModel:
    if not has_versions(client):
        raise ShapeHDError("no model is registered yet: run `shapehd evaluate`")
    return client.get_registered_model(NAME)
