"""Rendering a mesh's views."""

from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.color import to_linear, to_srgb
from shapehd.config import RenderConfig
from shapehd.geometry.cameras import IMAGE_SIZE
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render import stock, wavefront
from shapehd.render.raster import covered_pixels
from shapehd.render.sampling import ViewSpec
from shapehd.render.variant import SCALAR
from shapehd.store.view import View


def use_variant(variant: str, threads: int) -> None:
    """Set up Mitsuba for this process."""
    mi.set_variant(variant)
    dr.set_thread_count(threads)


def render_views(
    mesh: Mesh, textures: Sequence[Texture], specs: Sequence[ViewSpec], config: RenderConfig
) -> list[View]:
    """Trace the pixels that the mesh covers, and composite them over each view's backplate."""
    pixels = np.flatnonzero(covered_pixels(mesh.triangles, [spec.camera for spec in specs]))
    trace = stock.trace if mi.variant() == SCALAR else wavefront.trace
    traced = trace(mesh, textures, specs, pixels, config)

    views = []
    ends = np.searchsorted(pixels, IMAGE_SIZE**2 * np.arange(len(specs) + 1))
    for spec, start, end in zip(specs, ends, ends[1:], strict=False):
        own, rgb, camera = pixels[start:end] % IMAGE_SIZE**2, spec.backplate.copy(), spec.camera
        ray_depth, normal = np.zeros(rgb.shape[:2], np.float32), np.zeros(rgb.shape, np.float32)
        light, coverage = traced.rgba[start:end, :3], traced.rgba[start:end, 3:]
        behind = to_linear(rgb.reshape(-1, 3).take(own, axis=0))
        _put(rgb, own, to_srgb(np.minimum(light, coverage) + (1 - coverage) * behind))
        _put(normal, own, traced.normal[start:end] @ np.float32(camera.world_to_camera[:3, :3].T))
        ray_depth.put(own, traced.ray_depth[start:end])
        views.append(View(rgb, ray_depth, normal, camera.intrinsics, camera.world_to_camera))
    return views


def _put(image: np.ndarray, pixels: np.ndarray, values: np.ndarray) -> None:
    """Set whole pixels at a time, which is several times as fast as indexing their rows."""
    whole = f"V{3 * image.itemsize}"
    image.view(whole).put(pixels, np.ascontiguousarray(values, image.dtype).view(whole))
