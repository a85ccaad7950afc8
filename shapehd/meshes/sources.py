"""Finding the meshes under a folder, each with its category and orientation."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.geometry.frames import Axis, check_axes
from shapehd.meshes.categories import SYNSETS, canonical_name, canonical_names
from shapehd.meshes.tree import Tree, check_root
from shapehd.progress import say
from shapehd.seeds import fingerprint

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl", ".glb", ".gltf", ".dae", ".fbx")

_SHAPENET = re.compile(
    r"(?P<above>.*/)?(?P<synset>\d{8})/(?P<model>[^/]+)/"
    r"(?:(?P<v1>model)|models/model_normalized)\.obj",
    re.IGNORECASE,
)
_MODEL_FOLDER = re.compile(r"(?:.*/)?\d{8}/[^/]+/")
_MODELNET = re.compile(r"(?:.*/)?(?P<category>[^/]+)/(?:train|test)/[^/]+\.off", re.IGNORECASE)
_MODELNET_FACING_MINUS_X = ("sofa", "desk")
_ZIP = re.compile(r"([^/]+)\.zip/(?:\1/)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Source:
    """A source is one mesh file."""

    shape_id: str
    """The id is the same whether or not the file is in a zip."""
    category: str
    path: str
    """The path is relative to the folder of meshes."""
    up: Axis
    front: Axis
    model: str = ""
    """This is ShapeNet's model id, which may recur under another class."""


@dataclass(frozen=True)
class Found:
    sources: list[Source]
    faults: dict[str, str]
    """Each file that cannot be listed as a source has a reason."""


def find_sources(tree: Tree, config: SourceConfig, ignoring: Path | None = None) -> Found:
    """List the meshes of a ShapeNet root, a ModelNet root, or a folder of category folders.

    `ignoring` keeps a workspace's own samples out when the workspace lies under the root.
    """
    root = tree.root
    check_root(root)
    paths, faults = tree.listing(MESH_SUFFIXES)
    if ignoring and root in ignoring.parents:
        paths = [p for p in paths if not p.startswith(f"{ignoring.relative_to(root).as_posix()}/")]
    for path in paths:
        if re.search("[\ud800-\udfff]", path):
            faults[path] = "its name is not UTF-8, which the dataset's tables need"
    if not paths:
        fault = "".join(f"; {name}: {reason}" for name, reason in list(faults.items())[:1])
        raise ShapeHDError(f"{root} holds no mesh ({', '.join(MESH_SUFFIXES)}){fault}")

    # Where a zip lies beside what was unpacked from it, the unpacked file is taken.
    in_order = sorted((p for p in paths if p not in faults), key=lambda p: ".zip/" in p.lower())
    named: dict[str, str] = {}
    for path in in_order:
        # With the root's own name in front, one class's folder is recognised too.
        named.setdefault(_ZIP.sub(r"\1/", f"{root.name}/{path}"), path)
    # Converted copies and point clouds in a ShapeNet model's folder are not further shapes.
    models = {_model_folder(name) for name in named if _SHAPENET.fullmatch(name)}
    sources = [
        _detect_layout(name, path, config)
        for name, path in named.items()
        if _SHAPENET.fullmatch(name) or _model_folder(name) not in models
    ]
    by_id = {source.shape_id: source for source in reversed(sources)}
    printable = {name.encode(errors="replace").decode(): why for name, why in faults.items()}
    return Found(select(sorted(by_id.values(), key=lambda s: s.path), config), printable)


def select(sources: list[Source], config: SourceConfig) -> list[Source]:
    """Filter the sources by category, cap their counts, and override their axes."""
    names = {category: canonical_name(category) for category in {s.category for s in sources}}
    present = set(names.values())
    axes = {canonical_name(name): given for name, given in config.axes.items()}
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
        if given := axes.get(names[source.category]):
            up, front = given.up or source.up, given.front or source.front
            try:
                check_axes(up, front)
            except ShapeHDError as error:
                raise ShapeHDError(f"bad axes for {source.category}: {error}") from error
            sources[index] = replace(source, up=up, front=front)
    return sources


def _model_folder(name: str) -> str | None:
    return match[0] if (match := _MODEL_FOLDER.match(name)) else None


def _detect_layout(name: str, path: str, config: SourceConfig) -> Source:
    """Detect a file's dataset layout. `name` starts with the root's name, and has no zips in it."""
    top, _, shape_id = name.partition("/")
    if match := _SHAPENET.fullmatch(name):
        above, synset, model = match.group("above", "synset", "model")
        shape_id = f"{(above or '').partition('/')[2]}{synset}/{model}"
        front: Axis = "x" if match["v1"] else "-z"
        return Source(shape_id, SYNSETS.get(synset, synset), path, "y", front, model.lower())
    if match := _MODELNET.fullmatch(name):
        category = match["category"]
        front = "-x" if category.lower() in _MODELNET_FACING_MINUS_X else "-y"
        return Source(shape_id, category, path, "z", front)
    category = shape_id.split("/")[0] if "/" in shape_id else top
    return Source(shape_id, SYNSETS.get(category, category), path, config.up, config.front)
