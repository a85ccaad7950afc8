"""What is the same in every workspace and slow to make, kept in the user's cache folder."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from shapehd.files import replacing


def cached_array(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    path = user_cache_path("shapehd") / f"{name}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    array = compute()
    # A home folder may be read-only.
    with suppress(OSError), replacing(path) as partial, partial.open("wb") as file:
        np.save(file, array)
    return array


def create_database(database: Path, name: str, migrate: Callable[[Path], object]) -> None:
    """Copy an empty SQLite database, whose `name` says which library's it is, at which version.

    Prefect and MLflow take seconds to make one, since they `migrate` it through all their versions.
    """
    template = user_cache_path("shapehd") / f"{name}.db"
    if template.exists():
        _copy(template, database)
        return
    with tempfile.TemporaryDirectory() as scratch:
        migrate(made := Path(scratch, "made.db"))
        with closing(sqlite3.connect(made)) as tables:  # This takes in the write-ahead log.
            tables.execute("vacuum into ?", [str(empty := made.with_stem("empty"))])
        _copy(empty, database)
        with suppress(OSError):
            _copy(empty, template)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
