"""Colouring a mesh from its photo."""

import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage
from scipy.spatial import KDTree

from shapehd.images import Picture
from shapehd.models.inference.input_views import InputCamera
from shapehd.models.inference.meshing import SurfaceMesh
from shapehd.models.preprocess import image_input
from shapehd.voxelize.picture import is_visible

_MIN_SILHOUETTE, _MIN_FACING = 0.7, 0.15
_NEIGHBOURS = 15
_NORMAL_WEIGHT = 0.04
"""Opposite normals are as far apart as twice this distance, in the world frame."""


def vertex_colors(
    mesh: SurfaceMesh,
    occupancy: Float[np.ndarray, "128 128 128"],
    level: float,
    photo: Picture,
    silhouette: Float[np.ndarray, "s s"],
    camera: InputCamera,
) -> UInt8[np.ndarray, "v 3"]:
    """Give each vertex that the camera sees its pixel's colour.

    Any other takes the median of the nearest that are seen, or whose mirror images are. The shape
    is a few pixels off, so only pixels well inside the predicted `silhouette` count.
    """
    size, crop, normals = 2 * len(silhouette), camera.crop, mesh.normals()
    projected = mesh.transformed(camera.projection).vertices
    columns, rows = (projected[:, :2] / projected[:, 2:]).T
    pixels = (image_input(photo, crop, size).numpy() + 1) * 127.5

    def sample(plane: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(plane, len(plane) * np.stack([rows, columns]) - 0.5, order=1)

    colors = np.stack(list(map(sample, pixels)), axis=1)
    eye = np.linalg.inv(camera.to_camera)[:3, 3]
    toward = eye - mesh.vertices
    facing = (normals * toward).sum(axis=1) / np.linalg.norm(toward, axis=1)
    inside = sample(ndimage.uniform_filter(silhouette, 3))
    is_seen = (facing > _MIN_FACING) & (inside > _MIN_SILHOUETTE * inside.max())
    is_seen[is_seen] = is_visible(mesh.vertices[is_seen], eye, occupancy, level)
    if not is_seen.any():
        is_seen = inside == inside.max()
    folded = np.c_[mesh.vertices, _NORMAL_WEIGHT * normals]
    folded[:, ::3] *= np.sign(folded[:, :1])
    count = min(_NEIGHBOURS, int(is_seen.sum()))
    _, nearest = KDTree(folded[is_seen]).query(folded[~is_seen], list(range(1, count + 1)))
    colors[~is_seen] = np.median(colors[is_seen][nearest], axis=1)
    return (colors + 0.5).clip(0, 255).astype(np.uint8)
