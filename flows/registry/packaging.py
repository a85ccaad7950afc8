"""Turning a weights folder into a registered version that MLflow can load and serve anywhere."""

import io
import json
import shutil
import sys
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import mlflow
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from PIL import Image, ImageDraw

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.flows.registry.versions import NAME, has_versions
from shapehd.flows.tracking.runs import Run, flatten
from shapehd.models.model import Model
from shapehd.models.storage import catalogue
from shapehd.models.training.fingerprint import CodeClosure, top_level_path
from shapehd.seeds import source_digest

REQUIREMENTS = (
    "fast-simplification", "filelock", "imagecodecs", "jaxtyping", "joblib",
    "mlflow", "numpy", "openexr", "pandas", "pi-heif", "pillow", "pydantic", "safetensors",
    "scikit-image", "scipy", "threadpoolctl", "tifffile", "torch", "tqdm", "trimesh", "zstandard",
)  # fmt: skip
"""What inference imports."""

_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", name, required=False) for name in ("image", "depth", "mask")]),
    Schema(
        [
            ColSpec("binary", "shape", required=False),
            ColSpec("string", "error"),
            ColSpec("string", "model"),
        ]
    ),
    ParamSchema(
        [
            ParamSpec("format", "string", "glb"),
            ParamSpec("refine", "boolean", False),
            ParamSpec("box", "double", [], (-1,)),
            ParamSpec("depth_kind", "string", ""),
            ParamSpec("focal_px", "double", 0.0),
        ]
    ),
)


def register(
    client: MlflowClient, run: Run, folder: Path, model: Model, tags: Mapping[str, str]
) -> str:
    """Return the version of the model in `folder`, which is made if it has none.

    It takes a benchmark's `tags` once, so a later evaluation never replaces its scores.
    """
    digest = catalogue.checksum(folder)
    known = client.search_model_versions(f"name = '{NAME}' and tags.sha256 = '{digest}'")
    version = known[0] if known else _new_version(client, run, folder, model, digest)
    if not any(name in version.tags for name in tags if name != "name"):
        for name, value in tags.items():
            client.set_model_version_tag(NAME, version.version, name, value)
    return str(version.version)


def _new_version(
    client: MlflowClient, run: Run, folder: Path, model: Model, digest: str
) -> ModelVersion:
    """This avoids MLflow's fluent interface, whose active run and experiment are the host's."""
    if not (run.id and run.experiment):
        raise ShapeHDError("its run has not reached MLflow")
    params = flatten(json.loads((folder / catalogue.SETTINGS).read_bytes()))
    logged = client.create_logged_model(run.experiment, NAME, run.id, params=params)
    with tempfile.TemporaryDirectory() as scratch:
        # The package is not on PyPI, so it travels along, with any network of the user's own.
        code, packaged = Path(scratch, "shapehd"), Path(scratch, "model")
        unused = shutil.ignore_patterns("__pycache__", "app", catalogue.PRETRAINED)
        shutil.copytree(shapehd.__path__[0], code, ignore=unused)
        code_version = f"{metadata.version('shapehd')}+{source_digest()}"
        networks = [type(network) for network in (model.sketch_net, model.shape_net) if network]
        user_code = {top_level_path(module) for module in CodeClosure(networks).user_modules}
        search_path = sys.path
        mlflow.pyfunc.save_model(
            packaged,
            mlflow_model=mlflow.models.Model(run_id=run.id, model_id=logged.model_id),
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"weights": str(folder)},
            code_paths=[str(path) for path in (code, *sorted(user_code))],
            signature=_SIGNATURE,
            input_example=pd.DataFrame({"image": [_example()]}),
            # PyPI has no torch whose version ends in +cpu.
            pip_requirements=[
                f"{n}=={metadata.version(n).partition('+')[0]}" for n in REQUIREMENTS
            ],
        )
        sys.path = search_path  # MLflow adds the model's code to it.
        client.log_model_artifacts(logged.model_id, str(packaged))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
    if not has_versions(client):
        client.create_registered_model(NAME)
    tags = {name: value for name, value in model.origin.items() if value}
    tags |= {"sha256": digest, "code": code_version}
    return client.create_model_version(
        NAME, logged.model_uri, run.id, tags, model_id=logged.model_id
    )


def _example() -> bytes:
    """Return a cut-out drawing of a chair. A view of the dataset might not be free to pass on."""
    image, file = Image.new("RGBA", (128, 128)), io.BytesIO()
    for box in [(40, 12, 88, 62), (34, 62, 94, 74), (34, 74, 41, 118), (87, 74, 94, 118)]:
        ImageDraw.Draw(image).rectangle(box, "sienna", "saddlebrown")
    image.save(file, "PNG")
    return file.getvalue()
