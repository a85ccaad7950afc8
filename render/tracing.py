"""The inputs and the result that both tracers share."""

import colorsys
from dataclasses import dataclass

import mitsuba as mi
import numpy as np
from jaxtyping import Float

from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture

Geometry = tuple[Float[np.ndarray, "n"], Float[np.ndarray, "n 3"]]
"""These are the `ray_depth` and `normal` of a `TraceResult`."""


@dataclass(frozen=True)
class TraceResult:
    """A tracer returns one row for each pixel that it was given."""

    rgba: Float[np.ndarray, "n 4"]
    """The colour is linear radiance, premultiplied by the object's coverage of the pixel."""
    ray_depth: Float[np.ndarray, "n"]
    """Depth is measured through the pixel's centre, and is 0 where that ray misses."""
    normal: Float[np.ndarray, "n 3"]
    """The normal faces that ray and is in the world frame. It is 0 where the ray misses."""


def resolve_textures(mesh: Mesh, random: np.random.Generator) -> list[Texture]:
    """Return the mesh's textures, with a random colour for each that it lacks."""
    colors = random.uniform((0, 0, 0.25), (1, 0.8, 0.95), (len(mesh.textures), 3))
    return [
        (255 * np.array([[colorsys.hsv_to_rgb(*color)]])).astype(np.uint8)
        if texture is None
        else texture
        for texture, color in zip(mesh.textures, colors, strict=True)
    ]


def mitsuba_mesh(
    triangles: Float[np.ndarray, "n 3 3"],
    uv: Float[np.ndarray, "n 3 2"] | None = None,
    bsdf: "mi.BSDF | None" = None,
) -> "mi.Mesh":
    """Return a flat-shaded Mitsuba mesh whose faces are in the order given."""
    properties = mi.Properties()
    if bsdf is not None:
        properties["bsdf"] = bsdf
    count = len(triangles)
    mesh = mi.Mesh("mesh", 3 * count, count, properties, has_vertex_texcoords=uv is not None)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = triangles.ravel()
    buffers["faces"] = np.arange(3 * count, dtype=np.uint32)
    if uv is not None:
        buffers["vertex_texcoords"] = uv.ravel()
    buffers.update()
    return mesh
