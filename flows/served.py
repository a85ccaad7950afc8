"""The registered model's wrapper. MLflow stores this file itself, so that nothing is pickled."""

from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from shapehd.models.model import Model


class Served(PythonModel):
    """Takes uint8 photos, (n, h, w, 3), and returns their occupancy, (n, 128, 128, 128)."""

    def load_context(self, context: PythonModelContext) -> None:
        self.model = Model.load(Path(context.artifacts["weights"]))

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> np.ndarray:
        return np.stack([self.model.reconstruct(photo).occupancy for photo in model_input])


set_model(Served())
