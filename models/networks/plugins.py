"""Importing the user's own networks and losses, which settings name as `my_module:MyNet`.

A name in her settings is hers, so its module may also lie in the current folder. A name in a saved
model may be anyone's, so its module must be installed, or already imported.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any, TypeVar

from shapehd.config import Config
from shapehd.errors import ShapeHDError

Base = TypeVar("Base")


def import_named(config: Config) -> None:
    """Import the modules that the user's own settings name."""
    with _search_path([*sys.path, str(Path.cwd())]):
        for path in config.plugins:
            _import(path, "put it in the current folder, or install it")


def plugin(path: str) -> Any:
    """Return the object at `path`, from a module that is installed or already imported."""
    # Python itself adds the script's folder, or the current one, where a download may lie too.
    main, entries = sys.modules["__main__"], [entry for entry in sys.path if entry]
    script = None if getattr(main, "__spec__", None) else getattr(main, "__file__", None)
    implicit = str(Path(script).resolve().parent if script else Path.cwd())
    if implicit in entries and not sys.flags.safe_path and (script or "" not in sys.path):
        entries.remove(implicit)
    with _search_path(entries):
        return _import(
            path, "if you trust it, install it, add its folder to PYTHONPATH, or import it first"
        )


def plugin_class(path: str | None, base: type[Base]) -> type[Base] | None:
    if path is None:
        return None
    if not (isinstance(found := plugin(path), type) and issubclass(found, base)):
        raise ShapeHDError(f"{path} must be a subclass of {base.__module__}.{base.__name__}")
    return found


def _import(path: str, remedy: str) -> Any:
    module_name, _, name = path.partition(":")
    if module_name not in sys.modules:
        packages = module_name.split(".")
        # Importing these can run a program.
        if packages[0] in sys.stdlib_module_names or "__main__" in packages:
            raise ShapeHDError(f"{path} names a module of Python's own, or a program")
        invalidate_caches()
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise ShapeHDError(f"cannot import {path} ({error}): {remedy}") from error
    if not hasattr(module, name):
        raise ShapeHDError(f"cannot import {path}: {module_name} has no {name}")
    return getattr(module, name)


@contextmanager
def _search_path(entries: list[str]) -> Iterator[None]:
    before, sys.path[:] = sys.path[:], entries
    try:
        yield
    finally:
        sys.path[:] = before
