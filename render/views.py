"""Rendering a mesh's views."""

from collections.abc import Sequence
from dataclasses import replace

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Float, Int
from numba import njit

from shapehd.config import RenderConfig
from shapehd.images import Picture
from shapehd.images.color import to_linear, to_srgb
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render import stock, wavefront
from shapehd.render.raster import covered_pixels
from shapehd.render.sampling import ViewSpec
from shapehd.render.tracing import split_by_view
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
    views = assemble_views(specs, pixels, traced.ray_depth, traced.normal)
    return [
        replace(view, rgb=composite(view.rgb, own, traced.rgba[rows]))
        for view, (rows, own) in zip(views, split_by_view(pixels, len(specs)), strict=True)
    ]


def assemble_views(
    specs: Sequence[ViewSpec],
    pixels: Int[np.ndarray, "n"],
    ray_depths: Float[np.ndarray, "n"],
    world_normals: Float[np.ndarray, "n 3"],
) -> list[View]:
    """Return views with the geometry of `pixels`, whose images are still the bare backplates."""
    views = []
    for spec, (rows, own) in zip(specs, split_by_view(pixels, len(specs)), strict=True):
        rgb, camera = spec.backplate, spec.camera
        ray_depth, normal = np.zeros(rgb.shape[:2], np.float32), np.zeros(rgb.shape, np.float32)
        _put(normal, own, world_normals[rows] @ np.float32(camera.world_to_camera[:3, :3].T))
        ray_depth.put(own, ray_depths[rows])
        views.append(View(rgb, ray_depth, normal, camera.intrinsics, camera.world_to_camera))
    return views


def composite(
    backplate: Picture, pixels: Int[np.ndarray, "n"], rgba: Float[np.ndarray, "n 4"]
) -> Picture:
    """Lay premultiplied linear colours over some pixels of a copy of the backplate."""
    rgb = backplate.copy()
    behind = to_linear(rgb.reshape(-1, 3).take(pixels, axis=0))
    _put(rgb, pixels, to_srgb(_over(rgba, behind)))
    return rgb


@njit(cache=True, nogil=True)
def _over(
    rgba: Float[np.ndarray, "n 4"], behind: Float[np.ndarray, "n 3"]
) -> Float[np.ndarray, "n 3"]:
    """Apply the over operator. Light is clipped first, so that bright edges stay anti-aliased."""
    blended = np.empty_like(behind)
    for at in range(len(rgba)):
        coverage = rgba[at, 3]
        for channel in range(3):
            shown = (np.float32(1) - coverage) * behind[at, channel]
            blended[at, channel] = min(rgba[at, channel], coverage) + shown
    return blended


def _put(image: np.ndarray, pixels: np.ndarray, values: np.ndarray) -> None:
    """Set whole pixels at a time, which is several times as fast as indexing their rows."""
    whole = f"V{3 * image.itemsize}"
    image.view(whole).put(pixels, np.ascontiguousarray(values, image.dtype).view(whole))
