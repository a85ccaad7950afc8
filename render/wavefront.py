"""The fast tracer: every view of a shape in one Dr.Jit wavefront.

It is a path tracer for matte surfaces under an environment map, and converges to the image of
Mitsuba's own. Mitsuba finds the intersections, in one merged mesh. Materials, lights and cameras
are plain arrays, so a single compiled kernel serves all shapes.
"""

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Int

from shapehd.camera import DISTANCE, FOCAL_PX, IMAGE_SIZE
from shapehd.color import to_linear
from shapehd.config import RenderConfig
from shapehd.mesh import Mesh, Texture
from shapehd.render.lighting import LIGHT_HEIGHT, PICKS
from shapehd.render.shots import Shot
from shapehd.render.surface import Traced, mitsuba_mesh

Lanes = Any
"""A Dr.Jit array, with one lane for each path. Its class depends on Mitsuba's variant."""

_MOST_PATHS = 1 << 23
"""In one wavefront: 20 views at 16 samples fit, and more take several turns."""
_LIFT = 2e-5
"""How far above a surface a ray starts, so that rounding cannot put it below."""


def trace(
    mesh: Mesh,
    textures: Sequence[Texture],
    shots: Sequence[Shot],
    pixels: Int[np.ndarray, "n"],
    config: RenderConfig,
) -> Traced:
    """Trace `pixels`, which are flat indices into an array of (shot, row, column)."""
    stage = _Stage(mesh, textures, shots)
    turns = np.array_split(pixels, len(pixels) * config.samples // _MOST_PATHS + 1)
    parts = [(stage.shade(turn, config), *stage.measure(turn)) for turn in turns]
    return Traced(*map(np.concatenate, zip(*parts, strict=True)))


class _Stage:
    """A mesh and its shots, as arrays that lanes gather from."""

    def __init__(self, mesh: Mesh, textures: Sequence[Texture], shots: Sequence[Shot]) -> None:
        self.scene = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(mesh.triangles)})
        self.normals = _floats(mesh.normals)
        self.uv = _floats(mesh.uv)
        self.sides = _integers(mesh.sides)

        heights, widths = np.array([texture.shape[:2] for texture in textures]).T
        starts = np.cumsum(heights * widths) - heights * widths
        self.layouts = _integers(np.stack([starts, widths, heights], axis=1))
        texels = np.concatenate([texture.reshape(-1, 3) for texture in textures])
        self.texels = _integers(np.pad(texels, ((0, 1), (0, 1))).view("<u4"))
        self.linear = _floats(to_linear(np.arange(256, dtype=np.uint8)))

        self.world_to_camera = _floats([shot.world_to_camera[:3, :3] for shot in shots])
        self.world_to_light = _floats([shot.world_to_light for shot in shots])
        self.seeds = _integers([shot.seed for shot in shots])
        self.lights = _floats([np.dstack([s.light.radiance, s.light.density]) for s in shots])
        self.unshadowed = _floats([shot.light.unshadowed for shot in shots])
        self.picks = _integers([shot.light.picks for shot in shots])

    def measure(self, pixels: Int[np.ndarray, "n"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the ray depth and the face at the centre of each pixel."""
        hit = self.scene.ray_intersect_preliminary(
            self._camera_ray(_integers(pixels), mi.Vector2f(0.5)), coherent=True
        )
        ray_depth, face = dr.select(hit.is_valid(), hit.t, 0), hit.prim_index
        dr.eval(ray_depth, face)
        return ray_depth.numpy(), face.numpy()

    def shade(self, pixels: Int[np.ndarray, "n"], config: RenderConfig) -> np.ndarray:
        """Return each pixel's light and coverage."""
        lane = dr.arange(mi.UInt32, len(pixels) * config.samples)
        pixel = dr.gather(mi.UInt32, _integers(pixels), lane // config.samples)
        shot = pixel // IMAGE_SIZE**2
        seed = dr.gather(mi.UInt32, self.seeds, shot) + pixel % IMAGE_SIZE**2
        to_light = dr.gather(mi.Matrix3f, self.world_to_light, shot)

        def draw(number: Lanes) -> Lanes:
            return _lattice_point(lane % config.samples, config.samples, seed, number)

        def bounce(count: Lanes, ray: Lanes, hit: Lanes, weight: Lanes, sums: list[Lanes]) -> Lanes:
            normal, albedo = self._surface(ray, hit)
            point = ray(hit.t) + _LIFT * normal
            weight = weight * albedo

            # Light is found in two ways, whose estimates are blended by the power heuristic:
            # by aiming at bright parts of the map...
            toward, radiance, density = self._aim(shot, draw(3 * count + 1), draw(3 * count + 2))
            toward = to_light.T @ toward
            chance = dr.maximum(dr.dot(toward, normal), 0) / dr.pi
            blocked = self.scene.ray_test(mi.Ray3f(point, toward), False, chance > 0)
            aimed = weight * radiance * chance * density / (chance**2 + density**2)

            # ...and by following the path on, until it leaves the object.
            local = mi.warp.square_to_cosine_hemisphere(draw(3 * count + 3))
            ray = mi.Ray3f(point, mi.Frame3f(normal).to_world(local))
            hit = self.scene.ray_intersect_preliminary(ray)
            radiance, density = self._sky(shot, to_light @ ray.d)
            chance = dr.maximum(local.z, 1e-6) / dr.pi
            followed = weight * radiance * chance**2 / (chance**2 + density**2)

            light = dr.select(blocked, 0, aimed) + dr.select(hit.is_valid(), 0, followed)
            unshadowed = albedo * self._unshadowed(shot, to_light @ normal)
            direct, estimated, exact, bounced = sums
            sums = [
                dr.select(count == 0, light, direct),
                dr.select(count == 0, aimed + followed, estimated),
                dr.select(count == 0, unshadowed, exact),
                dr.select(count == 0, 0, bounced + light),
            ]
            return count + 1, ray, hit, weight, sums

        ray = self._camera_ray(pixel, draw(mi.UInt32(0)))
        hit = self.scene.ray_intersect_preliminary(ray, coherent=True)
        covered = dr.select(hit.is_valid(), mi.Float(1), 0)
        *_, sums = dr.while_loop(
            (mi.UInt32(0), ray, hit, mi.Color3f(1), [mi.Color3f(0) for _ in range(4)]),
            lambda count, _ray, hit, *_: hit.is_valid() & (count < config.bounces),
            bounce,
        )
        dr.eval(sums, covered)
        direct, estimated, exact, bounced = (dr.block_sum(part, config.samples) for part in sums)
        # What the light would be without shadows is known exactly, so the samples are asked only
        # for the share that gets through (Heitz et al., 2018). In the open that has no noise.
        light = exact * direct / dr.maximum(estimated, 1e-20) + bounced
        channels = [*light, dr.block_sum(covered, config.samples)]
        dr.eval(channels)
        return np.stack([channel.numpy() for channel in channels], axis=1) / config.samples

    def _camera_ray(self, pixel: Lanes, within: Lanes) -> Lanes:
        to_world = dr.gather(mi.Matrix3f, self.world_to_camera, pixel // IMAGE_SIZE**2).T
        place = mi.Vector2f(pixel % IMAGE_SIZE, pixel // IMAGE_SIZE % IMAGE_SIZE) + within
        direction = dr.normalize(mi.Vector3f(*(place - IMAGE_SIZE / 2), FOCAL_PX))
        return mi.Ray3f(to_world @ mi.Vector3f(0, 0, -DISTANCE), to_world @ direction)

    def _surface(self, ray: Lanes, hit: Lanes) -> tuple[Lanes, Lanes]:
        """Return the normal and the albedo of the side that `ray` meets."""
        face = hit.prim_index
        normal = dr.gather(mi.Vector3f, self.normals, face)
        from_behind = dr.dot(normal, ray.d) > 0
        texture = dr.gather(mi.UInt32, self.sides, 2 * face + mi.UInt32(from_behind))
        start, width, height = dr.gather(mi.Vector3u, self.layouts, texture)
        a, b, c = (dr.gather(mi.Vector2f, self.uv, 3 * face + corner) for corner in range(3))
        uv = a + (b - a) * hit.prim_uv.x + (c - a) * hit.prim_uv.y
        uv -= dr.floor(uv)
        row = dr.minimum(mi.UInt32(uv.y * height), height - 1)
        column = dr.minimum(mi.UInt32(uv.x * width), width - 1)
        texel = dr.gather(mi.UInt32, self.texels, start + row * width + column)
        albedo = [dr.gather(mi.Float, self.linear, texel >> shift & 255) for shift in (0, 8, 16)]
        return dr.select(from_behind, -normal, normal), mi.Color3f(*albedo)

    def _aim(self, shot: Lanes, pick: Lanes, within: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Draw a direction in the map's frame, and return it with its radiance and density."""
        texel = dr.gather(mi.UInt32, self.picks, shot * PICKS + mi.UInt32(pick.x * PICKS))
        row, column = mi.Float(texel // (2 * LIGHT_HEIGHT)), mi.Float(texel % (2 * LIGHT_HEIGHT))
        step = dr.pi / LIGHT_HEIGHT
        y = dr.lerp(dr.cos(row * step), dr.cos((row + 1) * step), within.y)
        sine, cosine = dr.sincos((column + within.x) * step)
        radius = dr.safe_sqrt(1 - y * y)
        return mi.Vector3f(radius * sine, y, -radius * cosine), *self._texel(shot, texel)

    def _sky(self, shot: Lanes, direction: Lanes) -> tuple[Lanes, Lanes]:
        """Return the radiance from a direction in the map's frame, and `_aim`'s density there."""
        row, column = _place_in_map(direction)
        return self._texel(shot, mi.UInt32(row) * 2 * LIGHT_HEIGHT + mi.UInt32(column))

    def _unshadowed(self, shot: Lanes, normal: Lanes) -> Lanes:
        """Return a white surface's radiance in the open, given its normal in the map's frame."""
        row, column = _place_in_map(normal)
        width = 2 * LIGHT_HEIGHT + 1
        corner = (shot * (LIGHT_HEIGHT + 1) + mi.UInt32(row)) * width + mi.UInt32(column)
        a, b, c, d = (
            dr.gather(mi.Color3f, self.unshadowed, corner + step)
            for step in (0, 1, width, width + 1)
        )
        down, across = row - dr.floor(row), column - dr.floor(column)
        return dr.lerp(dr.lerp(a, b, across), dr.lerp(c, d, across), down)

    def _texel(self, shot: Lanes, texel: Lanes) -> tuple[Lanes, Lanes]:
        *radiance, density = dr.gather(mi.Vector4f, self.lights, shot * 2 * LIGHT_HEIGHT**2 + texel)
        return mi.Color3f(*radiance), density


def _place_in_map(direction: Lanes) -> tuple[Lanes, Lanes]:
    """Return the row and the column, with their fractions, that a direction falls in."""
    down = dr.safe_acos(direction.y) / dr.pi
    around = dr.atan2(-direction.x, direction.z) / (2 * dr.pi) + 0.5
    return LIGHT_HEIGHT * dr.clip(down, 0, 0.99999), 2 * LIGHT_HEIGHT * dr.clip(around, 0, 0.99999)


def _lattice_point(sample: Lanes, samples: int, seed: Lanes, number: Lanes) -> Lanes:
    """Return a pixel's `number`th pair of random numbers for each of its samples.

    The samples share a golden-ratio lattice, shifted at random, so each is uniform on its own
    while together they cover the square evenly. Each pair walks the lattice in another order.
    """
    shift_x, shift_y = mi.sample_tea_32(seed, number)
    index = sample * (2 * number + 1) % samples if samples.bit_count() == 1 else sample
    x = index * ((1 << 32) // samples % (1 << 32)) + shift_x
    y = index * 0x9E3779B9 + shift_y
    return mi.Point2f(x >> 8, y >> 8) * 2.0**-24


def _floats(values: Any) -> Lanes:
    return mi.Float(_aligned(np.asarray(values, np.float32)))


def _integers(values: Any) -> Lanes:
    return mi.UInt32(_aligned(np.asarray(values, np.uint32)))


def _aligned(values: np.ndarray) -> np.ndarray:
    """Copy to a 64-byte boundary. Dr.Jit compiles another kernel for each alignment it meets."""
    room = np.empty(values.size + 16, values.dtype)
    start = -room.ctypes.data % 64 // values.itemsize
    room[start : start + values.size] = values.ravel()
    return room[start : start + values.size]
