"""Pix3D (Sun et al., CVPR 2018), read from its own layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter, ValidationError

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import Benchmark, Example, framed
from shapehd.evaluation.benchmarks.published import on_pix3d_chairs
from shapehd.evaluation.shape_files import read_shape
from shapehd.meshes.categories import chosen_names, plain_name
from shapehd.models.model import InputKind, Model
from shapehd.models.shape import Shape

_OFFICIAL_CHAIRS = 2894
_Row = tuple[float, float, float]


class _Entry(BaseModel):
    img: str
    mask: str
    voxel: str
    category: str
    bbox: tuple[float, float, float, float]
    rot_mat: tuple[_Row, _Row, _Row]
    """Pix3D's meshes are in our world frame, and its cameras in our viewer's frame."""
    truncated: bool
    occluded: bool
    slightly_occluded: bool


def pix3d(root: Path, categories: Sequence[str], framing: str) -> Benchmark:
    """Return the photos whose objects are neither cut off nor hidden. By default, of chairs."""
    entries = _entries(root / "pix3d.json")
    wanted = chosen_names(categories or ["chair"], {e.category for e in entries}, "Pix3D")
    clear = {
        entry.img: entry
        for entry in entries
        if plain_name(entry.category) in wanted
        and not (entry.truncated or entry.occluded or entry.slightly_occluded)
    }
    if not clear:
        raise ShapeHDError(f"every {' or '.join(wanted)} in {root} is truncated or occluded")
    for entry in clear.values():
        for name in (entry.img, entry.voxel, *[entry.mask] * (framing == "mask")):
            if ".." in Path(name).parts or Path(name).is_absolute() or not (root / name).is_file():
                raise ShapeHDError(f"pix3d.json names {name}, which is not in {root}")

    def predict(model: Model, example: Example, _: InputKind, refine: bool) -> Shape:
        entry = clear[example["view"]]
        box = entry.bbox if framing == "box" else None
        seen = framed(root / entry.img, box, root / entry.mask if framing == "mask" else None)
        return model.predict_photo(*seen, np.array(entry.rot_mat), refine=refine)

    examples = pd.DataFrame(
        [(entry.voxel, entry.img, plain_name(entry.category)) for entry in clear.values()],
        columns=["shape_id", "view", "category"],
    )
    is_official = (examples.category == "chair").sum() == _OFFICIAL_CHAIRS
    return Benchmark(
        "pix3d",
        f"Pix3D's shapes, in photos framed by: {framing}",
        ("image",),
        examples,
        lambda name: read_shape(root / name, up="z", front="y"),
        predict,
        on_pix3d_chairs() if is_official else [],
    )


def _entries(path: Path) -> list[_Entry]:
    if not path.is_file():
        raise ShapeHDError(f"{path.parent} is no Pix3D folder: it has no {path.name}")
    try:
        return TypeAdapter(list[_Entry]).validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise ShapeHDError(f"{path} is damaged: {place} {fault['msg']}") from error
    except UnicodeError as error:
        raise ShapeHDError(f"{path} is not UTF-8") from error
