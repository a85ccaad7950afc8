"""The fast tracer: every view of a shape in one Dr.Jit wavefront, with a lane for each pixel.

It is a path tracer for matte surfaces under an environment map, and converges to the image of
Mitsuba's own.
"""

from collections.abc import Callable, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Int

from shapehd.config import RenderConfig
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render.denoise import pooled_light
from shapehd.render.lanes import Lanes, integers, interleave, lattice_point
from shapehd.render.scene import Camera, Met, Sky, Surface
from shapehd.render.shots import Shot
from shapehd.render.surface import Traced

_RAYS_A_PATH = 4
"""Edges and textures need more samples than matte shading does, and camera rays are cheap."""


def trace(
    mesh: Mesh,
    textures: Sequence[Texture],
    shots: Sequence[Shot],
    pixels: Int[np.ndarray, "n"],
    config: RenderConfig,
) -> Traced:
    """Trace `pixels`, which are rising flat indices into an array of (shot, row, column)."""
    surface, camera = Surface(mesh, textures), Camera(shots, integers(pixels))
    sky, paths = Sky(shots, camera.shot), -(-config.samples // _RAYS_A_PATH)

    def add_path(path: Lanes, sums: list[Lanes]) -> tuple[Lanes, list[Lanes]]:
        def draw(number: Lanes, even: Lanes) -> Lanes:
            """Return the path's `number`th pair of random numbers.

            Where `even`, the pixel's paths share a shift, and so spread evenly.
            """
            shift = mi.sample_tea_32(camera.seed, number | dr.select(even, 0, path + 1 << 8))
            return lattice_point(path, paths, *shift)

        start, seen = _look(surface, camera, sky, path, paths)
        found = [*seen, start.albedo, *_follow(surface, sky, start, draw, config.bounces)]
        return path + 1, [total + more for total, more in zip(sums, found, strict=True)]

    zeros = [dr.zeros(mi.Color3f, len(pixels)) for _ in range(8)]
    _, sums = dr.while_loop(
        (dr.zeros(mi.UInt32, len(pixels)), zeros), lambda path, _: path < paths, add_path
    )
    centre = surface.meet(camera.ray(mi.Vector2f(0.5)), coherent=True)
    (covered, distances, _), normals, *light_sums = sums
    guide = mi.Vector4f(*dr.normalize(normals), distances / covered) & (covered > 0)
    tables = [interleave(*parts) for parts in (light_sums, [guide], [centre.normal])]
    dr.eval(tables, covered, centre.distance)
    light_sums, guide, normal = (table.numpy().reshape(len(pixels), -1) for table in tables)
    light = pooled_light(pixels, light_sums.reshape(-1, 6, 3), guide, paths)
    rgba = np.c_[light, covered.numpy()] / (paths * _RAYS_A_PATH)
    return Traced(rgba, centre.distance.numpy(), normal)


def _look(
    surface: Surface, camera: Camera, sky: Sky, path: Lanes, paths: int
) -> tuple[Met, list[Lanes]]:
    """Send a path's camera rays, and return one that hit, by chance, to stand for them all.

    With it come their sums: of hits and distances; of normals; of unshadowed light; of albedo.
    """
    shift = mi.sample_tea_32(camera.seed, mi.UInt32(0))
    luck = mi.sample_tea_float32(camera.seed, ~path)
    sums = [mi.Color3f(0) for _ in range(4)]
    point, normal, albedo = mi.Point3f(0), mi.Vector3f(0, 0, 1), mi.Color3f(0)
    for index in range(_RAYS_A_PATH):
        within = lattice_point(index * paths + path, paths * _RAYS_A_PATH, *shift)
        met = surface.meet(camera.ray(within), coherent=True)
        counted = mi.Color3f(mi.Float(1) & met.hits, met.distance, 0)
        found = counted, met.normal, met.albedo * sky.unshadowed(met.normal), met.albedo
        sums = [total + mi.Color3f(more) for total, more in zip(sums, found, strict=True)]
        # The nth hit takes over one time in n. What is left of the luck serves again.
        luck = dr.select(met.hits, luck * sums[0].x, luck)
        point, normal, albedo = dr.select(
            met.hits & (luck < 1), (met.point, met.normal, met.albedo), (point, normal, albedo)
        )
        luck = luck - dr.floor(luck)
    hits = sums[0].x
    return Met(hits > 0, None, point, normal, hits * albedo), sums


def _follow(
    surface: Surface, sky: Sky, start: Met, draw: Callable[[Lanes, Lanes], Lanes], bounces: int
) -> list[Lanes]:
    """Return a path's direct light as if nothing were in its way, as it is, and bounced light."""

    def bounce(
        count: Lanes, _: Lanes, point: Lanes, normal: Lanes, weight: Lanes, sums: list[Lanes]
    ) -> tuple[Lanes, ...]:
        # Light is found in two ways, whose estimates are blended by the power heuristic:
        # by aiming at bright parts of the map...
        toward, radiance, density = sky.aim(
            draw(3 * count + 1, count == 0), draw(3 * count + 2, False)
        )
        chance = dr.maximum(dr.dot(toward, normal), 0) / dr.pi
        blocked = surface.blocks(mi.Ray3f(point, toward), chance > 0)
        aimed = weight * radiance * chance * density / (chance**2 + density**2)

        # ...and by following the path on, until it leaves the object.
        local = mi.warp.square_to_cosine_hemisphere(draw(3 * count + 3, count == 0))
        ray = mi.Ray3f(point, mi.Frame3f(normal).to_world(local))
        met = surface.meet(ray, coherent=False)
        radiance, density = sky.look(ray.d)
        chance = dr.maximum(local.z, 1e-6) / dr.pi
        followed = weight * radiance * chance**2 / (chance**2 + density**2)

        light = dr.select(blocked, 0, aimed) + dr.select(met.hits, 0, followed)
        unshadowed, direct, bounced = sums
        sums = [
            dr.select(count == 0, aimed + followed, unshadowed),
            dr.select(count == 0, light, direct),
            dr.select(count == 0, 0, bounced + light),
        ]
        return count + 1, met.hits, met.point, met.normal, weight * met.albedo, sums

    zeros = [mi.Color3f(0) for _ in range(3)]
    state = mi.UInt32(0), start.hits, start.point, start.normal, mi.Color3f(start.albedo), zeros
    return dr.while_loop(state, lambda count, hits, *_: hits & (count < bounces), bounce)[-1]
