"""Turning the meshes of each category to agree, given their probes."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapehd.config import SourceConfig
from shapehd.files import write_json
from shapehd.files.text import folded
from shapehd.geometry.frames import axes_of, parse_axes, world_rotation
from shapehd.meshes.layouts import Source
from shapehd.progress import say
from shapehd.seeds import fingerprint
from shapehd.store.shards import Record, open_shard
from shapehd.voxelize.alignment.consensus import FEWEST, Category
from shapehd.voxelize.alignment.descriptors import DESCRIPTOR
from shapehd.voxelize.alignment.turns import ROTATIONS
from shapehd.workspace import Workspace


def comparable(sources: Sequence[Source], config: SourceConfig) -> list[Source]:
    """Return the sources whose axes are to be compared with their category's."""
    groups = _categories(sources, config).values()
    is_needed = any(
        len(g) >= FEWEST or config.align == "always" or config.reference for g in groups
    )
    return [source for group in groups for source in group] if is_needed else []


def align(
    sources: Sequence[Source],
    probes: Mapping[str, Record],
    config: SourceConfig,
    workspace: Workspace,
) -> list[Source]:
    """Return the sources, with other axes for those that have to be turned."""
    groups = _categories([s for s in comparable(sources, config) if s.shape_id in probes], config)
    turns = dict[str, int]()
    in_mixed = in_consistent = 0
    # A category that is too small to judge itself is aligned if most of the folder had to be.
    for group in sorted(groups.values(), key=len, reverse=True):
        is_small = len(group) < FEWEST
        always = config.align == "always" or (is_small and in_mixed > in_consistent)
        reference = next((at for at, s in enumerate(group) if _is_reference(s, config)), None)
        records = [probes[source.shape_id] for source in group]
        found = _turns(records, always, reference, workspace.dataset, workspace.cache)
        turns |= {source.shape_id: turn for source, turn in zip(group, found, strict=True)}
        in_mixed += len(group) * (any(found) and not is_small)
        in_consistent += len(group) * (not any(found) and not is_small)

    def turned(source: Source) -> Source:
        if not (turn := turns.get(source.shape_id)):
            return source
        probed = world_rotation(*parse_axes(probes[source.shape_id].axes))
        up, front = axes_of(ROTATIONS[turn] @ probed)
        return replace(source, up=up, front=front, axes="found")

    if any(turns.values()):
        say(
            f"Turned {np.count_nonzero([*turns.values()])} meshes to agree with their categories. "
            "`shapehd check` draws them; --axes, --reference and --align correct them"
        )
    return list(map(turned, sources))


def _is_reference(source: Source, config: SourceConfig) -> bool:
    return folded(source.shape_id) in map(folded, config.reference)


def _categories(sources: Sequence[Source], config: SourceConfig) -> dict[str, list[Source]]:
    groups = defaultdict[str, list[Source]](list)
    if config.align != "never":
        chosen = (s for s in sources if s.axes == "assumed" or _is_reference(s, config))
        for source in sorted(chosen, key=lambda source: fingerprint("exemplar", source.shape_id)):
            groups[source.category].append(source)
    return groups


def _turns(
    probes: list[Record], always: bool, reference: int | None, folder: Path, cache: Path
) -> list[int]:
    key = fingerprint([(probe.key, probe.checksum) for probe in probes], always, reference)
    with suppress(OSError, ValueError, LookupError):
        return json.loads((cache / f"turns/{key}.json").read_bytes())["turns"]
    content = b"".join(open_shard(folder, probe.shard).descriptor(probe.row) for probe in probes)
    turns = Category(np.frombuffer(content, DESCRIPTOR)).align(always, reference).tolist()
    write_json(cache / f"turns/{key}.json", {"turns": turns})
    return turns
