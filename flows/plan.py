"""Comparing the meshes with the shards, to find what is left to build."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import pandas as pd

from shapehd.config import Config
from shapehd.files import Stamp, stamp
from shapehd.render.inventory import scenery_id
from shapehd.seeds import fingerprint
from shapehd.shards import PARTS, Part, index_shards
from shapehd.sources import Source

_REVISIONS: dict[Part, int] = {"views": 1, "grids": 1}
"""Raise one when the code that makes that part changes its result, so that reruns rebuild it."""


@dataclass(frozen=True)
class Setup:
    """What all the jobs of a build share."""

    root: Path
    """The folder of meshes."""
    folder: Path
    """The dataset's."""
    config: Config
    recipes: dict[Part, str]
    variant: str


@dataclass(frozen=True)
class Job:
    source: Source
    parts: tuple[Part, ...]


def recipes_for(config: Config) -> dict[Part, str]:
    """Identify all that each part depends on, apart from the mesh."""
    settings = config.render.model_dump(exclude={"hdri", "photos"})
    return {
        "views": fingerprint(_REVISIONS["views"], config.seed, settings, scenery_id(config.render)),
        "grids": fingerprint(_REVISIONS["grids"]),
    }


def work_key(recipe: str, source: Source, inputs: Mapping[str, Stamp]) -> str:
    """Identify one part of one shape. Stored rows are reused for as long as it stays the same."""
    return fingerprint(recipe, astuple(source), inputs)


def current_rows(
    root: Path, folder: Path, sources: Sequence[Source], recipes: Mapping[Part, str]
) -> dict[Part, pd.DataFrame]:
    """Return the stored rows that were made from the files and settings as they are now."""
    by_id = {source.shape_id: source for source in sources}
    current = {}
    for part in PARTS:
        rows = index_shards(folder, part)
        rows = rows[rows.shape_id.isin(by_id)]
        made = rows.drop_duplicates("key")
        keys = {
            work_key(recipes[part], by_id[shape_id], {name: stamp(root / name) for name in inputs})
            for shape_id, inputs in zip(made.shape_id, made.inputs, strict=True)
        }
        identity = rows.columns.intersection(["shape_id", "view"])
        current[part] = rows[rows.key.isin(keys)].drop_duplicates(identity)
    return current


def missing_work(
    sources: Sequence[Source], parts: Sequence[Part], current: Mapping[Part, pd.DataFrame]
) -> list[Job]:
    done = {part: set(current[part].shape_id) for part in parts}
    jobs = (
        Job(source, tuple(part for part in parts if source.shape_id not in done[part]))
        for source in sources
    )
    return [job for job in jobs if job.parts]
