"""MLflow's SQLite file, which holds absolute paths, and so must follow a workspace that moves."""

import sqlite3
from contextlib import closing
from importlib import metadata
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from shapehd.errors import DamagedFileError
from shapehd.files.user_cache import create_database
from shapehd.workspace import Workspace

EXPERIMENT = "shapehd"

_PATH_COLUMNS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def artifact_folder(database: Path) -> Path:
    return Workspace(database.parent).mlflow_artifacts


def prepare_database(database: Path) -> None:
    """Make a database, or check that it is whole and that our artifacts go beside it."""
    if not database.exists():
        if database == Workspace(database.parent).mlflow_db and Workspace(database.parent).exists():
            create_database(database, f"mlflow-{metadata.version('mlflow')}", _migrate)
        return
    try:
        with closing(sqlite3.connect(database, timeout=60)) as tables, tables:
            if tables.execute("select 1 from sqlite_master where name = 'experiments'").fetchone():
                _relocate(tables, database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise OSError(f"cannot use {database}: {error}") from error
        raise DamagedFileError(
            f"{database} is damaged ({error}): restore it from a backup, or move it away to start "
            "an empty one, in which `shapehd evaluate --register` can register the models again"
        ) from error


def _migrate(database: Path) -> None:
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    _initialize_tables(engine := create_sqlalchemy_engine(f"sqlite:///{database}"))
    engine.dispose()


def _relocate(tables: sqlite3.Connection, database: Path) -> None:
    """Stop using another workspace's folder. This database has moved from there, or is shared."""
    now, query = (
        artifact_folder(database),
        "select artifact_location from experiments where name = ?",
    )
    (before,) = tables.execute(query, [EXPERIMENT]).fetchone() or [""]
    if not before.startswith("file:") or (folder := _path(before)) == now:
        return
    home, former = Workspace(database.parent), Workspace(folder.parent)
    has_moved = database == home.mlflow_db and home.exists()
    if folder != former.mlflow_artifacts or not (has_moved or former.exists()):
        return  # The user chose that folder herself.
    change = "update experiments set artifact_location = ? where name = ?"
    tables.execute(change, [now.as_uri(), EXPERIMENT])
    # A path changes only if its files came along.
    for table, column in _PATH_COLUMNS.items():
        for row, uri in tables.execute(f"select rowid, {column} from {table}").fetchall():
            if uri and uri.startswith(f"{before}/"):
                moved = now.as_uri() + uri.removeprefix(before)
                if _path(moved).exists() or (has_moved and not _path(uri).exists()):
                    tables.execute(f"update {table} set {column} = ? where rowid = ?", [moved, row])


def _path(uri: str) -> Path:
    return Path(url2pathname(urlparse(uri).path))
