"""The inputs and the result that both tracers share."""

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass

import mitsuba as mi
import numpy as np
from jaxtyping import Float, Int

from shapehd.geometry.cameras import IMAGE_SIZE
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


def split_by_view(pixels: Int[np.ndarray, "n"], views: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each view's range of `pixels`, and those pixels as flat indices into its image."""
    ends = np.searchsorted(pixels, IMAGE_SIZE**2 * np.arange(views + 1))
    for view, rows in enumerate(map(slice, ends, ends[1:])):
        yield rows, pixels[rows] - view * IMAGE_SIZE**2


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
    shading_normals: Float[np.ndarray, "n 3 3"] | None = None,
) -> "mi.Mesh":
    """Return a Mitsuba mesh whose faces are in the order given. It is flat-shaded by default."""
    properties = mi.Properties()
    if bsdf is not None:
        properties["bsdf"] = bsdf
    count = len(triangles)
    mesh = mi.Mesh(
        "mesh", 3 * count, count, properties, shading_normals is not None, uv is not None
    )
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = triangles.ravel()
    buffers["faces"] = np.arange(3 * count, dtype=np.uint32)
    if uv is not None:
        buffers["vertex_texcoords"] = uv.ravel()
    buffers.update()
    if shading_normals is not None:  # New positions make Mitsuba compute normals of its own.
        buffers["vertex_normals"] = shading_normals.ravel()
        buffers.update()
    return mesh
