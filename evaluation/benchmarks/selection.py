"""Choosing the benchmark that a command's options name."""

from collections.abc import Sequence
from pathlib import Path

from shapehd.config import EvaluateConfig
from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import Benchmark
from shapehd.evaluation.benchmarks.pascal3d import pascal3d
from shapehd.evaluation.benchmarks.pix3d import pix3d
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.meshes.categories import chosen_names, plain_name
from shapehd.store.dataset import Dataset


def choose_benchmark(
    data: Dataset,
    config: EvaluateConfig,
    pix3d_root: Path | None,
    pascal3d_root: Path | None,
    categories: Sequence[str],
) -> Benchmark:
    """With neither root, it is the dataset's own test shapes."""
    if pix3d_root and pascal3d_root:
        raise ShapeHDError("give Pix3D or PASCAL 3D+, one at a time")
    if pix3d_root:
        return pix3d(pix3d_root.expanduser(), categories, config.framing)
    if pascal3d_root:
        return pascal3d(pascal3d_root.expanduser(), categories, config.framing)
    examples = data.examples("test", config.views)
    wanted = chosen_names(categories or ["all"], examples.category.unique(), "the test split")
    return rendered(data, examples[examples.category.map(plain_name).isin(wanted)])
