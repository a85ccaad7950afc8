"""The sample shapes as ordinary mesh files."""

from collections.abc import Callable, Iterator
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
from shapehd.samples.varied import beds, casegoods, chairs, sofas, vehicles
from shapehd.samples.varied.draw import Draw
from shapehd.seeds import random_for

GENERATORS = {"car": car, "chair": chair, "plane": plane}
VARIED: dict[str, tuple[Callable[[Draw], Parts], float]] = {
    "bed": (beds.bed, 0.33),
    "bookcase": (casegoods.bookcase, 0.42),
    "car": (vehicles.car, 0.12),
    "chair": (chairs.chair, 1),
    "plane": (vehicles.plane, 0.22),
    "sofa": (sofas.sofa, 0.3),
    "table": (casegoods.table, 0.6),
}
"""Each category's generator, and its number of shapes for each chair, by how much they vary."""


def _simple(count: int) -> Iterator[tuple[str, Parts]]:
    for category, generate in GENERATORS.items():
        for index in range(count):
            yield f"{category}/{index:04}.ply", generate(random_for("sample", category, index))


def _varied(count: int) -> Iterator[tuple[str, Parts]]:
    for category, (generate, share) in VARIED.items():
        for index in range(max(round(share * count), 1)):
            draw = Draw(random_for("varied", category, index))
            yield f"{category}/varied-{index:04}.ply", generate(draw)


def write_samples(folder: Path, count: int, varied: bool = False) -> list[Source]:
    """Write `count` chairs, and the other categories. Files that are right are left untouched."""
    shapes = _varied(count) if varied else _simple(count)
    contents = {folder / name: _ply(parts) for name, parts in shapes}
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
