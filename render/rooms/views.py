"""Rendering a mesh's views in rooms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapehd.config import RenderConfig
from shapehd.render.jit.scene import Surface
from shapehd.render.raster import covered_pixels
from shapehd.render.rooms import wavefront
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.staging import sample_stage
from shapehd.render.sampling import ViewSpec
from shapehd.render.views import assemble_views, composite
from shapehd.render.wavefront import trace_geometry
from shapehd.store.view import View


def render_rooms(subject: Subject, specs: Sequence[ViewSpec], config: RenderConfig) -> list[View]:
    """Render the object in its surroundings. Depth and normals are those of the object alone."""
    mesh = subject.mesh
    covered = covered_pixels(mesh.triangles, [spec.camera for spec in specs])
    pixels = np.flatnonzero(covered)
    surface = Surface(mesh, [np.zeros((1, 1, 3), np.uint8)] * len(mesh.textures))
    truths = assemble_views(specs, pixels, *trace_geometry(surface, specs, pixels))
    stages = [sample_stage(subject, *pair) for pair in zip(specs, truths, strict=True)]
    layers = wavefront.trace(subject, surface, stages, covered, config)
    return [
        replace(truth, rgb=composite(truth.rgb, at, stage.expose(rgba)))
        for truth, stage, (at, rgba) in zip(truths, stages, layers, strict=True)
    ]
