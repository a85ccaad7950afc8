"""Loading a mesh into the world frame, with a material for each side of each face."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from shapehd.geometry.frames import GRID_SIZE, Axis, to_world
from shapehd.meshes.duplicate_faces import merge_duplicate_faces
from shapehd.meshes.formats.obj import read_obj
from shapehd.meshes.formats.off import read_off
from shapehd.meshes.formats.soup import Soup, area_vectors
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader, Texture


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


def load_mesh(reader: Reader, up: Axis, front: Axis, materials: bool = True) -> Mesh:
    """Read a mesh whose own axes are given. Without `materials`, no texture is decoded."""
    soup = _read_soup(reader, materials)
    triangles = to_world(soup.triangles, up, front)
    kept = np.flatnonzero(_is_nondegenerate(triangles))
    if not len(kept):
        return _wireframe(triangles, soup.textures[soup.materials[0]])
    if len(kept) < len(triangles):
        # Degenerate faces are invisible, so they must not count toward the bounding box.
        triangles = to_world(soup.triangles[kept], up, front)
        valid = _is_nondegenerate(triangles)
        triangles, kept = triangles[valid], kept[valid]

    fronts, backs, corners = merge_duplicate_faces(triangles)
    faces = kept[np.stack([fronts, backs], axis=1)]
    uv = np.zeros((len(faces), 2, 3, 2), np.float32)
    if soup.uv.any():
        given = np.nan_to_num(soup.uv.astype(np.float32), posinf=0, neginf=0)
        uv[:, 0], uv[:, 1] = given[faces[:, 0]], given[faces[:, 1:], corners]
    return Mesh(triangles[fronts], uv, soup.materials[faces], tuple(soup.textures))


def _read_soup(reader: Reader, materials: bool) -> Soup:
    match reader.mesh.rpartition(".")[2].lower():
        case "obj":
            return read_obj(reader, materials)
        case "off":
            return read_off(reader, materials)
    from shapehd.meshes.formats.trimesh_scene import read_scene  # trimesh is slow to import.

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
    faces = to_world(np.concatenate(ribbons), "y", "-z")
    faces = faces[_is_nondegenerate(faces)]
    count = len(faces)
    return Mesh(
        faces, np.zeros((count, 2, 3, 2), np.float32), np.zeros((count, 2), int), (texture,)
    )
