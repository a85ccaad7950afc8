"""Rendering a mesh's views in rooms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import mitsuba as mi
import numpy as np
from jaxtyping import Bool

from shapehd.config import RenderConfig
from shapehd.meshes.mesh import Mesh
from shapehd.render import stock, wavefront
from shapehd.render.jit.scene import Surface
from shapehd.render.raster import covered_pixels
from shapehd.render.rooms import stock as room_stock
from shapehd.render.rooms import wavefront as room_wavefront
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.staging import Layer, Stage, sample_stage
from shapehd.render.sampling import ViewSpec
from shapehd.render.variant import SCALAR
from shapehd.render.views import assemble_views, composite
from shapehd.store.view import View

Coverage = Bool[np.ndarray, "views h w"]


class RoomRenderer:
    """A renderer draws one mesh in rooms. Depth and normals are those of the mesh alone."""

    def __init__(self, mesh: Mesh) -> None:
        self.subject = Subject(mesh)
        blank = [np.zeros((1, 1, 3), np.uint8)] * len(mesh.textures)
        self._surface = None if mi.variant() == SCALAR else Surface(mesh, blank)

    def render(self, specs: Sequence[ViewSpec], config: RenderConfig) -> list[View]:
        truths, stages, covered = self.stage(specs)
        layers = self.trace(stages, covered, config)
        return [
            replace(truth, rgb=composite(truth.rgb, pixels, rgba * stage.exposure(rgba)))
            for truth, stage, (pixels, rgba) in zip(truths, stages, layers, strict=True)
        ]

    def stage(self, specs: Sequence[ViewSpec]) -> tuple[list[View], list[Stage], Coverage]:
        """Return each view's ground truth, its stage, and the pixels that the mesh covers."""
        mesh = self.subject.mesh
        covered = covered_pixels(mesh.triangles, [spec.camera for spec in specs])
        pixels = np.flatnonzero(covered)
        if self._surface is None:
            geometry = stock.trace_geometry(mesh, specs, pixels)
        else:
            geometry = wavefront.trace_geometry(self._surface, specs, pixels)
        truths = assemble_views(specs, pixels, *geometry)
        stages = [sample_stage(self.subject, *pair) for pair in zip(specs, truths, strict=True)]
        return truths, stages, covered

    def trace(
        self, stages: Sequence[Stage], covered: Coverage, config: RenderConfig
    ) -> Iterator[Layer]:
        if self._surface is None:
            return room_stock.trace(self.subject, stages, covered, config)
        return room_wavefront.trace(self.subject, self._surface, stages, covered, config)
