"""Comparing the meshes with the shards, to find what is left to build."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.flows.build.jobs import Job, Recipes, work_key
from shapehd.meshes.digests import Digests
from shapehd.meshes.layouts import Source
from shapehd.meshes.reader import REVISION, find_beside
from shapehd.meshes.tree import Tree
from shapehd.render.inventory import backgrounds_id
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset
from shapehd.store.shards import PARTS, Kind, Record, Work, read_records

_REVISIONS: dict[Kind, int] = {"views": 2, "grids": 2, "probes": 1, "skips": 3}
"""Raise one when the code that makes it changes its result, so that reruns build it again."""
_FEW = 4
"""A user who deletes more meshes than this would delete their folder too."""


@dataclass(frozen=True)
class Survey:
    """What the shards hold of the files and settings as they are now."""

    made: dict[Work, dict[str, Record]]
    """By shape id."""
    skipped: dict[str, str]
    """Why each source that was tried before is of no use, by path."""

    def jobs(self, sources: Sequence[Source], parts: Sequence[Work]) -> list[Job]:
        jobs = (
            Job(source, tuple(part for part in parts if source.shape_id not in self.made[part]))
            for source in sources
        )
        return [job for job in jobs if job.parts and job.source.path not in self.skipped]

    def is_old(self, source: Source) -> bool:
        """Say whether earlier parsers read a mesh, so that they may have misread it."""
        records = (made.get(source.shape_id) for made in self.made.values())
        return any(record and record.revision < REVISION for record in records)


def recipes_for(config: Config, digests: Digests, imported: bool = False) -> Recipes:
    """Imported views depend on no setting."""
    settings = config.render.model_dump(exclude={"hdri", "photos", "device"})
    backgrounds = backgrounds_id(config.render, digests)
    views = fingerprint(_REVISIONS["views"], *["imported"] if imported else [settings, backgrounds])
    grids = fingerprint(_REVISIONS["grids"])
    skips = fingerprint(_REVISIONS["skips"], views, grids, config.source.seconds)
    probes = fingerprint(_REVISIONS["probes"], grids, REVISION)
    return {"views": views, "grids": grids, "probes": probes, "skips": skips}


def survey(
    tree: Tree,
    folder: Path,
    sources: Sequence[Source],
    recipes: Recipes,
    digests: Digests,
    parts: Sequence[Work] = PARTS,
    probes: Mapping[str, Record] | None = None,
) -> Survey:
    """Find the `parts` that are built, but for those that `probes` show to have been misread."""
    by_id = {source.shape_id: source for source in sources}
    candidates = defaultdict[tuple[Kind, str], list[Record]](list)
    kinds: list[Kind] = [*parts, "skips"]
    for kind in kinds:
        for record in read_records(folder, kind):
            source, probe = by_id.get(record.shape_id), (probes or {}).get(record.shape_id)
            is_misread = probe and kind != "skips" and _is_misread(record, probe)
            if source and record.key == work_key(recipes[kind], source) and not is_misread:
                candidates[kind, record.shape_id].append(record)

    def current(kind: Kind, source: Source) -> Record | None:
        records = sorted(candidates.pop((kind, source.shape_id), []), key=lambda r: -r.revision)
        return next((r for r in records if _is_unchanged(r, tree, source.path, digests)), None)

    found = Survey({part: {} for part in parts}, {})
    for source in sources:
        for part in parts:
            if made := current(part, source):
                found.made[part][source.shape_id] = made
                made.inputs.clear()  # They are most of its size, and have served.
        is_whole = all(source.shape_id in found.made[part] for part in parts)
        if not is_whole and (skip := current("skips", source)):
            found.skipped[source.path] = skip.reason
    return found


def _is_misread(record: Record, probe: Record) -> bool:
    """Say whether earlier parsers read a mesh otherwise than it is read now."""
    if record.revision >= REVISION:
        return False
    has_moved = math.dist(record.signature, probe.signature) > 1e-6
    return has_moved or record.triangles != probe.triangles or record.revision < probe.revision


def _is_unchanged(record: Record, tree: Tree, mesh: str, digests: Digests) -> bool:
    """Compare stamps, and where they differ content, so that a copied or touched file is reused."""
    try:
        for name, seen in record.inputs.items():
            entry = find_beside(tree, mesh, name)
            if entry is None or seen is None:
                if entry or seen:
                    return False
            elif entry.stamp != seen[0]:
                may_be_same = seen[1].startswith(f"{entry.size}:")
                if not (may_be_same and digests.of(tree, entry) == seen[1]):
                    return False
    except OSError:
        return False  # The worker will say why.
    return True


def check_still_mounted(root: Path, data: Dataset) -> None:
    """Refuse to drop shapes whose folder looks like a disk that is not mounted."""
    for name, count in data.shapes.source.str.partition("/")[0].value_counts().items():
        path = root / name
        is_cut_off = path.is_symlink() and not path.exists()
        if is_cut_off or (count > _FEW and path.is_dir() and not os.listdir(path)):  # noqa: PTH208
            now = "a broken link" if is_cut_off else "empty"
            raise ShapeHDError(
                f"{path} had {count} shapes, and is now {now}: "
                "mount its disk, or delete it if they are to be dropped"
            )
