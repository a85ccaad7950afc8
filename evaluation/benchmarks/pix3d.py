"""Test on Pix3D (Sun et al., CVPR 2018), by default on its 2,894 chairs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import Benchmark, Example, framed
from shapehd.evaluation.benchmarks.published import Published
from shapehd.evaluation.shape_files import read_shape
from shapehd.geometry.cameras import world_to_camera, world_to_viewer
from shapehd.meshes.categories import canonical_name, chosen_names
from shapehd.models.model import InputKind, Model
from shapehd.models.shape import Shape

_OFFICIAL_CHAIRS = 2894
_PUBLISHED = Published("chair", "table 3", {"iou": 0.284, "iou_128": 0.205, "chamfer": 0.123})


class _Entry(BaseModel):
    img: str
    mask: str
    voxel: str
    category: str
    bbox: tuple[float, float, float, float]
    cam_position: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    inplane_rotation: FiniteFloat
    truncated: bool
    occluded: bool
    slightly_occluded: bool


def pix3d(root: Path, categories: Sequence[str], framing: str) -> Benchmark:
    """Return the photos whose objects are neither truncated nor occluded."""
    entries = _entries(root / "pix3d.json")
    wanted = chosen_names(categories or ["chair"], {e.category for e in entries}, "Pix3D")
    visible = {
        entry.img: entry
        for entry in entries
        if canonical_name(entry.category) in wanted
        and not (entry.truncated or entry.occluded or entry.slightly_occluded)
    }
    if not visible:
        raise ShapeHDError(f"every {' or '.join(wanted)} in {root} is truncated or occluded")
    for entry in visible.values():
        for name in (entry.img, entry.voxel, *[entry.mask] * (framing == "mask")):
            if ".." in Path(name).parts or Path(name).is_absolute() or not (root / name).is_file():
                raise ShapeHDError(f"pix3d.json names {name}, which is not in {root}")

    def predict(model: Model, example: Example, _: InputKind, refine: bool) -> Shape:
        entry = visible[example["view"]]
        box = entry.bbox if framing == "box" else None
        seen = framed(root / entry.img, box, root / entry.mask if framing == "mask" else None)
        to_viewer = viewer_rotation(entry.cam_position, entry.inplane_rotation)
        return model.predict_photo(*seen, to_viewer, refine=refine)

    examples = pd.DataFrame(
        [(entry.voxel, entry.img, canonical_name(entry.category)) for entry in visible.values()],
        columns=["shape_id", "view", "category"],
    )
    is_official = (examples.category == "chair").sum() == _OFFICIAL_CHAIRS
    return Benchmark(
        "pix3d",
        f"Pix3D's shapes, in photos framed by: {framing}",
        examples,
        lambda name: read_shape(root / name, up="z", front="y"),
        predict,
        [_PUBLISHED] if is_official and framing != "mask" else [],  # The paper uses no masks.
    )


def viewer_rotation(
    cam_position: Sequence[float], inplane_rotation: float
) -> Float[np.ndarray, "3 3"]:
    """Return the rotation from the world frame to that of a camera aimed at the object's centre.

    A crop around the object is what such a camera sees, so Pix3D's README prescribes this pose for
    viewer-centred methods. `rot_mat` is the pose of the whole photo's camera, some degrees away.
    """
    x, y, z = cam_position
    azimuth, elevation = np.degrees([np.arctan2(x, -z), np.arctan2(y, np.hypot(x, z))])
    cos, sin = np.cos(inplane_rotation), np.sin(inplane_rotation)
    roll = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return roll @ world_to_viewer(world_to_camera(azimuth, elevation))


def _entries(path: Path) -> list[_Entry]:
    if not path.is_file():
        raise ShapeHDError(f"{path.parent} is no Pix3D folder: it has no {path.name}")
    try:
        return TypeAdapter(list[_Entry]).validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise ShapeHDError(f"{path} is damaged: {field} {fault['msg']}") from error
    except UnicodeError as error:
        raise ShapeHDError(f"{path} is not UTF-8") from error
