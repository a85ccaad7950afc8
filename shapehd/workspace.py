"""The folder that holds all that a project writes, and the settings that it keeps."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import tomli_w
from filelock import BaseFileLock, FileLock, Timeout

from shapehd.config import Config, Settings, make_config, merge
from shapehd.errors import ShapeHDError
from shapehd.files import replacing

Part = Literal["dataset", "models", "servers"]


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

    def config(self, changes: Settings | None = None) -> Config:
        """Return the kept settings with `changes` on top. Nothing is written."""
        return make_config(self._settings(changes or {}))

    def keep(self, changes: Settings) -> Config:
        """Add `changes` to the kept settings, and return the result."""
        with self.turn():
            settings = self._settings(changes)
            config = make_config(settings)
            # Only what was given is written, in its checked form: paths become absolute.
            kept = config.model_dump(mode="json", include=_names(settings), exclude_none=True)
            if config.meshes is None and "preset" not in merge(self._kept(), changes):
                del kept["preset"]  # So that a first MESHES still brings its own default.
            with replacing(self.settings_file) as partial:
                partial.write_text(tomli_w.dumps(kept), encoding="utf-8")
        return config

    @contextmanager
    def locked(self, part: Part, wait: bool = False) -> Iterator[None]:
        """Keep other processes from writing one part. The lock ends with this process."""
        try:
            # Not 0, since `is_taken` holds it for a moment.
            held = self._lock(part).acquire(timeout=-1 if wait else 0.3)
        except Timeout:
            raise ShapeHDError(
                f"another shapehd command is at work on the {part} in {self.root}"
            ) from None
        with held:
            yield

    def is_taken(self, part: Part) -> bool:
        """Say whether another process holds a part."""
        try:
            with self._lock(part).acquire(timeout=0.1):
                return False
        except Timeout:
            return True

    def has_preset(self) -> bool:
        return "preset" in self._kept()

    def turn(self) -> BaseFileLock:
        """Return a lock to wait for, around the short steps that all commands take."""
        return self._lock("turn")

    def _lock(self, name: str) -> BaseFileLock:
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / f".{name}.lock", is_singleton=True, thread_local=False)

    def _kept(self) -> Settings:
        return read_settings(self.settings_file) if self.settings_file.exists() else {}

    def _settings(self, changes: Settings) -> Settings:
        settings = merge(self._kept(), changes)
        if "preset" not in settings:
            settings["preset"] = _preset_for_meshes() if "meshes" in settings else "demo"
        return settings


def read_settings(path: Path) -> Settings:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ShapeHDError(f"{path} is not a UTF-8 TOML file: {error}") from error


def _names(settings: Settings) -> Settings:
    return {
        name: _names(value) if isinstance(value, dict) else True for name, value in settings.items()
    }


def _preset_for_meshes() -> str:
    import torch

    return "paper" if torch.cuda.is_available() else "cpu"
