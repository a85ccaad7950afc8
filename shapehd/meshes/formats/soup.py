"""The triangle soup that each format's parser returns, and polygon triangulation."""

import math
from dataclasses import dataclass

import mapbox_earcut
import numpy as np
from jaxtyping import Float, Int, UInt8

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.tokenizer import ranges
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Texture


@dataclass(frozen=True)
class Soup:
    triangles: Float[np.ndarray, "n 3 3"]
    """The triangles are in the file's own frame."""
    uv: Float[np.ndarray, "n 3 2"]
    """Each corner's texture coordinates are measured from the texture's top left."""
    materials: Int[np.ndarray, "n"]
    """Each triangle has an index into `textures`."""
    textures: list[Texture | None]


def palette(colors: UInt8[np.ndarray, "n 3"]) -> tuple[Texture, Float[np.ndarray, "n 3 2"]]:
    """Bake per-face colours into a square texture, one texel each, and return it with its UVs."""
    side = math.isqrt(len(colors) - 1) + 1
    rows, columns = np.divmod(np.arange(len(colors)), side)
    centres = (np.stack([columns, rows], axis=1) + 0.5) / side
    return np.resize(colors, (side, side, 3)), np.repeat(centres[:, None], 3, axis=1)


def triangulate(
    vertices: Float[np.ndarray, "v 3"], corners: Float[np.ndarray, "c"], sides: Int[np.ndarray, "p"]
) -> tuple[Int[np.ndarray, "n 3"], Int[np.ndarray, "n"]]:
    """Triangulate polygons of three or more `sides`, whose vertex indices follow in `corners`.

    Return each triangle as indices into `corners`, and the polygon that it came from.
    """
    if not len(sides):
        raise ShapeHDError("it has no faces")
    check_triangles(int((sides - 2).sum()))
    if not ((corners >= 0) & (corners < len(vertices))).all():
        raise ShapeHDError("a face names a vertex that the file does not have")
    starts, owners = np.cumsum(sides) - sides, np.repeat(np.arange(len(sides)), sides - 2)
    seconds = ranges(starts + 1, sides - 2)
    faces = np.stack([starts[owners], seconds, seconds + 1], axis=1)
    if len(faces) == len(sides):
        return faces, owners

    # A fan is valid unless one of its triangles is flipped. Such polygons are ear-clipped.
    points = vertices[corners.astype(int)]
    areas = area_vectors(points[faces])
    fans = starts - 2 * np.arange(len(sides))
    normals = np.add.reduceat(areas, fans)
    for polygon in np.unique(owners[np.einsum("ij,ij->i", areas, normals[owners]) < 0]):
        start, count, normal = starts[polygon], sides[polygon], normals[polygon]
        outline = np.delete(points[start : start + count], np.abs(normal).argmax(), axis=1)
        ears = (
            mapbox_earcut.triangulate_float64(outline, np.array([count], "u4")).reshape(-1, 3)
            + start
        )
        if area_vectors(points[ears]).sum(axis=0) @ normal < 0:
            ears = ears[:, ::-1]
        own = faces[fans[polygon] :][: count - 2]
        own[:] = start  # Collinear corners give fewer triangles, and the rest are degenerate.
        own[: len(ears)] = ears
    return faces, owners


def area_vectors(triangles: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3"]:
    """Return each face's normal, scaled to twice its area."""
    a, b, c = (triangles[:, corner].astype(np.float64, copy=False) for corner in range(3))
    return np.cross(b - a, c - a)
