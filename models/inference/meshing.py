"""A light, closed mesh of an occupancy, and its files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.sparse import coo_array

from shapehd.images.color import to_linear
from shapehd.voxelize.components import without_crumbs
from shapehd.voxelize.picture import GREY
from shapehd.voxelize.surface import world_mesh

_SMOOTHING_STEPS = 6
_TAUBIN = (0.6, -0.63)
_AGGRESSIVENESS = (5, 4, 6, 3, 7, 4.5, 5.5, 3.5)
_PLAIN = np.array(GREY, np.uint8)


class SurfaceMesh(NamedTuple):
    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    colors: UInt8[np.ndarray, "v 3"] | None = None
    """They are sRGB."""

    def normals(self) -> Float[np.ndarray, "v 3"]:
        """Return vertex normals. They are weighted by area, so that a large face looks flat."""
        a, b, c = self.vertices[self.faces].swapaxes(0, 1)
        sums = np.zeros_like(self.vertices)
        np.add.at(sums, self.faces, np.cross(b - a, c - a)[:, None])
        sums[~sums.any(axis=1)] = (0, 1, 0)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def transformed(self, matrix: Float[np.ndarray, "rows 4"]) -> "SurfaceMesh":
        return self._replace(vertices=self.vertices @ matrix[:3, :3].T + matrix[:3, 3])

    def write(self, path: Path, suffix: str) -> None:
        import trimesh  # A host that only trains need not have it.

        colors, options = self.colors, dict[str, Any]()
        if suffix == ".glb":
            options = {"include_normals": True, "tree_postprocessor": self._add_material}
            if colors is not None:  # glTF's vertex colours are linear.
                colors = (255 * to_linear(colors) + 0.5).astype(np.uint8)
        elif suffix == ".obj":
            options = {"include_normals": True, "digits": 5}
        elif suffix == ".ply":
            options = {"vertex_normal": True}
        mesh = trimesh.Trimesh(
            self.vertices,
            self.faces,
            vertex_normals=self.normals(),
            vertex_colors=colors,
            process=False,
        )
        mesh.export(path, suffix[1:], **options)

    def _add_material(self, gltf: dict[str, Any]) -> None:
        """Without one, a viewer draws rough metal."""
        tint = [1.0] * 3 if self.colors is not None else to_linear(_PLAIN).tolist()
        matte = {"baseColorFactor": [*tint, 1.0], "metallicFactor": 0.0, "roughnessFactor": 0.8}
        gltf["materials"] = [{"pbrMetallicRoughness": matte}]
        gltf["meshes"][0]["primitives"][0]["material"] = 0


def surface_mesh(occupancy: Float[np.ndarray, "s s s"], level: float, faces: int) -> SurfaceMesh:
    """Return the surface in the world frame, with at most that many `faces`, or with 0 all."""
    vertices, triangles = world_mesh(without_crumbs(occupancy, level), level)
    mesh = SurfaceMesh(_smoothed(vertices.astype(np.float64), triangles), triangles)
    return _decimated(mesh, faces) if 0 < faces < len(triangles) else mesh


def _smoothed(
    vertices: Float[np.ndarray, "v 3"], faces: Int[np.ndarray, "f 3"]
) -> Float[np.ndarray, "v 3"]:
    """Take out the grid's steps by Taubin smoothing, which does not shrink thin parts."""
    starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    weights = 1 / np.bincount(starts)[starts]
    mean = coo_array((weights, (starts, ends)), (len(vertices),) * 2).tocsr()
    for rate in _TAUBIN * _SMOOTHING_STEPS:
        vertices = vertices + rate * (mean @ vertices - vertices)
    return vertices


def _decimated(mesh: SurfaceMesh, faces: int) -> SurfaceMesh:
    """Collapse edges by quadric error, in other orders until no thin part is pinched.

    A pinched mesh is still closed, but has edges with four faces.
    """
    from fast_simplification import simplify

    tried = []
    for aggressiveness in _AGGRESSIVENESS:
        vertices, triangles = simplify(*mesh[:2], target_count=faces, agg=aggressiveness)
        # A collapse can leave two faces back to back, around no volume.
        _, which, copies = np.unique(
            np.sort(triangles), axis=0, return_inverse=True, return_counts=True
        )
        used, triangles = np.unique(triangles[copies[which] == 1], return_inverse=True)
        edges = np.sort([triangles, np.roll(triangles, 1, axis=1)], axis=0)
        pinches = np.count_nonzero(
            np.unique(edges[0] * len(used) + edges[1], return_counts=True)[1] != 2
        )
        faults = max(len(triangles) - faces, 0), pinches
        tried.append((faults, SurfaceMesh(vertices[used], triangles)))
        if not any(faults):
            break
    return min(tried, key=lambda trial: trial[0])[1]
