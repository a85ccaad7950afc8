"""Chooses the benchmark that a command's options name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from shapehd.config import EvaluateConfig
from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.benchmark import Benchmark
from shapehd.evaluation.benchmarks.catalog import load_benchmark
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.meshes.categories import canonical_name, chosen_names
from shapehd.store.dataset import Dataset


def choose_benchmark(
    data: Dataset,
    config: EvaluateConfig,
    roots: Mapping[str, Path | None],
    categories: Sequence[str],
) -> Benchmark:
    """Return the photo benchmark that has a path in `roots`, or else the dataset's test split."""
    given = {name: root for name, root in roots.items() if root}
    if len(given) > 1:
        raise ShapeHDError(f"give one benchmark at a time, not {' and '.join(given)}")
    if given:
        return load_benchmark(*given.popitem(), categories, config.framing)
    examples = data.examples("test", config.views)
    wanted = chosen_names(categories or ["all"], examples.category.unique(), "the test split")
    return rendered(data, examples[examples.category.map(canonical_name).isin(wanted)])
