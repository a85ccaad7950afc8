"""The model registry: versions of `shapehd`, and the alias `champion`."""

import hashlib
import io
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib.metadata import requires
from pathlib import Path

import mlflow
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.flows.tracking import connected
from shapehd.frames import GRID_SIZE
from shapehd.models.model import Model
from shapehd.workspace import Workspace

NAME = "shapehd"
ALIAS = "champion"

_NOT_FOR_INFERENCE = (
    "huggingface",
    "mapbox",
    "mitsuba",
    "numba",
    "prefect",
    "pycollada",
    "uvicorn",
)


def register(folder: Path, model: Model) -> str:
    """Return the version of the model in `folder`, and make one if it has none."""
    # Equal settings give other weights on other hardware, so the files decide what is the same.
    content = b"".join(path.read_bytes() for path in sorted(folder.glob("model.*")))
    tags = model.origin | {"sha256": hashlib.sha256(content).hexdigest()}
    query = f"name = '{NAME}' and tags.sha256 = '{tags['sha256']}'"
    if versions := mlflow.MlflowClient().search_model_versions(query):
        return str(versions[0].version)
    # The signature says all that an example would.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    logged = mlflow.pyfunc.log_model(
        name=NAME,
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"weights": str(folder)},
        code_paths=list(shapehd.__path__),  # The package is not on PyPI, so it travels along.
        signature=ModelSignature(
            Schema([TensorSpec(np.dtype(np.uint8), (-1, -1, -1, 3))]),
            Schema([TensorSpec(np.dtype(np.float32), (-1, *[GRID_SIZE] * 3))]),
        ),
        pip_requirements=[
            line
            for line in requires("shapehd") or []
            if "extra" not in line and not line.startswith(_NOT_FOR_INFERENCE)
        ],
    )
    with redirect_stderr(io.StringIO()):  # MLflow announces what our caller reports anyway.
        return str(mlflow.register_model(logged.model_uri, NAME, tags=tags).version)


def challenge(
    version: str, model: Model, beats: Callable[[Model], bool], workspace: Workspace
) -> str:
    """Make `version` the champion if it deserves it, and return the champion's version.

    A model of the user's meshes ranks above a model of the samples. Between two of a kind,
    `beats` decides.
    """
    client = mlflow.MlflowClient()
    if (holder := client.get_registered_model(NAME).aliases.get(ALIAS)) and str(holder) != version:
        champion = load_registered(f"models:/{NAME}/{holder}", workspace)
        alike = champion.origin["trained_on"] == model.origin["trained_on"]
        if not (beats(champion) if alike else model.origin["trained_on"] == "meshes"):
            return str(holder)
    client.set_registered_model_alias(NAME, ALIAS, version)
    return version


def load_registered(uri: str, workspace: Workspace) -> Model:
    """Load the weights of a `models:/` address. None of the code stored with them is run."""
    if not mlflow.is_tracking_uri_set() and not workspace.mlflow_db.exists():
        raise ShapeHDError(
            f"cannot load {uri}: {workspace.root} has no registry, "
            "and MLFLOW_TRACKING_URI is not set"
        )
    with connected(workspace), tempfile.TemporaryDirectory() as scratch:
        try:
            folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
            flavor = mlflow.models.Model.load(folder).flavors["python_function"]
            return Model.load(folder / flavor["artifacts"]["weights"]["path"])
        except (MlflowException, OSError, KeyError) as error:
            raise ShapeHDError(f"cannot load {uri}: {error}") from error
