"""A mesh, its cameras and its lights, as arrays that lanes gather from.

Mitsuba finds the intersections, in one merged mesh. All else is plain data, so a single compiled
kernel serves all shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.color import to_linear
from shapehd.geometry.cameras import DISTANCE, FOCAL_PX, IMAGE_SIZE
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render.lanes import Lanes, floats, integers
from shapehd.render.lighting import LIGHT_HEIGHT, PICKS
from shapehd.render.shots import Shot
from shapehd.render.surface import mitsuba_mesh

_LIFT = 2e-5
"""How far above a surface a ray starts, so that rounding cannot put it below."""


class Met(NamedTuple):
    """Where a ray meets the mesh, and that side's look. Where it `hits` nothing, the rest is 0."""

    hits: Lanes
    distance: Lanes
    point: Lanes
    normal: Lanes
    albedo: Lanes


class Surface:
    def __init__(self, mesh: Mesh, textures: Sequence[Texture]) -> None:
        self.scene = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(mesh.triangles)})
        self.normals = floats(mesh.normals, padded=True)
        self.uv = floats(mesh.uv.swapaxes(2, 3), padded=True)
        heights, widths = np.array([texture.shape[:2] for texture in textures]).T
        starts = np.cumsum(heights * widths) - heights * widths
        self.layouts = integers(np.c_[starts, widths, heights][mesh.sides], padded=True)
        # One spare texel, because Dr.Jit would take an array of one for a constant.
        texels = np.zeros(((heights * widths).sum() + 1, 4), np.uint8)
        texels[:-1, :3] = np.concatenate([texture.reshape(-1, 3) for texture in textures])
        self.texels = integers(texels.view("<u4").ravel())
        self.linear = floats(to_linear(np.arange(256, dtype=np.uint8)))

    def meet(self, ray: Lanes, coherent: bool) -> Met:
        hit = self.scene.ray_intersect_preliminary(ray, coherent=coherent)
        hits = hit.is_valid()
        face = dr.select(hits, hit.prim_index, 0)
        normal = mi.Vector3f(dr.gather(mi.Vector4f, self.normals, face).xyz)
        from_behind = dr.dot(normal, ray.d) > 0
        normal = dr.select(from_behind, -normal, normal) & hits
        side = 2 * face + mi.UInt32(from_behind)
        start, width, height, _ = dr.gather(mi.Vector4u, self.layouts, side)

        b, c = hit.prim_uv & hits
        weights = mi.Vector4f(1 - b - c, b, c, 0)
        u, v = (dr.dot(dr.gather(mi.Vector4f, self.uv, 2 * side + at), weights) for at in (0, 1))
        row = dr.minimum(mi.UInt32((v - dr.floor(v)) * height), height - 1)
        column = dr.minimum(mi.UInt32((u - dr.floor(u)) * width), width - 1)
        texel = dr.gather(mi.UInt32, self.texels, start + row * width + column, hits)
        albedo = [dr.gather(mi.Float, self.linear, texel >> shift & 255) for shift in (0, 8, 16)]
        distance = hit.t & hits
        point = mi.Point3f(ray(distance) + _LIFT * normal)
        return Met(hits, distance, point, normal, mi.Color3f(*albedo))

    def blocks(self, ray: Lanes, active: Lanes) -> Lanes:
        return self.scene.ray_test(ray, False, active)


class Camera:
    """Each lane's pixel, which is a flat index into an array of (shot, row, column)."""

    def __init__(self, shots: Sequence[Shot], pixel: Lanes) -> None:
        self.shot = pixel // IMAGE_SIZE**2
        seeds = integers([shot.seed for shot in shots])
        self.seed = dr.gather(mi.UInt32, seeds, self.shot) + pixel % IMAGE_SIZE**2
        self.corner = mi.Vector2f(pixel % IMAGE_SIZE, pixel // IMAGE_SIZE % IMAGE_SIZE)
        turns = floats([shot.world_to_camera[:3, :3] for shot in shots])
        self.to_world = dr.gather(mi.Matrix3f, turns, self.shot).T

    def ray(self, within: Lanes) -> Lanes:
        direction = dr.normalize(mi.Vector3f(*(self.corner + within - IMAGE_SIZE / 2), FOCAL_PX))
        return mi.Ray3f(self.to_world @ mi.Vector3f(0, 0, -DISTANCE), self.to_world @ direction)


class Sky:
    """The environment map of each lane's shot. Directions are in the world frame."""

    def __init__(self, shots: Sequence[Shot], shot: Lanes) -> None:
        lights = {id(shot.light): shot.light for shot in shots}
        numbers = integers([list(lights).index(id(shot.light)) for shot in shots])
        self.light = dr.gather(mi.UInt32, numbers, shot)
        self.to_map = dr.gather(mi.Matrix3f, floats([s.world_to_light for s in shots]), shot)
        self.texels = floats([np.dstack([one.radiance, one.density]) for one in lights.values()])
        self.open_air = floats([light.unshadowed for light in lights.values()], padded=True)
        self.picks = integers([light.picks for light in lights.values()])

    def aim(self, pick: Lanes, within: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Draw a direction, and return it with its radiance and density."""
        texel = dr.gather(mi.UInt32, self.picks, self.light * PICKS + mi.UInt32(pick.x * PICKS))
        row, column = mi.Float(texel // (2 * LIGHT_HEIGHT)), mi.Float(texel % (2 * LIGHT_HEIGHT))
        step = dr.pi / LIGHT_HEIGHT
        y = dr.lerp(dr.cos(row * step), dr.cos((row + 1) * step), within.y)
        sine, cosine = dr.sincos((column + within.x) * step)
        radius = dr.safe_sqrt(1 - y * y)
        return self.to_map.T @ mi.Vector3f(radius * sine, y, -radius * cosine), *self._texel(texel)

    def look(self, direction: Lanes) -> tuple[Lanes, Lanes]:
        """Return the radiance from a direction, and `aim`'s density there."""
        row, column = self._place(direction)
        return self._texel(mi.UInt32(row) * 2 * LIGHT_HEIGHT + mi.UInt32(column))

    def unshadowed(self, normal: Lanes) -> Lanes:
        """Return the radiance of a white surface in the open."""
        row, column = self._place(normal)
        width = 2 * LIGHT_HEIGHT + 1
        corner = (self.light * (LIGHT_HEIGHT + 1) + mi.UInt32(row)) * width + mi.UInt32(column)
        a, b, c, d = (
            mi.Color3f(dr.gather(mi.Vector4f, self.open_air, corner + step).xyz)
            for step in (0, 1, width, width + 1)
        )
        down, across = row - dr.floor(row), column - dr.floor(column)
        return dr.lerp(dr.lerp(a, b, across), dr.lerp(c, d, across), down)

    def _texel(self, texel: Lanes) -> tuple[Lanes, Lanes]:
        place = self.light * 2 * LIGHT_HEIGHT**2 + texel
        *radiance, density = dr.gather(mi.Vector4f, self.texels, place)
        return mi.Color3f(*radiance), density

    def _place(self, direction: Lanes) -> tuple[Lanes, Lanes]:
        """Return the row and the column, with their fractions, that a direction falls in."""
        x, y, z = self.to_map @ direction
        down, around = dr.safe_acos(y) / dr.pi, dr.atan2(-x, z) / (2 * dr.pi) + 0.5
        down, around = dr.clip(down, 0, 0.99999), dr.clip(around, 0, 0.99999)
        return LIGHT_HEIGHT * down, 2 * LIGHT_HEIGHT * around
