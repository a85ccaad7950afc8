"""The fast tracer of rooms takes textures and edges from camera rays, and light from few paths.

Gloss is the split-sum approximation: a prefiltered map is looked up along the mirror direction,
and is occluded as much as the diffuse light is. So metal shows the map, but not the room.
"""

from collections.abc import Iterator, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage

from shapehd.config import RenderConfig
from shapehd.geometry.cameras import IMAGE_SIZE
from shapehd.render.jit.arrays import JitArray, floats, integers, interleave
from shapehd.render.jit.scene import Environment, Intersection, Sensor, Surface
from shapehd.render.rooms.denoise import reconstruct
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.scene import Rooms, RoomSurface
from shapehd.render.rooms.staging import Layer, Stage
from shapehd.render.tracing import split_by_view
from shapehd.render.wavefront import Sampler, path_count, path_sampler, trace_path

_WINDOW = 7
"""The filter is about this many probes wide."""
_MARGINS = (3, 22)
"""Paths are denser within a margin of the object's box, which is random so as not to mark it."""


def trace(
    subject: Subject,
    surface: Surface,
    stages: Sequence[Stage],
    covered: Bool[np.ndarray, "views h w"],
    config: RenderConfig,
) -> Iterator[Layer]:
    strides = np.array([_strides(*pair) for pair in zip(stages, covered, strict=True)])
    index = np.arange(IMAGE_SIZE, dtype=np.uint8)
    off_grid = (index[:, None] | index) & (strides - 1)
    pixels, probes = np.flatnonzero(strides > 0), np.flatnonzero((strides > 0) & (off_grid == 0))
    rooms, paths = Rooms(subject, surface, stages), path_count(config)
    features = _Lanes(rooms, stages, strides, pixels).trace_camera_rays(paths)
    lighting = _Lanes(rooms, stages, strides, probes).trace_paths(paths, config.bounces)

    views = (split_by_view(chosen, len(stages)) for chosen in (pixels, probes))
    for spacing, (rows, own), (lit, sources) in zip(strides, *views, strict=True):
        rgba = reconstruct(spacing, own, features[rows], sources, lighting[lit], 2.6 / paths**0.25)
        yield own, rgba


def _strides(stage: Stage, covered: Bool[np.ndarray, "h w"]) -> UInt8[np.ndarray, "h w"]:
    """Return the spacing of paths: 1 on the object, 2 near it, 4 elsewhere, and 0 with no room."""
    strides = np.zeros(covered.shape, np.uint8)
    if stage.solids:
        margins = np.random.default_rng([stage.spec.seed, 1]).integers(*_MARGINS, (2, 2))
        spans = zip(ndimage.find_objects(covered.astype(np.uint8))[0], margins, strict=True)
        strides[:] = 4
        strides[tuple(slice(max(span.start - a, 0), span.stop + b) for span, (a, b) in spans)] = 2
    strides[covered] = 1
    return strides


class _Lanes:
    """There is a lane for each of `pixels`, which are flat indices into (view, row, column)."""

    def __init__(
        self,
        rooms: Rooms,
        stages: Sequence[Stage],
        strides: UInt8[np.ndarray, "views h w"],
        pixels: Int[np.ndarray, "n"],
    ) -> None:
        self.specs, self.count = [stage.spec for stage in stages], len(pixels)
        self.sensor, self.stride = (
            Sensor(self.specs, integers(pixels)),
            integers(strides.take(pixels)),
        )
        self.emitter = Environment(self.specs, self.sensor.view)
        sizes = integers([*(len(stage.solids) for stage in stages), 0])
        has_room = dr.gather(mi.UInt32, sizes, self.sensor.view) > 0
        self.surface = RoomSurface(rooms, self.sensor.view, has_room)

    def trace_camera_rays(self, paths: int) -> Float[np.ndarray, "n 16"]:
        """Return the mean normal, point, unshadowed radiance, reflectance and coverage."""
        maps = floats([light.glossy for light in self.emitter.lights], padded=True)
        rays = 2 * paths  # If it varied, a detector could tell the object's box by its aliasing.

        def add_ray(index: JitArray, sums: list[JitArray]) -> tuple[JitArray, list[JitArray]]:
            # Every pixel has the same rotated grid, so that straight edges are not ragged.
            across = (mi.Float(index) + 0.5) / rays
            down = (mi.Float(index) - (rays - 1) / 2) * 0.618034 + 0.5
            ray = self.sensor.ray(mi.Vector2f(across, down - dr.floor(down)))
            hit = self.surface.shade(ray, True, self.stride == 1)
            mirrored = ray.d - 2 * dr.dot(ray.d, hit.normal) * hit.normal
            radiance = hit.diffuse * self.emitter.unshadowed(hit.normal)
            radiance += hit.gloss * self.emitter.interpolate(maps, mirrored)
            terms = (
                hit.normal,
                hit.point,
                radiance,
                hit.diffuse + hit.gloss,
                mi.Float(1) & hit.valid,
            )
            return index + 1, [a + mi.Color3f(b) for a, b in zip(sums, terms, strict=True)]

        _, (normal, point, radiance, reflectance, hits) = dr.while_loop(
            self._zeros(5), lambda index, _: index < rays, add_ray
        )
        normal, point = dr.normalize(normal + 1e-9), point / dr.maximum(hits, 1)
        means = (total / rays for total in (radiance, reflectance, hits))
        return interleave(normal, point, *means, [hits.x]).numpy().reshape(-1, 16)

    def trace_paths(self, paths: int, bounces: int) -> Float[np.ndarray, "n 16"]:
        """Return the normal and point at each centre, and the sums of its paths on white."""
        hit = self.surface.shade(self.sensor.ray(mi.Vector2f(0.5)), True, self.stride == 1)
        normal = dr.select(hit.valid, hit.normal, mi.Vector3f(0, 0, 1))
        start = Intersection(hit.valid, None, hit.point, normal, mi.Color3f(1))

        def add_path(path: JitArray, sums: list[JitArray]) -> tuple[JitArray, list[JitArray]]:
            sampler = self._sampler(path, paths)
            terms = trace_path(self.surface, self.emitter, start, sampler, bounces)
            return path + 1, [a + b for a, b in zip(sums, terms, strict=True)]

        _, sums = dr.while_loop(self._zeros(3), lambda path, _: path < paths, add_path)
        weight = mi.Float(paths) & hit.valid
        return interleave(hit.normal, hit.point, *sums, [weight]).numpy().reshape(-1, 16)

    def _sampler(self, path: JitArray, paths: int) -> Sampler:
        """Neighbouring probes share a Kronecker sequence, so the filter cancels their errors."""
        independent = path_sampler(self.sensor.seed, path, paths)
        column, row = mi.Vector2u(self.sensor.corner) >> (self.stride >> 1)
        number = (column + _WINDOW * row) * paths + path

        def sampler(index: JitArray, stratified: JitArray) -> JitArray:
            # The light's sample steps by the golden ratio, and the BSDF's is Roberts's R2.
            step = dr.select(index == 1, mi.UInt32(0x9E3779B9), mi.UInt32(0xC13FA9A9))
            shared = mi.Point2f(number * step >> 8, number * 0x91E10DA5 >> 8) * 2.0**-24
            return dr.select(stratified, shared, independent(index, stratified))

        return sampler

    def _zeros(self, sums: int) -> tuple[JitArray, list[JitArray]]:
        return dr.zeros(mi.UInt32, self.count), [
            dr.zeros(mi.Color3f, self.count) for _ in range(sums)
        ]
