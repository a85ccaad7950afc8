"""Finding the meshes under a folder, each with its category and the way it is turned."""

import re
from dataclasses import dataclass
from pathlib import Path

from shapehd.config import SourceConfig
from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.frames import Axis

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl", ".glb", ".dae")

SYNSETS = {
    "02691156": "plane",
    "02818832": "bed",
    "02828884": "bench",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03211117": "display",
    "03636649": "lamp",
    "03691459": "speaker",
    "04090263": "rifle",
    "04256520": "sofa",
    "04379243": "table",
    "04401088": "phone",
    "04530566": "boat",
}
"""The paper's 13 classes, and beds. Any other class goes by its synset id."""

_SHAPENET = r"(?P<id>(?:.*/)?(?P<synset>\d{8})/[^/]+)/"
_SHAPENET_V1 = re.compile(_SHAPENET + r"model\.obj")
_SHAPENET_V2 = re.compile(_SHAPENET + r"models/model_normalized\.obj")
_MODELNET = re.compile(r"(?:.*/)?(?P<category>[^/]+)/(?:train|test)/[^/]+\.off")
_MODELNET_FACING_MINUS_X = ("sofa", "desk")


@dataclass(frozen=True)
class Source:
    """One mesh file."""

    shape_id: str
    category: str
    path: str
    """Relative to the folder of meshes."""
    up: Axis
    front: Axis


def find_sources(root: Path, config: SourceConfig, ignoring: Path | None = None) -> list[Source]:
    """List the meshes of a ShapeNet root, a ModelNet root, or a folder of category folders.

    `ignoring` keeps a workspace's own samples out when the workspace lies under `root`.
    """
    paths = find_files(root, MESH_SUFFIXES)
    if ignoring and root in ignoring.parents:
        paths = [path for path in paths if not (root / path).is_relative_to(ignoring)]
    if not paths:
        hint = "; unpack its zip files first" if any(root.glob("*.zip")) else ""
        raise ShapeHDError(f"{root} holds no mesh ({', '.join(MESH_SUFFIXES)}){hint}")
    for path in paths:
        if re.search("[\ud800-\udfff]", path):
            raise ShapeHDError(f"rename {path!a}: the dataset's tables need names in UTF-8")
    return [_recognise(root, path, config) for path in paths]


def _recognise(root: Path, path: str, config: SourceConfig) -> Source:
    # With the root's own name in front, one class's folder is recognised too.
    named = f"{root.name}/{path}"
    if match := _SHAPENET_V1.fullmatch(named) or _SHAPENET_V2.fullmatch(named):
        shape_id = match["id"].removeprefix(f"{root.name}/")
        category = SYNSETS.get(match["synset"], match["synset"])
        return Source(shape_id, category, path, "y", "x" if match.re is _SHAPENET_V1 else "-z")
    if match := _MODELNET.fullmatch(named):
        category = match["category"]
        front: Axis = "-x" if category in _MODELNET_FACING_MINUS_X else "-y"
        return Source(path, category, path, "z", front)
    category = path.split("/")[0] if "/" in path else root.name
    return Source(path, category, path, config.up, config.front)
