"""Which shapes a model has seen, by their geometry, so that it is never tested on them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.meshes.categories import canonical_name
from shapehd.models.storage.catalogue import MANIFEST
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_FORMAT_VERSION = 1
PROVENANCE = "provenance.json"


class Provenance(BaseModel):
    """The signatures of shapes. Unlike a name, a signature is the same for any copy of a mesh."""

    trained: list[list[float]] = []
    """The shapes that the model, or any model that it started from, was trained on."""
    validated: list[list[float]] = []
    is_complete: bool = True
    """False if the model, or one that it started from, was saved with no record."""

    @classmethod
    def of_training(cls, data: Dataset, parent: "Provenance") -> Self:
        def signatures(split: str) -> list[list[float]]:
            return data.signatures(data.shape_ids(split)).round(7).tolist()

        trained = sorted({*map(tuple, signatures("train") + parent.trained)})
        return cls(
            trained=list(map(list, trained)),
            validated=signatures("val"),
            is_complete=parent.is_complete,
        )

    @classmethod
    def read(cls, model_folder: Path, data: Dataset) -> Self:
        """Read a model's record. Without one, look for its dataset in `data` and beside it."""
        if (path := model_folder / PROVENANCE).exists():
            return cls(**read_manifest(path, _FORMAT_VERSION))
        origin = json.loads((model_folder / MANIFEST).read_bytes())["origin"]
        for folder in (data.folder, Workspace(model_folder.parent.parent).dataset):
            if own := Dataset.with_id(folder, origin["dataset"]):
                present = set(map(canonical_name, own.shapes.category))
                held_out = sorted(present.intersection(origin.get("held_out", "").split(",")))
                return cls.of_training(own.holding_out(held_out), cls())
        return cls(is_complete=False)

    def write(self, model_folder: Path) -> None:
        write_json(
            model_folder / PROVENANCE, {"format_version": _FORMAT_VERSION, **self.model_dump()}
        )


def without_leaks(
    data: Dataset, models: Mapping[str, Path], splits: Sequence[str] = ("val", "test")
) -> tuple[Dataset, list[str]]:
    """Drop the shapes of `splits` that any of the models was trained on.

    `models` maps names to folders. The sentences that are returned say what was done.
    """
    leaked, notes, tests = set[str](), [], data.shape_ids("test") * ("test" in splits)
    for name, folder in models.items():
        provenance = Provenance.read(folder, data)
        leaked |= (seen := data.copies_of(provenance.trained))
        if count := len(seen.intersection(tests)):
            notes.append(
                f"{count} of the {len(tests)} test shapes are left out, "
                f"because {name} was trained on them."
            )
        if not provenance.is_complete:
            notes.append(
                f"It is not known which shapes {name} was trained on, since an earlier release "
                "kept no record. If these are among them, its scores are too high."
            )
    for split in splits:
        if (shape_ids := data.shape_ids(split)) and leaked.issuperset(shape_ids):
            raise ShapeHDError(
                f"{' or '.join(models)} was trained on every {split} shape of this dataset"
            )
    return data.without(leaked.difference(data.shape_ids("train"))), notes
