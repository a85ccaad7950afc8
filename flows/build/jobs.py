"""What a build sends to its workers."""

from dataclasses import dataclass
from pathlib import Path

from shapehd.config import Config
from shapehd.meshes.layouts import Source
from shapehd.seeds import fingerprint
from shapehd.store.shards import Kind, Work

Recipes = dict[Kind, str]
"""Identifies all that each kind of shard depends on, apart from the mesh."""


@dataclass(frozen=True)
class Setup:
    """What all the jobs of a build share."""

    build: str
    """Tells this build from others on the same cluster."""
    root: Path
    """The folder of meshes."""
    folder: Path
    """The dataset's folder."""
    config: Config
    recipes: Recipes
    variant: str | None
    """Mitsuba's variant, if anything is to be rendered."""
    cpu_variant: str | None = None
    """The variant to fall back on, if `variant` runs on a GPU."""


@dataclass(frozen=True)
class Job:
    source: Source
    parts: tuple[Work, ...]

    @property
    def renders(self) -> bool:
        return "views" in self.parts and self.source.views == "rendered"


def work_key(recipe: str, source: Source) -> str:
    """With the files that were read, this decides whether a stored record can be reused."""
    key = [recipe, source.shape_id, source.up, source.front]
    if source.has_own_axes and source.path.lower().endswith((".dae", ".fbx")):
        key.append("whatever the file declares")
    return fingerprint(*key, *source.photos)
