"""Milliseconds from triangles in memory to a solid grid with cells of 1/128."""

import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from shapehd.config import Config
from shapehd.frames import GRID_SIZE
from shapehd.mesh import load_mesh
from shapehd.sources import Source
from shapehd.voxelize.solid import voxelize


def time_voxelizing(root: Path, sources: list[Source], config: Config) -> Iterator[dict[str, Any]]:
    for source in sources:
        triangles = load_mesh(root, source).triangles
        welded = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
        yield {
            "case": source.shape_id,
            "triangles": len(triangles),
            "shapehd_ms": _best_ms(partial(voxelize, triangles)),
            "baseline_ms": _best_ms(partial(_with_trimesh, welded)),
        }


def _with_trimesh(mesh: trimesh.Trimesh) -> np.ndarray:
    return mesh.voxelized(1 / GRID_SIZE).fill().matrix


def _best_ms(work: Any) -> float:
    return 1000 * min(timeit.repeat(work, number=1, repeat=2))
