"""The dataset's own rendered views as a benchmark, and the published results on ShapeNet."""

import pandas as pd

from shapehd.evaluation.benchmarks.benchmark import Benchmark, Example
from shapehd.evaluation.benchmarks.published import Published, is_shapenet
from shapehd.models.model import INPUTS, InputKind, Model
from shapehd.models.shape import Shape
from shapehd.store.dataset import Dataset

_COMPLETION_IOU_AND_CHAMFER = {
    "ShapeHD": {"chair": (0.488, 0.096), "car": (0.698, 0.078), "plane": (0.452, 0.068)},
    "ShapeHD without naturalness": {
        "chair": (0.466, 0.112), "car": (0.698, 0.083), "plane": (0.488, 0.071),
    },
}  # fmt: skip
_RECONSTRUCTION_CHAMFER = {
    ("figure 7", "paper13"): {
        "bench": 0.121, "boat": 0.103, "cabinet": 0.126, "car": 0.066, "chair": 0.125,
        "display": 0.124, "lamp": 0.157, "phone": 0.084, "plane": 0.073, "rifle": 0.053,
        "sofa": 0.102, "speaker": 0.141, "table": 0.124,
    },
    ("figure 8", "paper3"): {
        "bench": 0.166, "boat": 0.129, "cabinet": 0.182, "display": 0.252, "lamp": 0.235,
        "phone": 0.229, "rifle": 0.232, "sofa": 0.133, "speaker": 0.193, "table": 0.199,
    },
}  # fmt: skip
_PUBLISHED = [
    Published(category, source, {"chamfer": chamfer}, trained_on)
    for (source, trained_on), results in _RECONSTRUCTION_CHAMFER.items()
    for category, chamfer in results.items()
] + [
    Published(category, "table 1", {"iou": iou, "chamfer": chamfer}, "paper3", "depth", method)
    for method, results in _COMPLETION_IOU_AND_CHAMFER.items()
    for category, (iou, chamfer) in results.items()
]


def rendered(data: Dataset, examples: pd.DataFrame) -> Benchmark:
    """Return the benchmark that consists of `examples`, which are views of one split."""

    def predict(model: Model, example: Example, source: InputKind, refine: bool) -> Shape:
        return model.predict(data.view(example["shape_id"], example["view"]), source, refine=refine)

    split = examples.split.iloc[0]
    title = "rendered test shapes" if split == "test" else "rendered validation shapes"
    from_elsewhere = set(examples.category[~is_shapenet(examples)])
    published = [row for row in _PUBLISHED if row.category not in from_elsewhere]
    return Benchmark(split, title, examples, data.occupancy, predict, published, INPUTS)
