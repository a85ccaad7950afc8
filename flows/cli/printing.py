"""Paths and commands, as they are printed for a user to paste."""

import shlex
import shutil
import sysconfig
from pathlib import Path

from shapehd import DEFAULT_WORKSPACE


def shell_command(workspace: Path, *words: str) -> str:
    option = [] if workspace == DEFAULT_WORKSPACE else ["-w", str(workspace)]
    return shlex.join([program("shapehd"), *words, *option])


def program(name: str) -> str:
    """Return what runs one of this environment's programs, whether or not it is activated."""
    path = Path(sysconfig.get_path("scripts"), name)
    return name if shutil.which(name) == str(path) else short(path)


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
