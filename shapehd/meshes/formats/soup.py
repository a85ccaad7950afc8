"""The triangle soup that each format's parser returns, and polygon triangulation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import mapbox_earcut
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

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
    opaque: dict[int, Bool[np.ndarray, "h w"]] = field(default_factory=dict)
    """A material with a cut-out texture has a mask, until `cut_out` has applied it."""
    to_y_up: Float[np.ndarray, "3 3"] | None = None
    """A file that declares its axes has this rotation from them."""

    @classmethod
    def plain(cls, triangles: Float[np.ndarray, "n 3 3"]) -> Self:
        count = len(triangles)
        return cls(triangles, np.zeros((count, 3, 2)), np.zeros(count, int), [None])

    def transformed(self, matrix: Float[np.ndarray, "4 4"]) -> Self:
        """Apply an affine transform. Each face keeps its front, even if that mirrors it."""
        corners = slice(None, None, -1 if np.linalg.det(matrix[:3, :3]) < 0 else 1)
        triangles = self.triangles.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]
        return replace(
            self, triangles=triangles.reshape(-1, 3, 3)[:, corners], uv=self.uv[:, corners]
        )


def join(parts: Sequence[Soup]) -> Soup:
    """Concatenate soups. Instances of one part share its materials."""
    if not any(len(part.triangles) for part in parts):
        raise ShapeHDError("it has no faces")
    textures, opaque, firsts = list[Texture | None](), dict[int, np.ndarray](), list[int]()
    known = dict[tuple[int, ...], int]()
    for part in parts:
        key = tuple(map(id, [*part.textures, *part.opaque.values()]))
        if key not in known:
            known[key] = len(textures)
            opaque |= {len(textures) + index: mask for index, mask in part.opaque.items()}
            textures += part.textures
        firsts.append(known[key])
    return Soup(
        np.concatenate([part.triangles for part in parts]),
        np.concatenate([part.uv for part in parts]),
        np.concatenate([part.materials + at for part, at in zip(parts, firsts, strict=True)]),
        textures,
        opaque,
    )


def colored(triangles: Float[np.ndarray, "n 3 3"], colors: Float[np.ndarray, "n 3"]) -> Soup:
    """Return triangles that each have one sRGB colour, from 0 to 255."""
    texture, uv = palette(colors.astype(np.uint8))
    return Soup(triangles, uv, np.zeros(len(triangles), int), [texture])


def to_bytes(colors: np.ndarray) -> UInt8[np.ndarray, "..."]:
    """Convert a file's colours, which run up to 1, 255 or 65,535, to 8 bits."""
    colors = np.nan_to_num(colors)
    peak = 1 if colors.max() <= 1 else 255 if colors.max() <= 255 else 65535
    return np.rint(255 * (colors / peak).clip(0, 1)).astype(np.uint8)


def from_bottom_left(uv: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 2"]:
    """Convert UVs that are measured from a texture's bottom left, as most formats' are."""
    return uv * (1, -1) + (0, 1)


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
    _match_duplicates(points, sides, faces)
    return faces, owners


def _match_duplicates(
    points: Float[np.ndarray, "c 3"], sides: Int[np.ndarray, "p"], faces: Int[np.ndarray, "n 3"]
) -> None:
    """Cut each repeated polygon as its first copy is cut, so that their triangles pair up."""
    keys = np.zeros(len(points), np.uint64)
    for bits in (points.astype(np.float64) + 0.0).view(np.uint64).T:  # Adding 0 turns -0 into 0.
        keys = (keys ^ bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> 29
    starts = np.cumsum(sides) - sides
    _, firsts, groups = np.unique(
        np.add.reduceat(keys, starts), return_index=True, return_inverse=True
    )
    fans, originals = starts - 2 * np.arange(len(sides)), firsts[groups]
    is_copy = (originals != np.arange(len(sides))) & (sides > 3) & (sides == sides[originals])
    for count in np.unique(sides[is_copy]):
        copies = np.flatnonzero(is_copy & (sides == count))
        steps, first = np.arange(count), originals[copies, None]
        own, theirs = keys[starts[copies, None] + steps], keys[starts[first] + steps]
        shift = (own == theirs[:, :1]).argmax(axis=1)[:, None]
        cuts = faces[fans[first] + steps[:-2]] - starts[first, None]
        for direction in (1, -1):
            order = (shift + direction * steps) % count
            same = (np.take_along_axis(own, order, axis=1) == theirs).all(axis=1)
            corners = (shift[..., None] + direction * cuts[..., ::direction]) % count
            rows = fans[copies[same], None] + steps[:-2]
            faces[rows] = starts[copies[same], None, None] + corners[same]


def area_vectors(triangles: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3"]:
    """Return each face's normal, scaled to twice its area."""
    a, b, c = (triangles[:, corner].astype(np.float64, copy=False) for corner in range(3))
    return np.cross(b - a, c - a)
