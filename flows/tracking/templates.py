"""New SQLite databases for Prefect and MLflow, copied from empty ones in the user's cache.

Either library takes seconds to make one, since it runs every migration that it has ever had.
"""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from platformdirs import user_cache_path

from shapehd.files import replacing


def create_database(database: Path, name: str, migrate: Callable[[Path], object]) -> None:
    """`name` says which library's tables it has, at which version. `migrate` makes those."""
    template = user_cache_path("shapehd") / f"{name}.db"
    if template.exists():
        _copy(template, database)
        return
    with tempfile.TemporaryDirectory() as scratch:
        migrate(made := Path(scratch, "made.db"))
        with closing(sqlite3.connect(made)) as tables:  # This takes in the write-ahead log.
            tables.execute("vacuum into ?", [str(empty := made.with_stem("empty"))])
        _copy(empty, database)
        with suppress(OSError):  # A home folder may be read-only.
            _copy(empty, template)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
