"""Reads any grid or mesh file as a grid, and lists a folder's files for pairing by name."""

from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.geometry.frames import Axis
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.sources import MESH_SUFFIXES
from shapehd.meshes.tree import Tree
from shapehd.voxelize.files import GRID_SUFFIXES, load_grid
from shapehd.voxelize.rotate import grid_to_world
from shapehd.voxelize.solid import voxelize

_SUFFIXES = (*GRID_SUFFIXES, *MESH_SUFFIXES)


def read_shape(path: Path, up: Axis, front: Axis) -> Shaped[np.ndarray, "x y z"]:
    """Return a grid in the world frame's axes. A mesh is voxelized, as in training."""
    if path.suffix.lower() in GRID_SUFFIXES:
        return grid_to_world(load_grid(path), up, front)
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise ShapeHDError(f"{path} is neither a grid nor a mesh ({' '.join(_SUFFIXES)})")
    try:
        mesh = load_mesh(Reader(Tree(path.parent), path.name), up, front, materials=False)
    except ShapeHDError as error:
        raise ShapeHDError(f"cannot read the mesh {path}: {error}") from error
    return voxelize(mesh.triangles)


def files_by_name(folder: Path) -> dict[str, Path]:
    """Return a folder's grids and meshes, by their paths in lower case and without suffixes."""
    files: dict[str, Path] = {}
    for name in find_files(folder, _SUFFIXES):
        if (key := name.rpartition(".")[0].lower()) in files:
            raise ShapeHDError(f"{files[key]} and {folder / name} have one name: remove either")
        files[key] = folder / name
    if not files:
        raise ShapeHDError(f"{folder} holds no grid or mesh ({' '.join(_SUFFIXES)})")
    return files
