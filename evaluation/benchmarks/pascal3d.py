"""Test on PASCAL 3D+ (Xiang et al., WACV 2014), by default on its chairs, cars and planes."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat, matlab

from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import Benchmark, Example, framed
from shapehd.evaluation.benchmarks.published import Published
from shapehd.evaluation.shape_files import read_shape
from shapehd.files import find_files
from shapehd.meshes.categories import canonical_name, chosen_names
from shapehd.models.model import InputKind, Model
from shapehd.models.shape import Shape

_PUBLISHED_CHAMFER = {"chair": 0.137, "car": 0.129, "plane": 0.094}


def pascal3d(root: Path, categories: Sequence[str], framing: str) -> Benchmark:
    """Return the objects that are neither truncated nor occluded, in both PASCAL and ImageNet."""
    if framing == "mask":
        raise ShapeHDError("PASCAL 3D+ has no masks: set evaluate.framing to box or none")
    folders = sorted(path for path in root.glob("Annotations/*_*") if path.is_dir())
    if not folders:
        raise ShapeHDError(f"{root} is no PASCAL 3D+ folder: it has no Annotations/chair_pascal")
    kinds = {folder: folder.name.rpartition("_")[0] for folder in folders}
    default = [name for name in _PUBLISHED_CHAMFER if name in map(canonical_name, kinds.values())]
    wanted = chosen_names(categories or default or ["chair"], kinds.values(), "PASCAL 3D+")
    examples = pd.DataFrame(
        example
        for folder, kind in kinds.items()
        if canonical_name(kind) in wanted
        for example in _examples(root, folder.name, kind)
    )
    if examples.empty:
        raise ShapeHDError(
            f"{root} has no {' or '.join(wanted)} that is neither truncated nor occluded"
        )
    for name in examples.shape_id.unique():
        if not (root / name).is_file():
            raise ShapeHDError(f"an annotation names {name}, which is not in {root}")

    def predict(model: Model, example: Example, _: InputKind, refine: bool) -> Shape:
        box = example["box"] if framing == "box" else None
        seen = framed(root / example["view"].rpartition("#")[0], box, None)
        return model.predict_photo(*seen, None, refine=refine)

    return Benchmark(
        "pascal3d",
        f"PASCAL 3D+'s shapes, in photos framed by: {framing}",
        examples,
        lambda name: read_shape(root / name, up="z", front="-y"),
        predict,
        [
            Published(name, "table 2", {"chamfer": value})
            for name, value in _PUBLISHED_CHAMFER.items()
        ],
    )


def _examples(root: Path, folder: str, kind: str) -> Iterator[Example]:
    photos = {
        Path(n).stem: n for n in find_files(root / "Images" / folder, (".jpg", ".jpeg", ".png"))
    }
    for name in find_files(root / "Annotations" / folder, (".mat",)):
        path = root / "Annotations" / folder / name
        if path.stem not in photos:
            raise ShapeHDError(f"{path} has no photo in Images/{folder}")
        try:
            objects = loadmat(path, simplify_cells=True)["record"]["objects"]
            for number, item in enumerate([objects] if isinstance(objects, dict) else objects, 1):
                is_hidden = np.any(item.get("truncated")) or np.any(item.get("occluded"))
                if item["class"] == kind and np.size(item["cad_index"]) and not is_hidden:
                    left, top, right, bottom = map(float, item["bbox"])
                    yield {
                        "shape_id": f"CAD/{kind}/{int(item['cad_index']):02}.off",
                        "view": f"Images/{folder}/{photos[path.stem]}#{number}",
                        "category": canonical_name(kind),
                        "box": (left - 1, top - 1, right, bottom),  # MATLAB counts from 1.
                    }
        except (
            matlab.MatReadError,
            zlib.error,
            OSError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise ShapeHDError(f"{path} is no PASCAL 3D+ annotation: {error!r}") from error
