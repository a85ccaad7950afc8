"""Timing the renderer against stock Mitsuba, in milliseconds a view, with each one's RMS error.

Ours is timed from the mesh file to the stored shard, and its error is that of the stored image.
Stock Mitsuba is timed for `mi.render` alone, minus its time in the compiler: it is not charged
for reading, building scenes, compiling or storing.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np
from storing import make_builder, milliseconds_to_store

from shapehd.config import Config, RenderConfig
from shapehd.meshes.layouts import Source
from shapehd.meshes.mesh import Mesh, load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.tree import Tree
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.raster import covered_pixels
from shapehd.render.rooms.stock import stage_shapes
from shapehd.render.rooms.views import RoomRenderer
from shapehd.render.sampling import ViewSpec, sample_specs
from shapehd.render.stock import path_integrator, stock_scene, stock_shapes
from shapehd.render.tracing import resolve_textures
from shapehd.render.variant import SCALAR, SCALAR_NOTICE, best_variant
from shapehd.render.views import composite
from shapehd.seeds import random_for
from shapehd.store.shards import Shard, shard_paths
from shapehd.voxelize.surface import bounds

_STOCK_SAMPLES = 16
_REFERENCE_SAMPLES = 1024
_ROOM_REFERENCE_SAMPLES = 256
"""A room fills the whole box, and its paths are longer."""
_COMPARED = 3
"""The error is measured on this many views of each mesh: one on each kind of background."""


class Twin(NamedTuple):
    """A twin is one of our views, as stock Mitsuba takes it."""

    shapes: dict[str, "mi.Mesh"]
    spec: ViewSpec
    compared: np.ndarray
    """The error is measured on the pixels of this mask."""
    exposure: np.ndarray | float


def time_rendering(
    root: Path, sources: list[Source], config: Config, scratch: Path
) -> Iterator[dict[str, Any]]:
    if (variant := best_variant(gpu=config.render.device == "auto")) == SCALAR:
        sys.exit(SCALAR_NOTICE)
    builder, backgrounds = make_builder(root, scratch, config, variant), Backgrounds(config.render)
    path = mi.load_dict(path_integrator(config.render.bounces))
    stock = mi.load_dict({"type": "aov", "aovs": "depth:depth,normal:geo_normal", "image": path})
    for source in sources:  # A worker reads each HDR map and photo once, for thousands of shapes.
        milliseconds_to_store(builder, source, "views")

    for source in sources:
        mesh = load_mesh(Reader(Tree(root), source.path), source.up, source.front)
        settings = config.render
        specs = sample_specs(source.shape_id, range(settings.views), settings, backgrounds)
        twins = (
            _room_twins(mesh, specs, settings)
            if settings.rooms
            else _plain_twins(mesh, specs, random_for(settings.seed, source.shape_id, "material"))
        )
        scenes = [stock_scene(twin.shapes, twin.spec) for twin in twins]
        with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
            start = time.perf_counter()
            images = [np.array(mi.render(s, integrator=stock, spp=_STOCK_SAMPLES)) for s in scenes]
            stock_ms = 1000 * (time.perf_counter() - start)
            stock_ms -= sum(kernel.get("backend_time", 0) for kernel in dr.kernel_history())
        for old in shard_paths(scratch, "views"):
            old.unlink()
        our_ms = milliseconds_to_store(builder, source, "views")
        (stored,) = shard_paths(scratch, "views")

        errors, samples = [], _ROOM_REFERENCE_SAMPLES if settings.rooms else _REFERENCE_SAMPLES
        for number, twin in enumerate(twins[:_COMPARED]):
            box = bounds(twin.compared)
            scene = stock_scene(twin.shapes, twin.spec, box)
            reference = np.array(mi.render(scene, integrator=path, spp=samples, seed=1))
            truth, theirs = (_composite(x, twin, box) for x in (reference, images[number][box]))
            pictures = np.float32([Shard(stored).view(number).rgb[box], theirs])
            errors.append((pictures - truth)[:, twin.compared[box]])
        ours, theirs = np.sqrt(np.mean(np.concatenate(errors, axis=1) ** 2, axis=(1, 2))).tolist()
        yield {
            "baseline": "mitsuba",
            "case": source.shape_id,
            "variant": variant,
            "triangles": len(mesh.triangles),
            "shapehd_ms": our_ms / len(specs),
            "baseline_ms": stock_ms / len(specs),
            "shapehd_error": ours,
            "baseline_error": theirs,
            "kB_a_view": stored.stat().st_size / 1000 / len(specs),
        }


def _plain_twins(mesh: Mesh, specs: list[ViewSpec], random: np.random.Generator) -> list[Twin]:
    shapes = stock_shapes(mesh, resolve_textures(mesh, random))
    covered = covered_pixels(mesh.triangles, [spec.camera for spec in specs])
    return [Twin(shapes, spec, own, 1) for spec, own in zip(specs, covered, strict=True)]


def _room_twins(mesh: Mesh, specs: list[ViewSpec], config: RenderConfig) -> list[Twin]:
    """In a room, the whole of the object's box is compared, and both sides share an exposure."""
    renderer, twins = RoomRenderer(mesh), []
    for spec in specs:
        _, (stage,), covered = renderer.stage([spec])
        ((_, rgba),) = renderer.trace([stage], covered, config)
        covered[0][bounds(covered[0])] |= bool(stage.solids)
        shapes = stage_shapes(renderer.subject, stage)
        twins.append(Twin(shapes, stage.spec, covered[0], stage.exposure(rgba)))
    return twins


def _composite(image: np.ndarray, twin: Twin, box: tuple[slice, ...]) -> np.ndarray:
    rgba = (image[..., :4] * twin.exposure).reshape(-1, 4)
    return composite(twin.spec.backplate[box], np.arange(len(rgba)), rgba)
