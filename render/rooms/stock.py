"""The same rooms as ordinary Mitsuba shapes and BSDFs, for machines with no working LLVM."""

from collections.abc import Iterator, Sequence
from typing import Any

import mitsuba as mi
import numpy as np
from jaxtyping import Bool, Float

from shapehd.config import RenderConfig
from shapehd.images.color import to_linear
from shapehd.meshes.mesh import Mesh
from shapehd.render.lighting import ROUGHNESS
from shapehd.render.rooms.materials import Material, distinct_materials
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.solids import triangulate
from shapehd.render.rooms.staging import Layer, Stage
from shapehd.render.stock import diffuse_bsdf, mitsuba_shapes, render_pixels


def trace(
    subject: Subject,
    stages: Sequence[Stage],
    covered: Bool[np.ndarray, "views h w"],
    config: RenderConfig,
) -> Iterator[Layer]:
    for stage, own in zip(stages, covered, strict=True):
        pixels = np.flatnonzero(own | bool(stage.solids))
        yield pixels, render_pixels(stage_shapes(subject, stage), stage.spec, pixels, config)


def stage_shapes(subject: Subject, stage: Stage) -> dict[str, "mi.Mesh"]:
    """Return the object and its room, with a shape for each pair of materials."""
    materials, numbers = distinct_materials([*stage.materials, *(s.material for s in stage.solids)])
    own = subject.mesh
    parts = [(own.triangles, subject.shading_normals, own.uv, subject.slots)]
    if stage.solids:
        faces = triangulate(stage.solids)
        parts.append((*faces[:3], len(stage.materials) + faces.solids))
    triangles, normals, uv, slots = (np.concatenate(column) for column in zip(*parts, strict=True))
    mesh = Mesh(triangles, uv, numbers[slots], tuple(material.texture for material in materials))
    _map_boxes(mesh, np.array([material.mapping for material in materials]))
    return mitsuba_shapes(mesh, [_bsdf(material) for material in materials], normals)


def _map_boxes(mesh: Mesh, mappings: Float[np.ndarray, "materials 2"]) -> None:
    """Replace the UVs of the sides whose materials are box-mapped."""
    across, up, deep = np.abs(mesh.normals).T[..., None]
    x, y, z = np.moveaxis(mesh.triangles, 2, 0)
    is_level = up >= np.maximum(across, deep)
    s, t = np.select([is_level, across > deep], [(x, z), (z, y)], np.array([x, y]))
    projected = s + 1j * t
    turns = mappings[mesh.sides] @ np.array([1, 1j])
    mapped = (turns[..., None] * projected[:, None])[turns != 0]
    mesh.uv[turns != 0] = np.stack([mapped.real, mapped.imag], axis=-1)


def _bsdf(material: Material) -> dict[str, Any]:
    albedo = material.dark + (material.light - material.dark) * to_linear(material.texture)
    diffuse = diffuse_bsdf(albedo.astype(np.float32))
    if not material.gloss:
        return diffuse
    glossy = {"type": "roughconductor", "distribution": "beckmann", "alpha": ROUGHNESS}
    return {"type": "blendbsdf", "weight": material.gloss, "diffuse": diffuse, "glossy": glossy}
