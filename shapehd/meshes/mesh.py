"""Loading a mesh into the world frame, with a material for each side of each face."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from shapehd.geometry.frames import GRID_SIZE, Axis, axes_of, to_world, world_rotation
from shapehd.meshes.duplicate_faces import merge_duplicate_faces
from shapehd.meshes.formats.gltf.scene import read_gltf
from shapehd.meshes.formats.obj import read_obj
from shapehd.meshes.formats.off import read_off
from shapehd.meshes.formats.ply import read_ply
from shapehd.meshes.formats.soup import Soup, area_vectors
from shapehd.meshes.formats.stl import read_stl
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader, Texture
from shapehd.meshes.repair import find_debris

_MOST_REPAIRS = 16


@dataclass(frozen=True)
class Mesh:
    """Axis 1 of `uv` and `sides` is the front, whose winding is anticlockwise, then the back."""

    triangles: Float[np.ndarray, "n 3 3"]
    uv: Float[np.ndarray, "n 2 3 2"]
    """Each corner's UVs are measured from the texture's top left, and wrap outside 0..1."""
    sides: Int[np.ndarray, "n 2"]
    """Each side of each face has an index into `textures`."""
    textures: tuple[Texture | None, ...]
    """Textures are sRGB. A plain colour is one texel, and a missing material is None."""
    axes: tuple[Axis, Axis] = ("y", "-z")
    """These axes of the file became the world's up and front."""
    repairs: str = ""
    """This says which faces were removed as debris."""

    @classmethod
    def plain(cls, triangles: Float[np.ndarray, "n 3 3"], texture: Texture | None = None) -> Self:
        """Return a mesh of one material, without the degenerate ones of `triangles`."""
        count = len(faces := triangles[_is_nondegenerate(triangles)].astype(np.float32))
        uv, sides = np.zeros((count, 2, 3, 2), np.float32), np.zeros((count, 2), int)
        return cls(faces, uv, sides, (texture,))

    @cached_property
    def areas(self) -> Float[np.ndarray, "n 3"]:
        return area_vectors(self.triangles)

    @cached_property
    def normals(self) -> Float[np.ndarray, "n 3"]:
        """Return the unit normal of each face's front."""
        return (self.areas / np.linalg.norm(self.areas, axis=1, keepdims=True)).astype(np.float32)

    def signature(self) -> list[float]:
        """Return a descriptor of ten moments, by which duplicate meshes are found.

        It is invariant to format, scale, face order, triangulation, and swapped or mirrored axes.
        """
        areas = np.linalg.norm(self.areas, axis=1) / 2
        corners = np.ascontiguousarray(self.triangles.T, np.float64)
        sums, weights = corners.sum(axis=1), areas / areas.sum()
        centre = sums @ weights / 3
        rms = np.sqrt((sums**2 + (corners**2).sum(axis=1)) @ weights / 12)
        moments = np.sort([corners.max(axis=(1, 2)), np.abs(centre), rms])
        return [*moments.ravel().tolist(), float(np.log(areas.sum()) / 10)]


def load_mesh(
    reader: Reader,
    up: Axis,
    front: Axis,
    materials: bool = True,
    *,
    declared_axes: bool = True,
    repair: bool = False,
) -> Mesh:
    """Read a mesh whose own axes are given. Without `materials`, it has no colours.

    With `declared_axes`, a file that declares its axes is converted to +Y up first, unless
    another `up` is given. With `repair`, stray faces and a ground plane are removed.
    """
    soup = _read_soup(reader, materials)
    if declared_axes and up == "y" and soup.to_y_up is not None:
        up, front = axes_of(world_rotation(up, front) @ soup.to_y_up)
    triangles = to_world(soup.triangles, up, front)
    kept = np.flatnonzero(_is_nondegenerate(triangles))
    if not len(kept):
        return replace(_wireframe(triangles, soup.textures[soup.materials[0]]), axes=(up, front))

    def normalized(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = to_world(soup.triangles[faces], up, front)
        return own[valid := _is_nondegenerate(own)], faces[valid]

    if len(kept) < len(triangles):
        # Degenerate faces are invisible, so they must not count toward the bounding box.
        triangles, kept = normalized(kept)
    removed, is_debris = Counter[str](), np.zeros(len(soup.triangles), bool)
    for _ in range(_MOST_REPAIRS * repair):
        if not (debris := find_debris(triangles)):
            break
        removed[debris[1]] += int(debris[0].sum())
        is_debris[kept[debris[0]]] = True
        # Beside distant debris, small faces of the object may have seemed degenerate.
        rest = np.flatnonzero(~is_debris)
        triangles, kept = normalized(normalized(rest)[1])

    fronts, backs, corners = merge_duplicate_faces(triangles)
    faces = kept[np.stack([fronts, backs], axis=1)]
    uv = np.zeros((len(faces), 2, 3, 2), np.float32)
    if soup.uv.any():
        given = np.nan_to_num(soup.uv.astype(np.float32), posinf=0, neginf=0)
        uv[:, 0], uv[:, 1] = given[faces[:, 0]], given[faces[:, 1:], corners]
    repairs = ", ".join(f"{count} {what}" for what, count in removed.items())
    sides, textures = soup.materials[faces], tuple(soup.textures)
    return Mesh(triangles[fronts], uv, sides, textures, (up, front), repairs)


def _read_soup(reader: Reader, materials: bool) -> Soup:
    match reader.mesh.rpartition(".")[2].lower():
        case "obj":
            return read_obj(reader, materials)
        case "off":
            return read_off(reader, materials)
        case "ply":
            return read_ply(reader, materials)
        case "stl":
            return read_stl(reader, materials)
        case "glb" | "gltf":
            return read_gltf(reader, materials)
    from shapehd.meshes.formats.assimp import read_scene  # Its library is large.

    return read_scene(reader, materials)


def _is_nondegenerate(triangles: Float[np.ndarray, "n 3 3"]) -> np.ndarray:
    areas = area_vectors(triangles)
    return np.einsum("ij,ij->i", areas, areas) > 1e-24


def _wireframe(triangles: Float[np.ndarray, "n 3 3"], texture: Texture | None) -> Mesh:
    """Replace a mesh whose faces are all degenerate by its edges, one voxel thick."""
    check_triangles(18 * len(triangles))
    edges = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=2).reshape(-1, 2, 3)
    tips = np.eye(3, dtype=np.float32) / (2 * GRID_SIZE)
    # Three crossed ribbons along each edge, so that it shows from every side.
    ribbons = [
        np.stack(
            [edges[:, 0] + sign * tip, edges[:, 1] + sign * tip, edges[:, end] - sign * tip], 1
        )
        for tip, (end, sign) in itertools.product(tips, [(0, 1), (1, -1)])
    ]
    return Mesh.plain(to_world(np.concatenate(ribbons), "y", "-z"), texture)
