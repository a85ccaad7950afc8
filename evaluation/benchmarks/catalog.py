"""Finds the photo benchmarks without importing them, so that `shapehd --help` stays instant.

A module in this folder is a benchmark if it defines a function with the module's own name, as
`name(root, categories, framing) -> Benchmark`. The first line of its docstring is the help text.
"""

import ast
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shapehd.errors import ShapeHDError
from shapehd.evaluation import benchmarks

if TYPE_CHECKING:
    from shapehd.evaluation.benchmarks.benchmark import Benchmark


def photo_benchmarks() -> dict[str, str]:
    """Return each benchmark's name and help text."""
    found = {}
    for path in sorted(p for folder in benchmarks.__path__ for p in Path(folder).glob("[!._]*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(n, ast.FunctionDef) and n.name == path.stem for n in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def load_benchmark(
    name: str, root: Path, categories: Sequence[str] = (), framing: str = "box"
) -> "Benchmark":
    """Read the benchmark at `root`. Its `name` is a built-in one, or `my_module:my_benchmark`."""
    if name in (known := photo_benchmarks()):
        name = f"{benchmarks.__name__}.{name}:{name}"
    elif ":" not in name:
        choices = ", ".join(known)
        raise ShapeHDError(f"there is no benchmark {name!r}, only {choices} and module:function")
    try:
        read = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ShapeHDError(f"cannot import the benchmark {name}: {error}") from error
    return read(root.expanduser(), categories, framing)
