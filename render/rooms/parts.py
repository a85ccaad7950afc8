"""Dividing a mesh into parts that take different materials, and smoothing its normals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from numba import njit
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shapehd.meshes.mesh import Mesh
from shapehd.render.rooms.materials import HARD, Material, Palette
from shapehd.render.rooms.props import Support, find_supports

BASE, APRON, SEAT, BACK, FRAME = range(5)
_SCHEMES = ((0, 0, 0, 0, 0),) * 3 + (
    (1, 0, 0, 0, 0),
    (1, 0, 0, 0, 0),
    (1, 0, 0, 0, 1),
    (1, 1, 0, 0, 1),
    (1, 1, 0, 1, 1),
    (1, 1, 0, 1, 1),
    (1, 0, 0, 2, 1),
)
"""A scheme gives each part one of three materials: the body's, the frame's, or a third."""
_CREASE = np.cos(np.radians(35))
_MOST_NEIGHBOURS = 16
_POINTS = 512


class Subject:
    """The subject is the mesh that is rendered, with what all of its views share."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        corners = mesh.triangles.reshape(-1, 3)
        keys = np.round(corners * 1e5).astype(np.int64) @ (1 << 40, 1 << 20, 1)
        order = np.argsort(keys, kind="stable")
        vertices = np.empty(len(keys), np.int64)
        vertices[order] = np.cumsum(np.r_[0, np.diff(keys[order]) != 0])
        areas = np.linalg.norm(mesh.areas, axis=1)
        self.shading_normals = _smooth(order, vertices, mesh.normals, areas)
        parts = _parts(mesh, vertices.reshape(-1, 3), areas)
        slots, inverse = np.unique(5 * mesh.sides + parts[:, None], return_inverse=True)
        self.slots = inverse.reshape(-1, 2)
        """Each side of each face has a slot, which is a pair of a texture and a part."""
        self._slot_textures, self._slot_parts = np.divmod(slots, 5)

        random = np.random.default_rng(0)
        faces = np.searchsorted(np.cumsum(areas), np.linspace(0.001, 0.999, _POINTS) * areas.sum())
        weights = random.dirichlet((1, 1, 1), _POINTS)
        inside = np.einsum("nc,ncd->nd", weights, mesh.triangles[faces])
        extremes = corners[np.r_[corners.argmin(axis=0), corners.argmax(axis=0)]]
        self.points = np.r_[inside, extremes, random.choice(corners, _POINTS // 4)]
        """These points on the surface stand for it when furniture is placed."""
        self.floor = float(extremes[1, 1])

    @cached_property
    def supports(self) -> list[Support]:
        return find_supports(self.mesh)

    def sample_materials(self, random: np.random.Generator, palette: Palette) -> Sequence[Material]:
        """Return each slot's material. The mesh keeps its own textures in half of the views."""
        body = palette.furniture("wood", "wood", "cloth", "cloth", "plastic", "plastic", "paint")
        frame = palette.furniture(*HARD, "metal", "metal", "metal")
        choices = body, frame, palette.furniture("cloth", "plastic")
        scheme, keeps_own = _SCHEMES[random.integers(len(_SCHEMES))], random.random() < 0.5
        gloss = random.uniform(0, 0.06)
        if random.random() < 0.3:
            palette.echo(body)
        own = [
            Material(texture, gloss=gloss) if keeps_own and texture is not None else None
            for texture in self.mesh.textures
        ]
        slots = zip(self._slot_textures, self._slot_parts, strict=True)
        return [own[texture] or choices[scheme[part]] for texture, part in slots]


def _parts(
    mesh: Mesh, vertices: Int[np.ndarray, "n 3"], areas: Float[np.ndarray, "n"]
) -> Int[np.ndarray, "n"]:
    """Label whole connected components, or the faces of one that makes up most of the mesh.

    The seat is at the height where most surface is horizontal, whatever the object is.
    """
    edges = vertices[:, [0, 0]].ravel(), vertices[:, 1:].ravel()
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(vertices.max() + 1,) * 2)
    count, labels = connected_components(graph, directed=False)
    component = labels[vertices[:, 0]]
    a, b, c = mesh.triangles.swapaxes(0, 1)
    lows, highs = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    heights, level = (lows[:, 1] + highs[:, 1]) / 2, np.abs(mesh.normals[:, 1]) > 0.8
    totals, bins = np.histogram(heights, 50, (-0.5, 0.5), weights=areas * level)
    seat = bins[np.flatnonzero(totals >= 0.6 * totals.max())[-1]] + 0.01
    by_face = np.select(
        [heights < seat - 0.08, heights > seat + 0.05, level & (heights > seat - 0.03)],
        [BASE, BACK, SEAT],
        APRON,
    )

    low, high = np.full((3, count), np.inf, np.float32), np.full((3, count), -np.inf, np.float32)
    for axis in range(3):
        np.minimum.at(low[axis], component, lows[:, axis])
        np.maximum.at(high[axis], component, highs[:, axis])
    middle, is_thin = (low[1] + high[1]) / 2, np.median(high - low, axis=0) < 0.12
    whole = np.select(
        [middle < seat - 0.08, is_thin, middle > seat + 0.06], [BASE, FRAME, BACK], SEAT
    )
    is_main = (np.bincount(component, areas, count) > 0.6 * areas.sum()) & (low[1] < seat - 0.15)
    return np.where(is_main[component], by_face, whole[component])


@njit(cache=True, nogil=True, error_model="numpy")
def _smooth(
    order: Int[np.ndarray, "corners"],
    vertices: Int[np.ndarray, "corners"],
    normals: Float[np.ndarray, "n 3"],
    areas: Float[np.ndarray, "n"],
) -> Float[np.ndarray, "n 3 3"]:
    """Average the normals around each corner by area, but not across creases.

    `order` sorts the corners by their vertices. Faces may be wound either way.
    """
    smooth = np.zeros((len(normals), 3, 3), np.float32)
    for at, corner in enumerate(order):
        face, x, y, z = corner // 3, 0.0, 0.0, 0.0
        for step in (-1, 1):
            near = at + min(step, 0)
            while 0 <= near < len(order) and abs(near - at) <= _MOST_NEIGHBOURS:
                if vertices[order[near]] != vertices[corner]:
                    break
                other = order[near] // 3
                a, b, c = normals[other, 0], normals[other, 1], normals[other, 2]
                cosine = a * normals[face, 0] + b * normals[face, 1] + c * normals[face, 2]
                weight = areas[other] * np.sign(cosine) * (abs(cosine) > _CREASE)
                x, y, z, near = x + weight * a, y + weight * b, z + weight * c, near + step
        length = np.sqrt(x * x + y * y + z * z)
        for axis, value in enumerate((x, y, z)):
            smooth[face, corner % 3, axis] = value / length
    return smooth
