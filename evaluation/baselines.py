"""What can be scored without looking at the input."""

import numpy as np
from jaxtyping import Float

from shapehd.dataset import Dataset
from shapehd.frames import GRID_SIZE


def mean_shape(data: Dataset, category: str) -> Float[np.ndarray, "128 128 128"]:
    """Return the mean of a category's training grids, or of all of them if it has none."""
    training = data.shapes[data.shapes.split == "train"]
    own = training[training.category == category]
    shape_ids = (training if own.empty else own).shape_id
    total = np.zeros((GRID_SIZE,) * 3, np.float32)
    for shape_id in shape_ids:
        total += data.occupancy(shape_id)
    return total / len(shape_ids)
