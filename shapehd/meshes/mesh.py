"""A mesh in the world frame, with a material for each side of each face."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from shapehd.geometry.frames import GRID_SIZE, Axis, to_world
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.obj import read_obj
from shapehd.meshes.off import read_off
from shapehd.meshes.reader import Reader, Texture
from shapehd.meshes.soup import Soup, area_vectors
from shapehd.meshes.twins import pair_faces


@dataclass(frozen=True)
class Mesh:
    """The second axis of `uv` and `sides` is the front, where corners run anticlockwise, then
    the back."""

    triangles: Float[np.ndarray, "n 3 3"]
    uv: Float[np.ndarray, "n 2 3 2"]
    """Of each corner, from the texture's top left. Textures repeat outside 0..1."""
    sides: Int[np.ndarray, "n 2"]
    """Indices into `textures`."""
    textures: tuple[Texture | None, ...]
    """sRGB. A plain colour is one texel, and None stands where the file gives no material."""

    @cached_property
    def areas(self) -> Float[np.ndarray, "n 3"]:
        return area_vectors(self.triangles)

    @cached_property
    def normals(self) -> Float[np.ndarray, "n 3"]:
        """Unit vectors out of each face's front."""
        return (self.areas / np.linalg.norm(self.areas, axis=1, keepdims=True)).astype(np.float32)

    def signature(self) -> list[float]:
        """Return ten measures that are the same for any copy of the mesh, whatever its format, its
        scale, the order and cut of its faces, or the way that its axes are swapped and mirrored."""
        areas = np.linalg.norm(self.areas, axis=1) / 2
        corners = np.ascontiguousarray(self.triangles.T, np.float64)
        sums, weights = corners.sum(axis=1), areas / areas.sum()
        centre = sums @ weights / 3
        spread = np.sqrt((sums**2 + (corners**2).sum(axis=1)) @ weights / 12)
        measures = np.sort([corners.max(axis=(1, 2)), np.abs(centre), spread])
        return [*measures.ravel().tolist(), float(np.log(areas.sum()) / 10)]


def load_mesh(reader: Reader, up: Axis, front: Axis, materials: bool = True) -> Mesh:
    """Read a mesh whose own axes are given. Without `materials`, no texture is decoded."""
    soup = _read_soup(reader, materials)
    triangles = to_world(soup.triangles, up, front)
    kept = np.flatnonzero(_have_area(triangles))
    if not len(kept):
        return _wire(triangles, soup.textures[soup.materials[0]])
    if len(kept) < len(triangles):
        # Faces with no area cannot be seen, so they must not count toward the bounding box.
        triangles = to_world(soup.triangles[kept], up, front)
        still = _have_area(triangles)
        triangles, kept = triangles[still], kept[still]

    fronts, backs, corners = pair_faces(triangles)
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
    from shapehd.meshes.scenes import read_scene  # trimesh takes longer to import than a shape.

    return read_scene(reader, materials)


def _have_area(triangles: Float[np.ndarray, "n 3 3"]) -> np.ndarray:
    areas = area_vectors(triangles)
    return np.einsum("ij,ij->i", areas, areas) > 1e-24


def _wire(triangles: Float[np.ndarray, "n 3 3"], texture: Texture | None) -> Mesh:
    """Stand in for a mesh whose faces are all lines: its edges, as thick as they are in a grid."""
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
    faces = faces[_have_area(faces)]
    count = len(faces)
    return Mesh(
        faces, np.zeros((count, 2, 3, 2), np.float32), np.zeros((count, 2), int), (texture,)
    )
