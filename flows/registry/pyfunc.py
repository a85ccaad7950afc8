"""The registered model's wrapper. MLflow stores this file itself, so that nothing is pickled."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from shapehd.errors import ShapeHDError
from shapehd.models.model import Model
from shapehd.models.shape import SUFFIXES

_SUFFIX_OF = {b"\x93NUM": ".npy", b"v/1\x01": ".exr"}
"""By a file's first bytes. Pillow needs no suffix."""


class Served(PythonModel):
    """Each row has the bytes of an `image` or a `depth` file, and gets those of a `shape` file."""

    def load_context(self, context: PythonModelContext) -> None:
        self.model = Model.load(Path(context.artifacts["weights"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                rows = [row.dropna() for _, row in model_input.iterrows()] or [{}]
                shapes = [self._answer(dict(row), Path(scratch), **params) for row in rows]
            except ShapeHDError as error:
                message = str(error).replace(f"{scratch}/", "")
                raise MlflowException.invalid_parameter_value(message) from error
        return pd.DataFrame({"shape": shapes})

    def _answer(
        self,
        row: dict[str, bytes],
        scratch: Path,
        format: str,
        refine: bool,
        box: Any,
        depth_kind: Any,
        focal_px: float,
    ) -> bytes:
        if ("image" in row) == ("depth" in row):
            raise ShapeHDError("each row needs either an `image` or a `depth` map")
        if (suffix := f".{format.lower().lstrip('.')}") not in SUFFIXES:
            raise ShapeHDError(f"the format is one of {' '.join(SUFFIXES)}, not {format!r}")
        files = {name: scratch / (name + _SUFFIX_OF.get(bytes(row[name][:4]), "")) for name in row}
        for name, path in files.items():
            path.write_bytes(row[name])
        options: Any = {"mask": files.get("mask"), "box": tuple(box) or None, "refine": refine}
        if "image" in files:
            shape = self.model.reconstruct(files["image"], **options)
        else:
            options |= {"kind": depth_kind, "focal_px": focal_px or None}
            shape = self.model.complete(files["depth"], **options)
        shape.save(saved := scratch / f"shape{suffix}")
        return saved.read_bytes()


set_model(Served())
