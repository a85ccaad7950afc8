"""Finding the meshes under a folder, each with its category and orientation."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.files.text import folded
from shapehd.geometry.frames import check_axes
from shapehd.meshes.categories import SYNSETS, canonical_name, canonical_names
from shapehd.meshes.layouts import SHAPENET, Source, category_level, detect_layout
from shapehd.meshes.tree import Tree, check_root
from shapehd.progress import say
from shapehd.seeds import fingerprint

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl", ".glb", ".gltf", ".dae", ".fbx")
_UNREAD_SUFFIXES = (
    ".3dm", ".3ds", ".3mf", ".abc", ".ac", ".amf", ".blend", ".c4d", ".drc", ".dwg",
    ".dxf", ".fcstd", ".ifc", ".iges", ".igs", ".lwo", ".ma", ".max", ".mb", ".skp", ".sldprt",
    ".step", ".stp", ".usd", ".usda", ".usdc", ".usdz", ".vox", ".vrm", ".vrml", ".vtk", ".vtp",
    ".wrl", ".x3d", ".zae", ".kmz",
)  # fmt: skip
_ARCHIVE_SUFFIXES = (".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".zip")

_MODEL_FOLDER = re.compile(r"(?:.*/)?\d{8}/[^/]+/")
_ZIP = re.compile(r"([^/]+)\.zip/(?:\1/)?", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    sources: list[Source]
    faults: dict[str, str]
    """Each file that cannot be listed as a source has a reason."""
    splits: dict[str, str] | None = None
    """A source that lists its shapes may give their splits too."""


def find_sources(tree: Tree, config: SourceConfig, ignoring: Path | None = None) -> Found:
    """List the meshes of a ShapeNet root, a ModelNet root, or a folder of category folders.

    `ignoring` keeps a workspace's own samples out when the workspace lies under the root.
    """
    root = tree.root
    check_root(root)
    paths, faults = tree.listing(MESH_SUFFIXES + _UNREAD_SUFFIXES + _ARCHIVE_SUFFIXES)
    if ignoring and root in ignoring.parents:
        paths = [p for p in paths if not p.startswith(f"{ignoring.relative_to(root).as_posix()}/")]
    for path in paths:
        if re.search("[\ud800-\udfff]", path):
            faults[path] = "its name is not UTF-8, which the dataset's tables need"

    # Where a zip lies beside what was unpacked from it, the unpacked file is taken.
    in_order = sorted((p for p in paths if p not in faults), key=lambda p: ".zip/" in p.lower())
    named: dict[str, str] = {}
    for path in in_order:
        # With the root's own name in front, one class's folder is recognised too.
        named.setdefault(_ZIP.sub(r"\1/", f"{root.name}/{path}"), path)
    # Converted copies and point clouds in a ShapeNet model's folder are not further shapes.
    models = {_model_folder(name) for name in named if SHAPENET.fullmatch(name)}
    for name, path in list(named.items()):
        if _model_folder(name) in models and not SHAPENET.fullmatch(name):
            del named[name]
        elif not name.lower().endswith(MESH_SUFFIXES):
            faults[named.pop(name)] = _why_unread(path)
    if not any(path.lower().endswith(MESH_SUFFIXES) for path in paths):
        fault = "".join(f"; {name}: {reason}" for name, reason in list(faults.items())[:1])
        raise ShapeHDError(f"{root} holds no mesh ({', '.join(MESH_SUFFIXES)}){fault}")
    level = category_level(named)
    sources = [detect_layout(name, path, level, config) for name, path in named.items()]
    by_id = {source.shape_id: source for source in reversed(sources)}
    printable = {name.encode(errors="replace").decode(): why for name, why in faults.items()}
    return Found(select(sorted(by_id.values(), key=lambda s: s.path), config), printable)


def select(sources: list[Source], config: SourceConfig) -> list[Source]:
    """Filter the sources by category, cap their counts, and override their axes."""
    names = {category: canonical_name(category) for category in {s.category for s in sources}}
    present = set(names.values())
    ids = {folded(source.shape_id) for source in sources}
    own_axes = {folded(name): given for name, given in config.axes.items() if folded(name) in ids}
    axes = {canonical_name(n): given for n, given in config.axes.items() if folded(n) not in ids}
    for name in (*config.reference, *(name for name in config.axes if re.search("[/.]", name))):
        if folded(name) not in ids and canonical_name(name) not in present:
            # It is no error, since these settings stay when a mesh is deleted.
            say(f"No shape has the id {name}, so what is set for it is not used")
            axes.pop(canonical_name(name), None)
    wanted = canonical_names(config.categories)
    wanted = present if "all" in wanted else wanted
    listing = ", ".join(sorted(names)[:60])
    if unknown := (wanted | set(axes)) - present - set(SYNSETS.values()):
        raise ShapeHDError(f"there is no category {min(unknown)!r}; the meshes have {listing}")
    if sources and not wanted & present:
        raise ShapeHDError(f"no mesh is of {', '.join(config.categories)}; they have {listing}")
    if absent := wanted - present:
        say(f"No mesh is of {', '.join(sorted(absent))}")

    sources = [source for source in sources if names[source.category] in wanted]
    if config.limit:
        # Shapes are ordered by a hash, so that a higher cap keeps the shapes of a lower one.
        counts, taken = Counter[str](), set()
        for source in sorted(sources, key=lambda source: fingerprint("cap", source.shape_id)):
            counts[source.category] += 1
            if counts[source.category] <= config.limit:
                taken.add(source.shape_id)
        sources = [source for source in sources if source.shape_id in taken]
    for index, source in enumerate(sources):
        own = own_axes.get(folded(source.shape_id))
        for given in filter(None, (axes.get(names[source.category]), own)):
            source = replace(source, up=given.up or source.up, front=given.front or source.front)
        try:
            check_axes(source.up, source.front)
        except ShapeHDError as error:
            name = source.shape_id if own else source.category
            raise ShapeHDError(f"bad axes for {name}: {error}") from error
        sources[index] = replace(source, axes="given") if own else source
    return sources


def _model_folder(name: str) -> str | None:
    return match[0] if (match := _MODEL_FOLDER.match(name)) else None


def _why_unread(path: str) -> str:
    if (suffix := Path(path).suffix.lower()) in _ARCHIVE_SUFFIXES:
        return f"it is a {suffix} archive, which may hold meshes: unpack it"
    return f"{suffix} files are not read: convert it to glTF or OBJ"
