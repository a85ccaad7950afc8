"""The sample shapes as ordinary mesh files."""

from pathlib import Path

import numpy as np
import trimesh

from shapehd.files import replacing
from shapehd.files.outputs import OutputFolder
from shapehd.meshes.sources import Source
from shapehd.samples.cars import car
from shapehd.samples.chairs import chair
from shapehd.samples.parts import Parts
from shapehd.samples.planes import plane
from shapehd.seeds import random_for

GENERATORS = {"car": car, "chair": chair, "plane": plane}


def write_samples(folder: Path, count: int) -> list[Source]:
    """Write `count` shapes of each category. Files that are already right are left untouched."""
    contents = {
        folder / category / f"{index:04}.ply": _ply(generate(random_for("sample", category, index)))
        for category, generate in GENERATORS.items()
        for index in range(count)
    }
    stale = [p for p, content in contents.items() if not p.is_file() or p.read_bytes() != content]
    outputs = OutputFolder(folder)
    outputs.check_replaceable(stale, "move it away, or name another workspace with -w")
    for path in stale:
        with replacing(path) as partial:
            partial.write_bytes(contents[path])
    for path in contents:
        outputs.record(path)
    names = [path.relative_to(folder).as_posix() for path in contents]
    return [Source(name, name.partition("/")[0], name, "y", "-z") for name in names]


def _ply(parts: Parts) -> bytes:
    vertices = np.concatenate([solid for solid, _ in parts]).reshape(-1, 3)
    colors = np.repeat([color for _, color in parts], [len(solid) for solid, _ in parts], axis=0)
    faces = np.arange(len(vertices)).reshape(-1, 3)
    mesh = trimesh.Trimesh(vertices, faces, face_colors=colors, process=False)
    return trimesh.exchange.ply.export_ply(mesh)
