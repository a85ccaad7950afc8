"""Turning a weights folder into a registered version that MLflow can load and serve anywhere."""

import hashlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import redirect_stderr
from importlib import metadata
from pathlib import Path

import mlflow
import pandas as pd
from mlflow import MlflowClient
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from PIL import Image, ImageDraw

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.flows.registry.versions import NAME
from shapehd.flows.tracking.runs import Run, flatten
from shapehd.models.model import SETTINGS, Model

REQUIREMENTS = (
    "filelock", "jaxtyping", "mlflow", "numpy", "openexr", "pandas", "pillow", "pydantic",
    "safetensors", "scikit-image", "scipy", "tomli-w", "torch", "trimesh", "zstandard",
)  # fmt: skip
"""What inference imports."""

_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", name, required=False) for name in ("image", "depth", "mask")]),
    Schema([ColSpec("binary", "shape")]),
    ParamSchema(
        [
            ParamSpec("format", "string", "glb"),
            ParamSpec("refine", "boolean", False),
            ParamSpec("box", "double", [], (-1,)),
            ParamSpec("depth_kind", "string", "z"),
            ParamSpec("focal_px", "double", 0.0),
        ]
    ),
)


def register(
    client: MlflowClient, run: Run, folder: Path, model: Model, scores: Mapping[str, float]
) -> str:
    """Return the version of the model in `folder`, made if it has none, and note its scores."""
    # Equal settings give other weights on other hardware, so the files decide what is the same.
    digest = _digest(folder.glob("model.*"))
    known = client.search_model_versions(f"name = '{NAME}' and tags.sha256 = '{digest}'")
    version = str(known[0].version) if known else _new_version(run, folder, model, digest)
    for name, value in scores.items():
        client.set_model_version_tag(NAME, version, name, f"{value:.4f}")
    return version


def _new_version(run: Run, folder: Path, model: Model, digest: str) -> str:
    if not run.id:
        raise ShapeHDError("its run has not reached MLflow")
    with tempfile.TemporaryDirectory() as scratch, mlflow.start_run(run.id, nested=True):
        # The package is not on PyPI, so it travels along.
        code = Path(scratch, "shapehd")
        shutil.copytree(shapehd.__path__[0], code, ignore=shutil.ignore_patterns("__pycache__"))
        code_version = f"{metadata.version('shapehd')}+{_digest(code.rglob('*.py'))[:12]}"
        logged = mlflow.pyfunc.log_model(
            name=NAME,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"weights": str(folder)},
            code_paths=[str(code)],
            signature=_SIGNATURE,
            input_example=pd.DataFrame({"image": [_example()]}),
            params=flatten(json.loads((folder / SETTINGS).read_bytes())),
            # PyPI has no torch whose version ends in +cpu.
            pip_requirements=[
                f"{n}=={metadata.version(n).partition('+')[0]}" for n in REQUIREMENTS
            ],
        )
        tags = {name: value for name, value in model.origin.items() if value}
        tags |= {"sha256": digest, "code": code_version}
        with redirect_stderr(io.StringIO()):  # MLflow announces what our caller reports anyway.
            return str(mlflow.register_model(logged.model_uri, NAME, tags=tags).version)


def _example() -> bytes:
    """Return a cut-out drawing of a chair. A view of the dataset might not be free to pass on."""
    image, file = Image.new("RGBA", (128, 128)), io.BytesIO()
    for box in [(40, 12, 88, 62), (34, 62, 94, 74), (34, 74, 41, 118), (87, 74, 94, 118)]:
        ImageDraw.Draw(image).rectangle(box, "sienna", "saddlebrown")
    image.save(file, "PNG")
    return file.getvalue()


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()
