"""The folder that holds all that a project writes, and its locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock, Timeout

from shapehd.errors import ShapeHDError

Part = Literal["dataset", "models", "servers"]

_RESERVED = (
    "dataset/dataset.json", "dataset/digests.json", "dataset/sources.json",
    "dataset/splits.parquet", "dataset/states/*", "dataset/views/*.arrow", "dataset/grids/*.arrow",
    "reports/dataset.png", "reports/check.png", "reports/check-[0-9]*.png", "reports/faults.json",
    "weights/newest.json", "weights/names.json",
)  # fmt: skip
"""The paths that a workspace replaces or deletes, apart from those that are named by a hash."""


class Workspace:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self.settings_file = self.root / "settings.toml"
        self.samples = self.root / "samples"
        self.dataset = self.root / "dataset"
        self.checkpoints = self.root / "checkpoints"
        self.weights = self.root / "weights"
        self.reports = self.root / "reports"
        self.evaluated = self.reports / ".evaluated"
        """Holds the id of the dataset whose model was last evaluated."""
        self.cache = self.root / ".cache"
        self.mlflow_db = self.root / "mlflow.db"
        self.mlflow_artifacts = self.root / "mlartifacts"
        self.outbox = self.root / ".outbox"
        self.prefect = self.root / ".prefect"
        self.serving = self.prefect / "serving.json"

    def exists(self) -> bool:
        """Say whether shapehd has built a dataset in this folder, or has begun to."""
        states = self.dataset.glob(f"states/{'[0-9a-f]' * 16}/state.json")
        return (self.root / ".dataset.lock").exists() or any(states)

    @contextmanager
    def locked(self, part: Part, wait: bool = False) -> Iterator[None]:
        """Keep other processes from writing one part. The lock ends with this process."""
        try:
            # The timeout is not 0, since `is_locked` holds the lock for a moment.
            held = self._lock(part).acquire(timeout=-1 if wait else 0.3)
        except Timeout:
            raise ShapeHDError(
                f"another shapehd command is at work on the {part} in {self.root}"
            ) from None
        with held:
            yield

    def is_locked(self, part: Part) -> bool:
        """Say whether another process holds a part."""
        try:
            with self._lock(part).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def startup_lock(self) -> BaseFileLock:
        """Return the lock that keeps two commands from creating the databases at once."""
        return self._lock("turn")

    def _lock(self, name: str) -> BaseFileLock:
        """Every write is under a lock, so this is where a folder becomes a workspace."""
        if not self.exists():
            for path in (path for pattern in _RESERVED for path in self.root.glob(pattern)):
                raise ShapeHDError(
                    f"{self.root} is no workspace, and has its own {path.relative_to(self.root)}, "
                    "which a workspace would replace: name another folder with -w"
                )
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / f".{name}.lock", is_singleton=True, thread_local=False)
