"""Rendering a mesh's views."""

from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.color import to_linear, to_srgb
from shapehd.config import RenderConfig
from shapehd.geometry.cameras import IMAGE_SIZE, intrinsics
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render import stock, wavefront
from shapehd.render.raster import touched_pixels
from shapehd.render.shots import Shot
from shapehd.render.variant import SCALAR
from shapehd.store.view import View


def use_variant(variant: str, threads: int) -> None:
    """Set up Mitsuba for this process."""
    mi.set_variant(variant)
    dr.set_thread_count(threads)


def render_views(
    mesh: Mesh, textures: Sequence[Texture], shots: Sequence[Shot], config: RenderConfig
) -> list[View]:
    """Trace the pixels that the mesh touches, and lay them over each shot's background."""
    touched = touched_pixels(mesh.triangles, np.array([shot.world_to_camera for shot in shots]))
    pixels = np.flatnonzero(touched)
    trace = stock.trace if mi.variant() == SCALAR else wavefront.trace
    traced = trace(mesh, textures, shots, pixels, config)

    views = []
    ends = np.searchsorted(pixels, IMAGE_SIZE**2 * np.arange(len(shots) + 1))
    for shot, start, end in zip(shots, ends, ends[1:], strict=False):
        own, rgb = pixels[start:end] % IMAGE_SIZE**2, shot.behind.copy()
        ray_depth, normal = np.zeros(rgb.shape[:2], np.float32), np.zeros(rgb.shape, np.float32)
        light, coverage = traced.rgba[start:end, :3], traced.rgba[start:end, 3:]
        behind = to_linear(rgb.reshape(-1, 3).take(own, axis=0))
        _put(rgb, own, to_srgb(np.minimum(light, coverage) + (1 - coverage) * behind))
        _put(normal, own, traced.normal[start:end] @ np.float32(shot.world_to_camera[:3, :3].T))
        ray_depth.put(own, traced.ray_depth[start:end])
        views.append(View(rgb, ray_depth, normal, intrinsics(), shot.world_to_camera))
    return views


def _put(image: np.ndarray, pixels: np.ndarray, values: np.ndarray) -> None:
    """Set whole pixels at a time, which is several times as fast as indexing their rows."""
    whole = f"V{3 * image.itemsize}"
    image.view(whole).put(pixels, np.ascontiguousarray(values, image.dtype).view(whole))
