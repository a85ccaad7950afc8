"""The object and the rooms of all of its views, as arrays for the wavefront tracer."""

from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from shapehd.meshes.formats.soup import area_vectors
from shapehd.render.jit.arrays import JitArray, floats, integers
from shapehd.render.jit.scene import Atlas, Intersection, Surface
from shapehd.render.rooms.layout import REACH
from shapehd.render.rooms.materials import distinct_materials
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.solids import Solid, triangulate
from shapehd.render.rooms.staging import Stage
from shapehd.render.tracing import mitsuba_mesh

_CELLS = 32.0 * (np.indices((4, 4, 4)).reshape(3, -1).T - 2)
"""All rooms share one BVH. Each lies in the cell of its view's number, beyond the others' rays."""
_RAY_EPSILON = 1e-4


class Shading(NamedTuple):
    """The fields are 0 where the ray misses. The normal is the shading normal."""

    valid: JitArray
    point: JitArray
    normal: JitArray
    diffuse: JitArray
    gloss: JitArray


class Rooms:
    """The tables list the object's faces and then the rooms', with a row for each side."""

    def __init__(self, subject: Subject, surface: Surface, stages: Sequence[Stage]) -> None:
        mesh, self.object = subject.mesh, surface.scene
        cells = _CELLS[[stage.spec.number % len(_CELLS) for stage in stages]]
        if len(np.unique(cells, axis=0)) < len(cells):
            raise ValueError(f"views rendered together must differ modulo {len(_CELLS)}")
        # A spare solid, out of all rays' reach, keeps the kernel the same if no view has a room.
        solids = [solid for stage in stages for solid in stage.solids]
        solids.append(Solid(stages[0].materials[0], 0, 100, 0, 1, 1, 1))
        faces = triangulate(solids)
        shifts = np.r_[cells.repeat([len(stage.solids) for stage in stages], axis=0), [(0, 0, 0)]]
        shifted = (faces.triangles + shifts[faces.solids[:, :1]]).astype(np.float32)
        self.rooms = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(shifted)})

        areas = area_vectors(faces.triangles)
        normals = np.r_[mesh.normals, areas / np.linalg.norm(areas, axis=1, keepdims=True)]
        self.normals = floats(normals, padded=True)
        smooth = np.concatenate([subject.shading_normals, faces.shading_normals], dtype=np.float32)
        self.shading_normals = floats(smooth, padded=True)
        uv = np.concatenate([mesh.uv, faces.uv], dtype=np.float32)
        self.uv = floats(uv.swapaxes(2, 3), padded=True)
        self.slots = integers(np.r_[subject.slots, faces.solids])
        firsts = len(solids) + len(stages[0].materials) * np.arange(len(stages))
        self.views = floats(np.c_[cells, firsts])
        self.first_room_face = dr.opaque(mi.UInt32, len(mesh.triangles))

        materials = [solid.material for solid in solids] + [m for s in stages for m in s.materials]
        distinct, rows = distinct_materials(materials)
        self.atlas = Atlas([material.texture for material in distinct])
        self.layouts = integers(self.atlas.layouts[rows], padded=True)
        table = [(*m.dark, m.gloss, *m.light, 0, *m.mapping, m.frequency, 0) for m in distinct]
        self.materials = floats(np.array(table)[rows])


class RoomSurface:
    """Each lane's rays meet the object and the room of that lane's view."""

    def __init__(self, rooms: Rooms, view: JitArray, has_room: JitArray) -> None:
        self._tables, self._has_room = rooms, has_room
        *cell, first_slot = dr.gather(mi.Vector4f, rooms.views, view)
        self._cell, self._first_slot = mi.Vector3f(*cell), mi.UInt32(first_slot)

    def shade(self, ray: JitArray, coherent: bool, may_hit_object: JitArray = True) -> Shading:
        tables = self._tables
        own = tables.object.ray_intersect_preliminary(ray, coherent=coherent, active=may_hit_object)
        on_object = own.is_valid() & may_hit_object
        to_room = self._in_cell(ray, dr.select(on_object, own.t, 2 * REACH))
        other = tables.rooms.ray_intersect_preliminary(
            to_room, coherent=coherent, active=self._has_room
        )
        in_room = other.is_valid() & self._has_room
        valid = on_object | in_room
        face = dr.select(in_room, other.prim_index + tables.first_room_face, own.prim_index) & valid
        point = ray(dr.select(in_room, other.t, own.t) & valid)
        b, c = dr.select(in_room, other.prim_uv, own.prim_uv) & valid

        flat = mi.Vector3f(dr.gather(mi.Vector4f, tables.normals, face).xyz)
        from_behind = dr.dot(flat, ray.d) > 0
        flat = dr.select(from_behind, -flat, flat)
        side, weights = 2 * face + mi.UInt32(from_behind), mi.Vector4f(1 - b - c, b, c, 0)
        normal = flat
        if coherent:  # Only what the camera sees is smooth-shaded.
            corners = (
                dr.gather(mi.Vector4f, tables.shading_normals, 3 * face + at) for at in range(3)
            )
            smooth = dr.normalize(
                sum(mi.Vector3f(n.xyz) * w for n, w in zip(corners, weights, strict=False))
            )
            normal = dr.mulsign(smooth, dr.dot(smooth, flat))

        slot = dr.gather(mi.UInt32, tables.slots, side) + (self._first_slot & ~in_room)
        dark, light, mapping = (
            dr.gather(mi.Vector4f, tables.materials, 3 * slot + at) for at in range(3)
        )
        # Box mapping projects along the axis that is nearest to the normal.
        size = dr.abs(flat)
        is_level = size.y >= dr.maximum(size.x, size.z)
        s = dr.select(~is_level & (size.x > size.z), point.z, point.x)
        t = dr.select(is_level, point.z, point.y)
        is_own = mapping.z == 0
        u, v = (
            dr.dot(dr.gather(mi.Vector4f, tables.uv, 2 * side + at, is_own), weights)
            for at in (0, 1)
        )
        u, v = u + mapping.x * s - mapping.y * t, v + mapping.y * s + mapping.x * t
        blend = tables.atlas.look_up(dr.gather(mi.Vector4u, tables.layouts, slot), u, v, valid)
        diffuse = dr.lerp(mi.Color3f(dark.xyz), mi.Color3f(light.xyz), blend) * (1 - dark.w)
        point = mi.Point3f(point + _RAY_EPSILON * flat)
        return Shading(valid, point & valid, normal & valid, diffuse & valid, dark.w & valid)

    def intersect(self, ray: JitArray, coherent: bool) -> Intersection:
        """Light that bounces takes the glossy lobe for a diffuse one."""
        hit = self.shade(ray, coherent)
        return Intersection(hit.valid, None, hit.point, hit.normal, hit.diffuse + hit.gloss)

    def occluded(self, ray: JitArray, active: JitArray) -> JitArray:
        by_object = self._tables.object.ray_test(ray, False, active)
        active = active & self._has_room & ~by_object
        return by_object | self._tables.rooms.ray_test(self._in_cell(ray, 2 * REACH), False, active)

    def _in_cell(self, ray: JitArray, length: JitArray) -> JitArray:
        return mi.Ray3f(mi.Ray3f(ray.o + self._cell, ray.d), length)
