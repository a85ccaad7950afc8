"""Identifying the code that trains a stage, so that an edit to it trains the stage again.

A digest covers the syntax trees of some functions and classes, and of all that they refer to, in
shapehd's numerical code and in the user's own modules. Comments, docstrings, annotations and layout
do not count, and neither does the version of Python.
"""

import ast
import inspect
import marshal
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from shapehd.seeds import fingerprint

_FOLLOWED = ("shapehd.models.", "shapehd.geometry.", "shapehd.voxelize.")
_PLUMBING = (
    "storage.checkpoints",
    "storage.history",
    "plugins",
    "loader",
    "distributed",
    "fingerprint",
    "pretrained",
    "threads",
    "cuda_graphs",
)
"""These modules of ours have no effect on the weights."""
_IGNORED_NAMES = {"CHECKPOINT_SECONDS"}
_IGNORED_FIELDS = {"annotation", "returns", "ctx", "kind", "type_comment"}


class CodeClosure:
    """The definitions that can be reached from `roots`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        roots = list(roots)
        self._packages = {root.__module__.partition(".")[0] for root in roots}
        self._definitions: dict[str, object] = {}
        self.user_modules: list[ModuleType] = []
        self._roots = self._describe(roots)

    def digest(self) -> str:
        return fingerprint(self._roots, self._definitions)

    def _describe(self, value: Any) -> object:
        """Return a constant's value or a definition's name, and follow what that refers to."""
        if isinstance(value, float):
            return f"{value:.6g}"  # One that was computed may differ in its last bit elsewhere.
        if isinstance(value, int | str | None):
            return value
        if isinstance(value, dict | list | tuple):
            return list(map(self._describe, value.items() if isinstance(value, dict) else value))
        if inspect.ismodule(value):
            return self._follow(value, None)
        if callable(value) and hasattr(value, "__qualname__"):
            value = inspect.unwrap(value)
            return self._follow(sys.modules.get(getattr(value, "__module__", "")), value)
        return None

    def _follow(self, module: ModuleType | None, value: Any) -> str | None:
        """Follow one of our definitions, or the whole of a module of the user's."""
        if module is None or not self._is_followed(module):
            return None
        is_ours = module.__name__.startswith("shapehd.")
        name = value.__qualname__.partition(".")[0] if value else None
        key = f"{module.__name__}:{name}" if is_ours else module.__name__
        if key in self._definitions or (is_ours and not name):
            return key
        self._definitions[key] = None
        if (statements := _statements(module, id(module.__spec__))) is None:
            self._definitions[key] = [self._bytecode(v) for v in vars(module).values()]
        elif is_ours:
            own = [node for node in statements if getattr(node, "name", None) == name]
            self._definitions[key] = self._tree(own, module)
        else:
            self.user_modules.append(module)
            self._definitions[key] = self._tree(statements, module)
        return key

    def _tree(self, node: Any, module: ModuleType) -> object:
        if isinstance(node, list):
            return [self._tree(child, module) for child in node if not _is_docstring(child)]
        if not isinstance(node, ast.AST):
            return repr(node)
        fields = {
            name: self._tree(value, module)
            for name, value in ast.iter_fields(node)
            if name not in _IGNORED_FIELDS and value is not None and value != []
        }
        return type(node).__name__, fields, self._describe(self._referent(node, module))

    def _referent(self, node: ast.AST, module: ModuleType) -> Any:
        """Return the global that `name` or `module.name` stands for."""
        if isinstance(node, ast.Name) and node.id not in _IGNORED_NAMES:
            value = vars(module).get(node.id)
            # A user's variables change as her script runs, and her source has their first values.
            is_variable = not (callable(value) or inspect.ismodule(value) or node.id.isupper())
            return None if is_variable else value
        if isinstance(node, ast.Attribute):
            owner = self._referent(node.value, module)
            if inspect.ismodule(owner) and self._is_followed(owner):
                return vars(owner).get(node.attr)
        return None

    def _is_followed(self, module: ModuleType) -> bool:
        if (package := module.__name__.partition(".")[0]) == "shapehd":
            return module.__name__.startswith(_FOLLOWED) and not module.__name__.endswith(_PLUMBING)
        return package in self._packages or _is_uninstalled(module)

    def _bytecode(self, value: Any) -> list[str]:
        """Describe a notebook's function or class, which has no source file."""
        members = vars(value).values() if inspect.isclass(value) else [value]
        functions = [f for f in members if inspect.isfunction(f) and f.__module__ in self._packages]
        return [marshal.dumps(function.__code__, 2).hex() for function in functions]


@cache
def _statements(module: ModuleType, _loaded_as: int) -> list[ast.stmt] | None:
    """Parse a module once for each time that it is loaded. A later edit is not what is running."""
    file = Path(getattr(module, "__file__", None) or "")
    return ast.parse(file.read_bytes()).body if file.suffix == ".py" and file.is_file() else None


def top_level_path(module: ModuleType) -> Path:
    """Return the file of a top-level module, or the folder of the package that it is in."""
    file = Path(module.__file__ or "")
    depth = module.__name__.count(".") + (file.name == "__init__.py")
    return file.parents[depth - 1] if depth else file


@cache
def _is_uninstalled(module: ModuleType) -> bool:
    """Say whether a module is source that the user works on, and no library."""
    is_standard = module.__name__.partition(".")[0] in sys.stdlib_module_names
    if is_standard or not Path(getattr(module, "__file__", None) or "").is_absolute():
        return False
    return not any(top_level_path(module).parent.glob("*.dist-info"))


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
