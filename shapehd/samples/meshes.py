"""The sample shapes as ordinary mesh files."""

from pathlib import Path

import numpy as np
import trimesh

from shapehd.files import replacing
from shapehd.meshes.sources import Source
from shapehd.samples.cars import car
from shapehd.samples.chairs import chair
from shapehd.samples.parts import Parts
from shapehd.samples.planes import plane
from shapehd.seeds import random_for

GENERATORS = {"car": car, "chair": chair, "plane": plane}


def write_samples(folder: Path, count: int) -> list[Source]:
    """Write `count` shapes of each category. Files that are already right are left untouched."""
    sources = []
    for category, generate in GENERATORS.items():
        for index in range(count):
            name = f"{category}/{index:04}.ply"
            content = _ply(generate(random_for("sample", category, index)))
            if not (folder / name).exists() or (folder / name).read_bytes() != content:
                with replacing(folder / name) as partial:
                    partial.write_bytes(content)
            sources.append(Source(name, category, name, "y", "-z"))
    return sources


def _ply(parts: Parts) -> bytes:
    vertices = np.concatenate([solid for solid, _ in parts]).reshape(-1, 3)
    colors = np.repeat([color for _, color in parts], [len(solid) for solid, _ in parts], axis=0)
    faces = np.arange(len(vertices)).reshape(-1, 3)
    mesh = trimesh.Trimesh(vertices, faces, face_colors=colors, process=False)
    return trimesh.exchange.ply.export_ply(mesh)
