"""Listing the shapes of a pairs file, of 3D-R2N2's layout, or of an export."""

import os
import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.files.pairs import Pair, read_pairs
from shapehd.flows.build.export import earlier_export
from shapehd.meshes.categories import SYNSETS
from shapehd.meshes.layouts import Photo, Source
from shapehd.meshes.sources import Found, select
from shapehd.meshes.tree import PAIRS_SUFFIXES

R2N2_GRIDS, R2N2_VIEWS = "ShapeNetVox32", "ShapeNetRendering"


def find_imports(given: Path, config: SourceConfig) -> tuple[Path, Found] | None:
    """Return the root of the files and their sources, or None if `given` is a source of meshes."""
    root = given
    if given.suffix.lower() in PAIRS_SUFFIXES and not given.is_dir():
        root, found = _from_pairs(given, config)
    elif (given / R2N2_GRIDS).is_dir() and (given / R2N2_VIEWS).is_dir():
        found = _from_r2n2(given)
    elif index := earlier_export(given):
        found = _from_export(given, index["shapes"])
    else:
        return None
    return root, replace(found, sources=select(found.sources, config))


def _from_pairs(table: Path, config: SourceConfig) -> tuple[Path, Found]:
    pairs, rows = read_pairs(table), defaultdict[str, list[Pair]](list)
    names = {name for p in pairs for name in (p.image, p.depth, p.shape, p.mask) if name}
    paths = {name: Path(os.path.normpath(table.parent / name)) for name in names}
    root = Path(os.path.commonpath([table.parent, *paths.values()]))
    under = {name: path.relative_to(root).as_posix() for name, path in paths.items()} | {"": ""}
    for pair in pairs:
        rows[under[pair.shape]].append(pair)

    sources, splits = dict[str, Source](), dict[str, str]()
    for path, own in sorted(rows.items()):
        first = own[0]
        for other in own:
            if (other.category, other.split or "test") != (first.category, first.split or "test"):
                raise ShapeHDError(
                    f"{table}, line {other.line}: {other.shape} has another category or split "
                    f"in line {first.line}, and a shape can have only one"
                )
        shape_id = re.sub(r"^(\.\./|/)+", "", posixpath.normpath(first.shape))
        if shape_id in sources:
            raise ShapeHDError(f"{table}, line {first.line}: two shapes would be named {shape_id}")
        photos = [
            Photo(under[p.image], under[p.depth], under[p.mask], p.box, p.focal_px) for p in own
        ]
        sources[shape_id] = Source(
            shape_id,
            first.category,
            path,
            config.up,
            config.front,
            views="pairs",
            photos=(*photos,),
        )
        splits[shape_id] = first.split or "test"
    has_splits = any(pair.split for pair in pairs)
    return root, Found([*sources.values()], {}, splits if has_splits else None)


def _from_r2n2(root: Path) -> Found:
    sources = []
    for name in find_files(root / R2N2_GRIDS, (".binvox",)):
        if match := re.fullmatch(r"([^/]+)/([^/]+)/model\.binvox", name):
            synset, model = match.groups()
            category, path = SYNSETS.get(synset, synset), f"{R2N2_GRIDS}/{name}"
            sources.append(
                Source(f"{synset}/{model}", category, path, "y", "x", model.lower(), views="r2n2")
            )
    if not sources:
        raise ShapeHDError(f"{root / R2N2_GRIDS} holds no <synset>/<id>/model.binvox")
    rendered = {"/".join(path.parts[-2:]) for path in root.glob(f"{R2N2_VIEWS}/[!.]*/[!.]*/")}
    lacking = rendered - {source.shape_id for source in sources}
    return Found(sources, {f"{R2N2_VIEWS}/{name}": "it has no model.binvox" for name in lacking})


def _from_export(root: Path, shapes: list[dict[str, str]]) -> Found:
    sources = []
    for shape in shapes:
        shape_id = shape["shape_id"]
        if shape_id.startswith("/") or ".." in shape_id.split("/"):
            raise ShapeHDError(f"the export {root} lists {shape_id}, which lies outside it")
        path = f"{shape_id}/grid.binvox"
        sources.append(Source(shape_id, shape["category"], path, "y", "-z", views="export"))
    return Found(sources, {}, {shape["shape_id"]: shape["split"] for shape in shapes})
