"""A mesh, its cameras and its lights, as arrays for the wavefront tracer to gather from.

Mitsuba intersects rays with one merged mesh. Everything else is plain data, so a single compiled
kernel serves all shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.geometry.cameras import IMAGE_SIZE
from shapehd.images.color import to_linear
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render.jit.arrays import JitArray, floats, integers
from shapehd.render.lighting import MAP_HEIGHT, TABLE_SIZE
from shapehd.render.sampling import ViewSpec
from shapehd.render.tracing import mitsuba_mesh

_RAY_EPSILON = 2e-5
"""Secondary rays start this far above a surface, to avoid self-intersection."""


class Intersection(NamedTuple):
    """An intersection's other fields are 0 where the ray misses, so that it is not `valid`."""

    valid: JitArray
    distance: JitArray
    point: JitArray
    normal: JitArray
    albedo: JitArray


class Traceable(Protocol):
    """Paths bounce off a mesh alone, or off a mesh and its room."""

    def intersect(self, ray: JitArray, coherent: bool) -> Intersection: ...

    def occluded(self, ray: JitArray, active: JitArray) -> JitArray: ...


class Atlas:
    """An atlas packs textures into one array. One that is given several times is stored once."""

    def __init__(self, textures: Sequence[Texture]) -> None:
        distinct = {id(texture): texture for texture in textures}
        sizes = [texture.size // 3 for texture in distinct.values()]
        starts = dict(zip(distinct, np.cumsum(sizes) - sizes, strict=True))
        self.layouts = np.array([(starts[id(one)], *one.shape[1::-1]) for one in textures])
        """Each texture has a first texel, a width and a height."""
        # One spare texel, because Dr.Jit would take an array of one for a constant.
        channels = [*(texture.ravel() for texture in distinct.values()), np.zeros(4, np.uint8)]
        # Words that overlap by a byte hold a texel each, which saves padding them one by one.
        words: np.ndarray = np.ndarray(sum(sizes) + 1, "<u4", np.concatenate(channels), strides=3)
        self.texels = integers(words)
        self.linear = floats(to_linear(np.arange(256, dtype=np.uint8)))

    def look_up(self, layout: JitArray, u: JitArray, v: JitArray, valid: JitArray) -> JitArray:
        """Return the linear colour of the nearest texel. Textures repeat."""
        start, width, height, _ = layout
        row = dr.minimum(mi.UInt32((v - dr.floor(v)) * height), height - 1)
        column = dr.minimum(mi.UInt32((u - dr.floor(u)) * width), width - 1)
        texel = dr.gather(mi.UInt32, self.texels, start + row * width + column, valid)
        return mi.Color3f(
            *(dr.gather(mi.Float, self.linear, texel >> at & 255) for at in (0, 8, 16))
        )


class Surface:
    def __init__(self, mesh: Mesh, textures: Sequence[Texture]) -> None:
        self.scene = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(mesh.triangles)})
        self.normals = floats(mesh.normals, padded=True)
        self.uv = floats(mesh.uv.swapaxes(2, 3), padded=True)
        self.atlas = Atlas(textures)
        self.layouts = integers(self.atlas.layouts[mesh.sides], padded=True)

    def intersect(self, ray: JitArray, coherent: bool) -> Intersection:
        hit = self.scene.ray_intersect_preliminary(ray, coherent=coherent)
        valid = hit.is_valid()
        face = dr.select(valid, hit.prim_index, 0)
        normal = mi.Vector3f(dr.gather(mi.Vector4f, self.normals, face).xyz)
        from_behind = dr.dot(normal, ray.d) > 0
        normal = dr.select(from_behind, -normal, normal) & valid
        side = 2 * face + mi.UInt32(from_behind)

        b, c = hit.prim_uv & valid
        weights = mi.Vector4f(1 - b - c, b, c, 0)
        u, v = (dr.dot(dr.gather(mi.Vector4f, self.uv, 2 * side + at), weights) for at in (0, 1))
        albedo = self.atlas.look_up(dr.gather(mi.Vector4u, self.layouts, side), u, v, valid)
        distance = hit.t & valid
        point = mi.Point3f(ray(distance) + _RAY_EPSILON * normal)
        return Intersection(valid, distance, point, normal, albedo)

    def occluded(self, ray: JitArray, active: JitArray) -> JitArray:
        return self.scene.ray_test(ray, False, active)


class Sensor:
    """The sensor generates camera rays. `pixel` is a flat index into (view, row, column)."""

    def __init__(self, specs: Sequence[ViewSpec], pixel: JitArray) -> None:
        self.view = pixel // IMAGE_SIZE**2
        seeds = integers([spec.seed for spec in specs])
        self.seed = dr.gather(mi.UInt32, seeds, self.view) + pixel % IMAGE_SIZE**2
        self.corner = mi.Vector2f(pixel % IMAGE_SIZE, pixel // IMAGE_SIZE % IMAGE_SIZE)
        cameras = [spec.camera for spec in specs]
        rotations = floats([camera.world_to_camera[:3, :3] for camera in cameras])
        self.to_world = dr.gather(mi.Matrix3f, rotations, self.view).T
        lenses = floats([(camera.focal_px, camera.distance) for camera in cameras], padded=True)
        self.focal_px, self.distance, _, _ = dr.gather(mi.Vector4f, lenses, self.view)

    def ray(self, offset: JitArray) -> JitArray:
        through = mi.Vector3f(*(self.corner + offset - IMAGE_SIZE / 2), self.focal_px)
        origin = self.to_world @ mi.Vector3f(0, 0, -self.distance)
        return mi.Ray3f(origin, self.to_world @ dr.normalize(through))


class Environment:
    """Each lane is lit by its view's environment map. Directions are in the world frame."""

    def __init__(self, specs: Sequence[ViewSpec], view: JitArray) -> None:
        lights = {id(spec.light): spec.light for spec in specs}
        self.lights = list(lights.values())
        numbers = integers([list(lights).index(id(spec.light)) for spec in specs])
        self.light = dr.gather(mi.UInt32, numbers, view)
        self.to_map = dr.gather(mi.Matrix3f, floats([s.world_to_light for s in specs]), view)
        self.texels = floats([np.dstack([one.radiance, one.pdf]) for one in lights.values()])
        self.irradiance = floats([light.unshadowed for light in lights.values()], padded=True)
        self.sample_table = integers([light.sample_table for light in lights.values()])

    def sample_direction(
        self, sample: JitArray, offset: JitArray
    ) -> tuple[JitArray, JitArray, JitArray]:
        """Importance-sample a direction, and return it with its radiance and pdf."""
        entry = self.light * TABLE_SIZE + mi.UInt32(sample.x * TABLE_SIZE)
        texel = dr.gather(mi.UInt32, self.sample_table, entry)
        row, column = mi.Float(texel // (2 * MAP_HEIGHT)), mi.Float(texel % (2 * MAP_HEIGHT))
        step = dr.pi / MAP_HEIGHT
        y = dr.lerp(dr.cos(row * step), dr.cos((row + 1) * step), offset.y)
        sine, cosine = dr.sincos((column + offset.x) * step)
        radius = dr.safe_sqrt(1 - y * y)
        return self.to_map.T @ mi.Vector3f(radius * sine, y, -radius * cosine), *self._texel(texel)

    def evaluate(self, direction: JitArray) -> tuple[JitArray, JitArray]:
        """Return the radiance from a direction, and the pdf with which it would be sampled."""
        row, column = self._map_position(direction)
        return self._texel(mi.UInt32(row) * 2 * MAP_HEIGHT + mi.UInt32(column))

    def unshadowed(self, normal: JitArray) -> JitArray:
        """Return the radiance of a white diffuse surface that nothing occludes."""
        return self.interpolate(self.irradiance, normal)

    def interpolate(self, maps: JitArray, direction: JitArray) -> JitArray:
        """Look up one of `maps`, which have a value at each corner of a texel of each light."""
        row, column = self._map_position(direction)
        width = 2 * MAP_HEIGHT + 1
        corner = (self.light * (MAP_HEIGHT + 1) + mi.UInt32(row)) * width + mi.UInt32(column)
        a, b, c, d = (
            mi.Color3f(dr.gather(mi.Vector4f, maps, corner + step).xyz)
            for step in (0, 1, width, width + 1)
        )
        down, across = row - dr.floor(row), column - dr.floor(column)
        return dr.lerp(dr.lerp(a, b, across), dr.lerp(c, d, across), down)

    def _texel(self, texel: JitArray) -> tuple[JitArray, JitArray]:
        place = self.light * 2 * MAP_HEIGHT**2 + texel
        *radiance, pdf = dr.gather(mi.Vector4f, self.texels, place)
        return mi.Color3f(*radiance), pdf

    def _map_position(self, direction: JitArray) -> tuple[JitArray, JitArray]:
        """Return the fractional row and column of a direction in the map."""
        x, y, z = self.to_map @ direction
        down, around = dr.safe_acos(y) / dr.pi, dr.atan2(-x, z) / (2 * dr.pi) + 0.5
        down, around = dr.clip(down, 0, 0.99999), dr.clip(around, 0, 0.99999)
        return MAP_HEIGHT * down, 2 * MAP_HEIGHT * around
