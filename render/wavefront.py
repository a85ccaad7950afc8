"""The fast tracer renders all views of a shape in one Dr.Jit wavefront, with a lane a pixel.

It path-traces diffuse surfaces under an environment map, and converges to the image of Mitsuba's
own path tracer.
"""

from collections.abc import Callable, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Int

from shapehd.config import RenderConfig
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render.denoise import denoise
from shapehd.render.jit.arrays import JitArray, integers, interleave, lattice_point
from shapehd.render.jit.scene import Environment, Intersection, Sensor, Surface, Traceable
from shapehd.render.sampling import ViewSpec
from shapehd.render.tracing import Geometry, TraceResult

Sampler = Callable[[JitArray, JitArray], JitArray]

_RAYS_PER_PATH = 4
"""Edges and textures need more samples than diffuse shading does, and camera rays are cheap."""


def trace(
    mesh: Mesh,
    textures: Sequence[Texture],
    specs: Sequence[ViewSpec],
    pixels: Int[np.ndarray, "n"],
    config: RenderConfig,
) -> TraceResult:
    """Trace `pixels`, which are ascending flat indices into an array of (view, row, column)."""
    surface, sensor = Surface(mesh, textures), Sensor(specs, integers(pixels))
    emitter, paths = Environment(specs, sensor.view), path_count(config)

    def add_path(path: JitArray, sums: list[JitArray]) -> tuple[JitArray, list[JitArray]]:
        sampler = path_sampler(sensor.seed, path, paths)
        start, features = _trace_camera_rays(surface, sensor, emitter, path, paths)
        lighting = trace_path(surface, emitter, start, sampler, config.bounces)
        terms = [*features, start.albedo, *lighting]
        return path + 1, [total + term for total, term in zip(sums, terms, strict=True)]

    zeros = [dr.zeros(mi.Color3f, len(pixels)) for _ in range(8)]
    _, sums = dr.while_loop(
        (dr.zeros(mi.UInt32, len(pixels)), zeros), lambda path, _: path < paths, add_path
    )
    centre = surface.intersect(sensor.ray(mi.Vector2f(0.5)), coherent=True)
    (covered, distances, _), normals, *light_sums = sums
    guide = mi.Vector4f(*dr.normalize(normals), distances / covered) & (covered > 0)
    tables = [interleave(*parts) for parts in (light_sums, [guide], [centre.normal])]
    dr.eval(tables, covered, centre.distance)
    light_sums, guide, normal = (table.numpy().reshape(len(pixels), -1) for table in tables)
    light = denoise(pixels, light_sums.reshape(-1, 6, 3), guide, paths)
    rgba = np.c_[light, covered.numpy()] / (paths * _RAYS_PER_PATH)
    return TraceResult(rgba, centre.distance.numpy(), normal)


def trace_geometry(
    surface: Surface, specs: Sequence[ViewSpec], pixels: Int[np.ndarray, "n"]
) -> Geometry:
    """Return only the ray depths and normals that `trace` would."""
    centre = surface.intersect(Sensor(specs, integers(pixels)).ray(mi.Vector2f(0.5)), coherent=True)
    dr.eval(normal := interleave(centre.normal), centre.distance)
    return centre.distance.numpy(), normal.numpy().reshape(-1, 3)


def path_count(config: RenderConfig) -> int:
    return -(-config.samples // _RAYS_PER_PATH)


def path_sampler(seed: JitArray, path: JitArray, paths: int) -> Sampler:
    def sampler(index: JitArray, stratified: JitArray) -> JitArray:
        """Return a 2D sample. If `stratified`, a pixel's paths share one shifted lattice."""
        shift = mi.sample_tea_32(seed, index | dr.select(stratified, 0, path + 1 << 8))
        return lattice_point(path, paths, *shift)

    return sampler


def _trace_camera_rays(
    surface: Surface, sensor: Sensor, emitter: Environment, path: JitArray, paths: int
) -> tuple[Intersection, list[JitArray]]:
    """Trace a path's camera rays, and choose one hit to continue by reservoir sampling.

    Also return the rays' sums of hit count and distance, normal, unshadowed light, and albedo.
    """
    shift = mi.sample_tea_32(sensor.seed, mi.UInt32(0))
    sample = mi.sample_tea_float32(sensor.seed, ~path)
    sums = [mi.Color3f(0) for _ in range(4)]
    point, normal, albedo = mi.Point3f(0), mi.Vector3f(0, 0, 1), mi.Color3f(0)
    for index in range(_RAYS_PER_PATH):
        offset = lattice_point(index * paths + path, paths * _RAYS_PER_PATH, *shift)
        hit = surface.intersect(sensor.ray(offset), coherent=True)
        counted = mi.Color3f(mi.Float(1) & hit.valid, hit.distance, 0)
        terms = counted, hit.normal, hit.albedo * emitter.unshadowed(hit.normal), hit.albedo
        sums = [total + mi.Color3f(term) for total, term in zip(sums, terms, strict=True)]
        # The nth hit replaces the choice with probability 1/n. The sample is rescaled for reuse.
        sample = dr.select(hit.valid, sample * sums[0].x, sample)
        point, normal, albedo = dr.select(
            hit.valid & (sample < 1), (hit.point, hit.normal, hit.albedo), (point, normal, albedo)
        )
        sample = sample - dr.floor(sample)
    hits = sums[0].x
    return Intersection(hits > 0, None, point, normal, hits * albedo), sums


def trace_path(
    surface: Traceable,
    emitter: Environment,
    start: Intersection,
    sampler: Sampler,
    bounces: int,
) -> list[JitArray]:
    """Return a path's unshadowed direct light, its direct light, and its indirect light."""

    def bounce(vertex: JitArray, _: JitArray, *state: JitArray) -> tuple[JitArray, ...]:
        point, normal, throughput, (unshadowed, direct, indirect) = state
        # Multiple importance sampling (MIS), with the power heuristic, combines next-event
        # estimation...
        to_light, radiance, light_pdf = emitter.sample_direction(
            sampler(3 * vertex + 1, vertex == 0), sampler(3 * vertex + 2, False)
        )
        bsdf_pdf = dr.maximum(dr.dot(to_light, normal), 0) / dr.pi
        shadowed = surface.occluded(mi.Ray3f(point, to_light), bsdf_pdf > 0)
        light_sample = throughput * radiance * bsdf_pdf * light_pdf / (bsdf_pdf**2 + light_pdf**2)

        # ...with BSDF sampling, which also extends the path.
        local = mi.warp.square_to_cosine_hemisphere(sampler(3 * vertex + 3, vertex == 0))
        ray = mi.Ray3f(point, mi.Frame3f(normal).to_world(local))
        hit = surface.intersect(ray, coherent=False)
        radiance, light_pdf = emitter.evaluate(ray.d)
        bsdf_pdf = dr.maximum(local.z, 1e-6) / dr.pi
        bsdf_sample = throughput * radiance * bsdf_pdf**2 / (bsdf_pdf**2 + light_pdf**2)

        light = dr.select(shadowed, 0, light_sample) + dr.select(hit.valid, 0, bsdf_sample)
        sums = [
            dr.select(vertex == 0, light_sample + bsdf_sample, unshadowed),
            dr.select(vertex == 0, light, direct),
            dr.select(vertex == 0, 0, indirect + light),
        ]
        return vertex + 1, hit.valid, hit.point, hit.normal, throughput * hit.albedo, sums

    zeros = [mi.Color3f(0) for _ in range(3)]
    state = (mi.UInt32(0), start.valid, start.point, start.normal, mi.Color3f(start.albedo), zeros)
    return dr.while_loop(state, lambda vertex, valid, *_: valid & (vertex < bounces), bounce)[-1]
