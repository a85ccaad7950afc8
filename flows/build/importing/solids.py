"""An imported shape in the world frame, and its depth and normals as a camera sees them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numba import njit
from scipy import ndimage

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import IMAGE_SIZE, Camera, pixel_rays, unproject
from shapehd.geometry.frames import GRID_SIZE, to_cells
from shapehd.meshes.mesh import Mesh
from shapehd.voxelize.solid import voxelize
from shapehd.voxelize.surface import bounds, world_mesh

Grid = Bool[np.ndarray, "128 128 128"]


@dataclass(frozen=True)
class Solid:
    mesh: Mesh
    grid: Grid
    is_from_grid: bool = False

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> Self:
        return cls(mesh, voxelize(mesh.triangles))

    @classmethod
    def from_grid(cls, occupancy: Shaped[np.ndarray, "x y z"]) -> Self:
        """Centre and scale a grid of any size, whose axes are the world's."""
        if not (solid := occupancy > 0.5).any():
            raise ShapeHDError("its grid is empty")
        vertices, faces = world_mesh(grid := _normalized(solid), 0.5)
        return cls(Mesh.plain(vertices[faces]), grid, is_from_grid=True)

    def render(self, camera: Camera) -> tuple[Float[np.ndarray, "h w"], Float[np.ndarray, "h w 3"]]:
        """Return the `ray_depth` and the `normal` of a view."""
        pose, rays = camera.world_to_camera, pixel_rays(IMAGE_SIZE, IMAGE_SIZE, camera.intrinsics)
        corners = self.mesh.triangles.reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3]
        inverse_z, faces = _z_buffer(corners.reshape(-1, 3, 3), camera.focal_px)
        seen = faces >= 0
        ray_depth = (seen / (inverse_z + ~seen) / rays[..., 2]).astype(np.float32)
        outward = self.mesh.normals[faces[seen]]
        if self.is_from_grid:  # The faces of a grid's surface are steps, and not its true slope.
            cells = to_cells(unproject(ray_depth, camera.intrinsics, pose)).T - 0.5
            slope = np.stack([ndimage.map_coordinates(g, cells, order=1) for g in self._slope], 1)
            outward = 1e-3 * outward - slope
        outward = outward @ pose[:3, :3].T / np.linalg.norm(outward, axis=1, keepdims=True)
        normal = np.zeros(rays.shape, np.float32)
        normal[seen] = np.where((outward * rays[seen]).sum(1, keepdims=True) > 0, -outward, outward)
        return ray_depth, normal

    @cached_property
    def surface_points(self) -> Float[np.ndarray, "n 3"]:
        """Return the centres of the surface's voxels, at half the resolution."""
        coarse = self.grid.reshape((GRID_SIZE // 2, 2) * 3).max(axis=(1, 3, 5))
        return (np.argwhere(coarse & ~ndimage.binary_erosion(coarse)) + 0.5) / len(coarse) - 0.5

    @cached_property
    def _slope(self) -> list[np.ndarray]:
        return list(np.gradient(ndimage.gaussian_filter(self.grid.astype(np.float32), 1.5)))


def _normalized(solid: Bool[np.ndarray, "x y z"]) -> Grid:
    """Resample a grid so that its box has the world's unit diagonal. Ours are left as they are."""
    box = np.array([(side.start, side.stop) for side in bounds(solid)])
    centre, step = box.mean(axis=1), np.linalg.norm(np.diff(box)) / GRID_SIZE
    is_centred = solid.shape == (GRID_SIZE,) * 3 and np.abs(centre - GRID_SIZE / 2).max() <= 1
    if is_centred and 0.99 < step < 1.04:
        return solid
    field = solid.astype(np.float32)
    if step > 1:  # Thin parts must survive the coarser sampling.
        field = 2 * ndimage.uniform_filter(field, int(np.ceil(step)), mode="constant")
    offset = centre - 0.5 - step * (GRID_SIZE - 1) / 2
    sampled = ndimage.affine_transform(
        field, np.full(3, step), offset, (GRID_SIZE,) * 3, order=1, mode="grid-constant"
    )
    return sampled >= 0.5


@njit(cache=True, nogil=True, error_model="numpy")
def _z_buffer(
    triangles: Float[np.ndarray, "n 3 3"], focal_px: float
) -> tuple[Float[np.ndarray, "h w"], Int[np.ndarray, "h w"]]:
    """Return 1/z and the index of the nearest camera-frame triangle at each pixel's centre."""
    inverse_z, faces = np.zeros((IMAGE_SIZE, IMAGE_SIZE)), np.full((IMAGE_SIZE, IMAGE_SIZE), -1)
    x, y, w = np.empty(3), np.empty(3), np.empty(3)
    for face in range(len(triangles)):
        for corner in range(3):
            w[corner] = 1 / triangles[face, corner, 2]
            x[corner] = focal_px * triangles[face, corner, 0] * w[corner] + (IMAGE_SIZE - 1) / 2
            y[corner] = focal_px * triangles[face, corner, 1] * w[corner] + (IMAGE_SIZE - 1) / 2
        area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
        for row in range(max(int(np.ceil(y.min())), 0), min(int(y.max()) + 1, IMAGE_SIZE)):
            for column in range(max(int(np.ceil(x.min())), 0), min(int(x.max()) + 1, IMAGE_SIZE)):
                a = ((x[1] - column) * (y[2] - row) - (x[2] - column) * (y[1] - row)) / area
                b = ((x[2] - column) * (y[0] - row) - (x[0] - column) * (y[2] - row)) / area
                nearness = a * w[0] + b * w[1] + (1 - a - b) * w[2]
                if min(a, b, 1 - a - b) >= -1e-9 and nearness > inverse_z[row, column]:
                    inverse_z[row, column], faces[row, column] = nearness, face
    return inverse_z, faces
