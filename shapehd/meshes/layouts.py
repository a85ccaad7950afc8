"""Telling a mesh's id, category and axes from its path."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shapehd.config import SourceConfig
from shapehd.geometry.frames import Axis
from shapehd.meshes.categories import SYNSETS, canonical_name

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= {"val": "val", "valid": "val", "validation": "val"}

SHAPENET = re.compile(
    r"(?P<above>.*/)?(?P<synset>\d{8})/(?P<model>[^/]+)/"
    r"(?:(?P<v1>model)|models/model_normalized)\.obj",
    re.IGNORECASE,
)
_SHAPENET_GLB = re.compile(r"(?:.*/)?(?P<synset>\d{8})/(?P<model>[^/]+)\.glb", re.IGNORECASE)
_MODELNET = re.compile(
    r"(?:.*/)?(?P<category>[^/]+)/(?:train|test)/(?P=category)_\d{4}\.off", re.IGNORECASE
)
_MODELNET_FACING_MINUS_X = ("sofa", "desk")
_COPY_SUFFIX = re.compile(r"\s*\(\d+\)$")
"""A browser adds this to the name of a second download."""


class Photo(NamedTuple):
    """This is a row of a pairs file. Its paths are relative to the root, and may be empty."""

    image: str
    depth: str
    mask: str
    box: tuple[float, float, float, float] | None
    focal_px: float | None


@dataclass(frozen=True, slots=True)
class Source:
    """A source is the file of one shape."""

    shape_id: str
    """The id is the same whether or not the file is in a zip."""
    category: str
    path: str
    """The path is relative to the folder of meshes."""
    up: Axis
    front: Axis
    model: str = ""
    """This is ShapeNet's model id, which may recur under another class."""
    axes: Literal["known", "assumed", "given", "found"] = "known"
    """Only assumed axes are checked against the category. Those that were given for this very
    shape, or found by that check, override what the file declares."""
    views: Literal["rendered", "pairs", "r2n2", "export"] = "rendered"
    """Views are rendered from the mesh, or else imported from files in one of these layouts."""
    photos: tuple[Photo, ...] = ()

    @property
    def has_own_axes(self) -> bool:
        return self.axes in ("given", "found")


def detect_layout(name: str, path: str, level: int, config: SourceConfig) -> Source:
    """Return a file's source. `name` starts with the root's name, and has no zips in it.

    In a plain folder, the category is the folder that is `level` below the root.
    """
    shape_id = name.partition("/")[2]
    if match := SHAPENET.fullmatch(name):
        above, synset, model = match.group("above", "synset", "model")
        shape_id = f"{(above or '').partition('/')[2]}{synset}/{model}"
        front: Axis = "x" if match["v1"] else "-z"
        return Source(shape_id, SYNSETS.get(synset, synset), path, "y", front, model.lower())
    if (match := _SHAPENET_GLB.fullmatch(name)) and match["synset"] in SYNSETS:
        category, model = SYNSETS[match["synset"]], match["model"].lower()
        return Source(shape_id, category, path, config.up, config.front, model)
    up, front = config.up, config.front
    if match := _MODELNET.fullmatch(name):
        category = match["category"]
        if (up, front) == ("y", "-z") and not config.has_axes:
            up, front = "z", "-x" if category.lower() in _MODELNET_FACING_MINUS_X else "-y"
    else:
        folders = name.split("/")[:-1]
        if level >= len(folders):  # The file lies loose, and takes the name of a folder above.
            folders = [folders[0], *(f for f in folders[1:] if f.lower() not in SPLIT_NAMES)]
        category = _COPY_SUFFIX.sub("", folders[min(level, len(folders) - 1)])
    return Source(shape_id, SYNSETS.get(category, category), path, up, front, axes="assumed")


def category_level(names: Collection[str]) -> int:
    """Return how far below the root the categories are: under any wrapper, and any split."""
    paths, level = [name.split("/") for name in names], 1
    while folders := {parts[level].lower() for parts in paths if len(parts) > level + 1}:
        splits = folders & SPLIT_NAMES.keys()
        # Without another split beside it, `train` may be a category.
        if len(splits) < 2 and not (len(folders) == 1 and _is_wrapper(paths, level)):
            break
        level += 1
    return level


def _is_wrapper(paths: list[list[str]], level: int) -> bool:
    """Say whether the only folder at `level` holds categories, rather than being one."""
    if any(len(parts) < level + 3 for parts in paths):
        return False
    known, own = set(SYNSETS.values()) - {"train"}, paths[0][level]
    stems = defaultdict[str, set[str]](set)
    for parts in paths:
        stems[parts[level + 1]].add("/".join(parts[level + 2 :]).rpartition(".")[0])
    if canonical_name(own) in known:
        return False
    if all(folder.lower() in SPLIT_NAMES for folder in stems):
        return category_level(["/".join(parts[level:]) for parts in paths]) > 1 and all(
            len(parts) > level + 3 for parts in paths
        )
    # An archive, or what is unpacked from it, often holds one folder of about its own name.
    is_repeated = paths[0][level - 1].lower().startswith(own.lower())
    if is_repeated and any(len(group) > 1 for group in stems.values()):
        return True
    return 2 * sum(canonical_name(folder) in known for folder in stems) >= len(stems)
