"""Choosing the occupancy at which a model's surfaces are drawn."""

import numpy as np

from shapehd.dataset import Dataset
from shapehd.models.model import Model

_LEVELS = np.arange(10, 61, 5) / 100
_VIEWS = 48


def best_level(model: Model, data: Dataset) -> float:
    """Return the level with the best plain 128^3 IoU, from images of the validation shapes."""
    examples = data.examples("val")
    total = np.zeros(len(_LEVELS))
    for example in examples.sample(min(len(examples), _VIEWS), random_state=0).itertuples():
        occupancy = model.predict(data.view(example.shape_id, example.view), "image").occupancy
        inside = occupancy[data.occupancy(example.shape_id)]
        both = (inside[:, None] > _LEVELS).sum(axis=0)
        predicted = (occupancy[occupancy > _LEVELS[0], None] > _LEVELS).sum(axis=0)
        total += both / (predicted + len(inside) - both)
    return float(_LEVELS[total.argmax()])
