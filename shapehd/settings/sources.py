"""What a dataset remembers of each folder of meshes that it was built from."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from shapehd.errors import DamagedFileError
from shapehd.files import read_manifest, write_json
from shapehd.settings.nested import Settings

FORMAT_VERSION = 1

_FILE = "sources.json"


class Build(BaseModel):
    state: str
    """The state of the dataset that it ended with."""
    selection: str
    """Identifies the settings that chose its shapes."""


class SourceRecord(BaseModel):
    settings: Settings = {}
    """The settings that describe the source, and stay with it."""
    settings_file: Settings = {}
    """`settings.toml` at its last build. A line that was edited since overrides `settings`."""
    is_rendered: bool = False
    """Whether it has been rendered before, other than in a trial with `--limit`."""
    builds: dict[str, Build] = {}
    """The latest build with each combination of settings. `--prune` keeps what these use."""


class SourceRecords(BaseModel):
    sources: dict[str, SourceRecord] = {}
    """By absolute path. The built-in samples are under the empty string."""
    last: str | None = None
    """The source of the current state. It is None until a build has been recorded."""
    recipes: dict[str, str] = {}
    """Identifies the settings of the current state's views, and of its grids."""

    @classmethod
    def read(cls, dataset_folder: Path) -> Self:
        path = dataset_folder / _FILE
        try:
            return cls(**read_manifest(path, FORMAT_VERSION)) if path.exists() else cls()
        except DamagedFileError as error:
            raise DamagedFileError(f"{error}. Delete it, and name the meshes again") from error

    def states_in_use(self) -> set[str]:
        """Return the states that a source may go back to, for as long as it exists."""
        sources = (record for path, record in self.sources.items() if Path(path).exists())
        return {build.state for record in sources for build in record.builds.values()}

    def write(self, dataset_folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        write_json(dataset_folder / _FILE, content)
