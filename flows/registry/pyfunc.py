"""The registered model's wrapper. MLflow stores this file itself, so that nothing is pickled."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from shapehd.errors import ShapeHDError
from shapehd.images.arrays import check_upload
from shapehd.models.model import Model
from shapehd.models.shape import format_suffix

MAX_ROWS = 256
MAX_FILE_BYTES = 1 << 27


class Served(PythonModel):
    """Each row has the bytes of an `image` or a `depth` file, and gets those of a `shape` file."""

    def load_context(self, context: PythonModelContext) -> None:
        self.model = Model.load(Path(context.artifacts["weights"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A bad row gets an `error` in place of its shape. With no good row, the request fails."""
        if len(model_input) > MAX_ROWS:
            raise MlflowException.invalid_parameter_value(
                f"{len(model_input)} rows are past the limit of {MAX_ROWS}"
            )
        shapes, errors = list[bytes | None](), list[str]()
        for number, row in enumerate([row.dropna() for _, row in model_input.iterrows()] or [{}]):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    shapes.append(self._reconstruct(dict(row), Path(scratch), **params))
                    errors.append("")
                except ShapeHDError as error:
                    shapes.append(None)
                    errors.append(f"row {number}: {error}".replace(f"{scratch}/", ""))
        if all(errors):
            raise MlflowException.invalid_parameter_value("; ".join(errors[:5]))
        answers = {"shape": shapes, "error": errors, "model": self.model.origin["id"]}
        return pd.DataFrame(answers, dtype=object)

    def _reconstruct(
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
        suffix = format_suffix(format)
        files = {name: scratch / name for name in row}
        for name, path in files.items():
            if len(row[name]) > MAX_FILE_BYTES:
                raise ShapeHDError(f"the {name} is past the limit of {MAX_FILE_BYTES:,} bytes")
            path.write_bytes(row[name])
            check_upload(path, name)
        options: Any = {"mask": files.get("mask"), "box": tuple(box) or None, "refine": refine}
        if "image" in files:
            shape = self.model.reconstruct(files["image"], **options)
        else:
            options |= {"kind": depth_kind or None, "focal_px": focal_px or None}
            shape = self.model.complete(files["depth"], **options)
        shape.save(saved := scratch / f"shape{suffix}")
        return saved.read_bytes()


set_model(Served())
