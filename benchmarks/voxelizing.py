"""Timing voxelization at 1/128, from triangles in memory, in milliseconds. Open3D's is hollow."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import trimesh
from storing import make_builder, milliseconds_to_store

from shapehd.config import Config
from shapehd.geometry.frames import GRID_SIZE
from shapehd.meshes.layouts import Source
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.tree import Tree
from shapehd.progress import say
from shapehd.voxelize.solid import voxelize


def time_voxelizing(
    root: Path, sources: list[Source], config: Config, scratch: Path
) -> Iterator[dict[str, Any]]:
    baselines = {"trimesh": _with_trimesh}
    try:
        import open3d

        baselines["open3d"] = partial(_with_open3d, open3d)
    except ImportError as error:
        say(f"Open3D is left out: it needs the extra `bench`, libusb and libGL ({error})")
    builder = make_builder(root, scratch, config, None)
    for source in sources:
        triangles = load_mesh(Reader(Tree(root), source.path), source.up, source.front).triangles
        welded = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
        ours = {
            "case": source.shape_id,
            "triangles": len(triangles),
            "shapehd_ms": _best_ms(partial(voxelize, triangles)),
            "file_to_shard_ms": milliseconds_to_store(builder, source, "grids"),
        }
        for name, prepare in baselines.items():
            yield {"baseline": name, **ours, "baseline_ms": _best_ms(prepare(welded))}


def _with_trimesh(mesh: trimesh.Trimesh) -> Callable[[], object]:
    return lambda: mesh.voxelized(1 / GRID_SIZE).fill().matrix


def _with_open3d(open3d: Any, mesh: trimesh.Trimesh) -> Callable[[], object]:
    geometry, utility = open3d.geometry, open3d.utility
    corners = utility.Vector3dVector(mesh.vertices), utility.Vector3iVector(mesh.faces)
    create = geometry.VoxelGrid.create_from_triangle_mesh
    return partial(create, geometry.TriangleMesh(*corners), 1 / GRID_SIZE)


def _best_ms(work: Callable[[], object]) -> float:
    """Return the best of five runs, or of two if they are slow."""
    times = timeit.repeat(work, number=1, repeat=2)
    return 1000 * min(times + timeit.repeat(work, number=1, repeat=3 if min(times) < 0.2 else 0))
