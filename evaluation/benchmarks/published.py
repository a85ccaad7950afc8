"""Results that ShapeHD's authors published, and which models they may fairly be set beside."""

from dataclasses import dataclass

import pandas as pd

from shapehd.meshes.categories import canonical_name, canonical_names
from shapehd.models.model import InputKind, Model
from shapehd.store.dataset import Dataset


@dataclass(frozen=True)
class Published:
    """Holds one category's metrics from one table of Wu et al. (ECCV 2018)."""

    category: str
    source: str
    metrics: dict[str, float]
    trained_on: str | None = None
    """This names the ShapeNet categories that the model saw, such as `paper13`, if stated."""
    input: InputKind = "image"
    method: str = "ShapeHD"

    @property
    def training_data(self) -> str:
        if self.trained_on is None:
            return "ShapeNet (categories not stated)"
        return f"{len(canonical_names([self.trained_on]))} ShapeNet categories"

    def is_comparable(self, model: Model, data: Dataset) -> bool:
        """Return whether `model` is known to have been trained on the same data as this one."""
        training = data.shapes[data.shapes.split == "train"]
        if model.origin["dataset"] != data.id or not is_shapenet(training).all():
            return False
        seen = set(map(canonical_name, training.category.unique())) - set(model.held_out)
        return (
            seen == canonical_names([self.trained_on]) if self.trained_on else self.category in seen
        )


def is_shapenet(shapes: pd.DataFrame) -> pd.Series:
    return shapes.shape_id.str.contains(r"(?:^|/)\d{8}/[0-9a-z-]+$", case=False)
