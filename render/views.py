"""Rendering a mesh's views."""

from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.camera import IMAGE_SIZE, intrinsics, pixel_rays
from shapehd.color import to_linear, to_srgb
from shapehd.config import RenderConfig
from shapehd.mesh import Mesh, Texture
from shapehd.render import stock, wavefront
from shapehd.render.raster import touched_pixels
from shapehd.render.shots import Shot
from shapehd.render.variant import SCALAR
from shapehd.view import View


def use_variant(variant: str, threads: int) -> None:
    """Set up Mitsuba for this process."""
    mi.set_variant(variant)
    dr.set_thread_count(threads)


def render_views(
    mesh: Mesh, textures: Sequence[Texture], shots: Sequence[Shot], config: RenderConfig
) -> list[View]:
    """Trace the pixels that the mesh touches, and lay them over each shot's background."""
    touched = np.stack([touched_pixels(mesh.triangles, shot.world_to_camera) for shot in shots])
    trace = stock.trace if mi.variant() == SCALAR else wavefront.trace
    traced = trace(mesh, textures, shots, np.flatnonzero(touched), config)

    rays = pixel_rays(IMAGE_SIZE, IMAGE_SIZE, intrinsics()).reshape(-1, 3)
    face_normals = mesh.normals
    views, end = [], 0
    for shot, mask in zip(shots, touched, strict=True):
        pixels = np.flatnonzero(mask)
        own = slice(end, end := end + len(pixels))
        rgb = shot.behind.reshape(-1, 3).copy()
        light, coverage = traced.rgba[own, :3], traced.rgba[own, 3:]
        rgb[pixels] = to_srgb(light.clip(max=coverage) + (1 - coverage) * to_linear(rgb[pixels]))

        ray_depth, normal = np.zeros(len(rays), np.float32), np.zeros_like(rays)
        ray_depth[pixels] = traced.ray_depth[own]
        hit = traced.ray_depth[own] > 0
        normals = face_normals[traced.face[own][hit]] @ shot.world_to_camera[:3, :3].T
        normals[np.einsum("ij,ij->i", normals, rays[pixels[hit]]) > 0] *= -1
        normal[pixels[hit]] = normals
        views.append(
            View(
                rgb.reshape(shot.behind.shape),
                ray_depth.reshape(mask.shape),
                normal.reshape(shot.behind.shape),
                intrinsics(),
                shot.world_to_camera,
            )
        )
    return views
