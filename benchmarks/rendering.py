"""Milliseconds a view, and the error that each renderer leaves at the same number of samples.

Ours is timed from the mesh file to the stored shard. Stock Mitsuba is timed for `mi.render` alone,
less its time in the compiler: reading, building scenes, compiling and storing are free to it.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.color import to_srgb
from shapehd.config import Config
from shapehd.flows.plan import Job, Setup, recipes_for
from shapehd.flows.worker import build_shape
from shapehd.mesh import load_mesh
from shapehd.render import wavefront
from shapehd.render.raster import touched_pixels
from shapehd.render.scenery import Scenery
from shapehd.render.shots import plan_shots
from shapehd.render.stock import path_integrator, stock_scene, stock_shapes
from shapehd.render.surface import textures_of
from shapehd.render.variant import FAST, SCALAR_NOTICE, best_variant
from shapehd.render.views import use_variant
from shapehd.shards import write_shard
from shapehd.sources import Source

_REFERENCE_SAMPLES = 512


def time_rendering(root: Path, sources: list[Source], config: Config) -> Iterator[dict[str, Any]]:
    if best_variant() != FAST:
        sys.exit(SCALAR_NOTICE)
    use_variant(FAST, threads=1)
    settings, scenery = config.render, Scenery(config.render)
    path = mi.load_dict(path_integrator(settings.bounces))
    stock = mi.load_dict({"type": "aov", "aovs": "depth:depth,normal:geo_normal", "image": path})

    def store(source: Source) -> None:
        with tempfile.TemporaryDirectory() as folder:
            setup = Setup(root, Path(folder), config, recipes_for(config), FAST)
            rows = build_shape(Job(source, ("views",)), setup, scenery)
            write_shard(Path(folder), "views", rows["views"])

    store(sources[0])  # Compiles the one kernel that all shapes share.
    for source in sources:
        mesh = load_mesh(root, source)
        textures = textures_of(mesh, np.random.default_rng(0))
        shots = plan_shots(source.shape_id, settings.views, config.seed, scenery)
        shapes = stock_shapes(mesh, textures)
        scenes = [stock_scene(shapes, shot) for shot in shots]
        with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
            start = time.perf_counter()
            images = [
                np.array(mi.render(s, integrator=stock, spp=settings.samples)) for s in scenes
            ]
            stock_ms = 1000 * (time.perf_counter() - start)
            stock_ms -= sum(kernel.get("backend_time", 0) for kernel in dr.kernel_history())
        start = time.perf_counter()
        store(source)
        our_ms = 1000 * (time.perf_counter() - start)

        pixels = np.flatnonzero(touched_pixels(mesh.triangles, shots[0].world_to_camera))
        clean = np.array(mi.render(scenes[0], integrator=path, spp=_REFERENCE_SAMPLES, seed=1))
        truth, theirs = (image[..., :3].reshape(-1, 3)[pixels] for image in (clean, images[0]))
        ours = wavefront.trace(mesh, textures, shots[:1], pixels, settings).rgba[:, :3]
        yield {
            "case": source.shape_id,
            "triangles": len(mesh.triangles),
            "shapehd_ms": our_ms / len(shots),
            "baseline_ms": stock_ms / len(shots),
            "shapehd_error": _error(ours, truth),
            "baseline_error": _error(theirs, truth),
        }


def _error(light: np.ndarray, truth: np.ndarray) -> float:
    """Return the root mean square difference, in sRGB's 255 levels."""
    return float(np.sqrt(np.mean((to_srgb(light).astype(float) - to_srgb(truth)) ** 2)))
