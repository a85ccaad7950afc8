"""The primitives that rooms are made of, and their triangles."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba import njit

from shapehd.meshes.formats.soup import area_vectors
from shapehd.render.rooms.materials import Material

Form = Literal["box", "cylinder", "cushion", "cloth"]


class Solid(NamedTuple):
    """A solid fills a box that is centred on (x, z), and then turned about that upright axis."""

    material: Material
    x: float
    bottom: float
    z: float
    width: float
    height: float
    depth: float
    form: Form = "box"
    yaw: float = 0.0

    def moved(self, x: float, y: float, z: float, yaw: float) -> "Solid":
        """Turn the solid by `yaw` radians about the origin, and then translate it."""
        sine, cosine = math.sin(yaw), math.cos(yaw)
        x, z = x + cosine * self.x + sine * self.z, z + cosine * self.z - sine * self.x
        return Solid(self.material, x, self.bottom + y, z, *self[4:8], self.yaw + yaw)


class Faces(NamedTuple):
    triangles: Float[np.ndarray, "n 3 3"]
    shading_normals: Float[np.ndarray, "n 3 3"]
    uv: Float[np.ndarray, "n 2 3 2"]
    solids: Int[np.ndarray, "n 2"]
    """As in a `Mesh`, axis 1 of these two is the side of the face."""


def triangulate(solids: Sequence[Solid]) -> Faces:
    """Return the faces of at least one solid. UVs span the width and height of each."""
    boxes, forms, groups = bounding_boxes(solids), np.array([s.form for s in solids]), []
    for form in np.unique(forms):
        (numbers,), (corners, normals) = np.nonzero(forms == form), _unit(form)
        centre, size, yaw = boxes[numbers, None, :3], boxes[numbers, None, 3:6], boxes[numbers, 6]
        turn = np.zeros((len(numbers), 3, 3))
        turn[:, 0, 0], turn[:, 1, 1], turn[:, 2, 2] = np.cos(yaw), 1, np.cos(yaw)
        turn[:, 0, 2], turn[:, 2, 0] = -np.sin(yaw), np.sin(yaw)
        normals = (normals / size) @ turn
        normals /= np.linalg.norm(normals, axis=2, keepdims=True)
        uv = np.tile(0.5 - corners[:, :2], (len(numbers), 1)).reshape(-1, 3, 2)
        triangles = ((corners * size) @ turn + centre).reshape(-1, 3, 3)
        groups.append((triangles, normals.reshape(-1, 3, 3), uv, numbers.repeat(len(corners) // 3)))
    triangles, normals, uv, numbers = map(np.concatenate, zip(*groups, strict=True))
    return Faces(triangles, normals, uv[:, None].repeat(2, axis=1), np.c_[numbers, numbers])


def bounding_boxes(solids: Sequence[Solid]) -> Float[np.ndarray, "n 7"]:
    """Return each solid's centre, size and yaw."""
    return np.array([(s.x, s.bottom + s.height / 2, s.z, *s[4:7], s.yaw) for s in solids])


@njit(cache=True, nogil=True, error_model="numpy")
def crossed(
    boxes: Float[np.ndarray, "n 7"],
    starts: Float[np.ndarray, "m 3"],
    ends: Float[np.ndarray, "m 3"],
) -> Bool[np.ndarray, "m"]:
    """Return which segments touch any of the boxes, by the slab test."""
    hit = np.zeros(len(starts), np.bool_)
    for box in boxes:
        sine, cosine = np.sin(box[6]), np.cos(box[6])
        for at in range(len(starts)):
            x, y, z = starts[at, 0] - box[0], starts[at, 1] - box[1], starts[at, 2] - box[2]
            u, v, w = ends[at, 0] - box[0], ends[at, 1] - box[1], ends[at, 2] - box[2]
            near, far = 0.0, 1.0
            for start, end, size in (
                (y, v, box[4]),
                (cosine * x - sine * z, cosine * u - sine * w, box[3]),
                (sine * x + cosine * z, sine * u + cosine * w, box[5]),
            ):
                if min(start, end) > size / 2 or max(start, end) < -size / 2:
                    far = -1.0
                    break
                if start != end:
                    a, b = (-size / 2 - start) / (end - start), (size / 2 - start) / (end - start)
                    near, far = max(near, min(a, b)), min(far, max(a, b))
            hit[at] |= near <= far
    return hit


@cache
def _unit(form: Form) -> tuple[Float[np.ndarray, "corners 3"], Float[np.ndarray, "corners 3"]]:
    """Return the corners and normals of a surface of revolution that fills the unit cube."""
    sides = {"box": 4, "cylinder": 12, "cushion": 12, "cloth": 20}[form]
    around = (np.arange(sides + 1) % sides + 0.5) * 2 * np.pi / sides
    is_soft = form in ("cushion", "cloth")
    down = np.linspace(0, np.pi, 7)[:, None]
    radii, y = (np.sin(down), np.cos(down)) if is_soft else np.array([[0, 1, 1, 0], [1, 1, -1, -1]])
    grid = np.stack(
        np.broadcast_arrays(
            radii.reshape(-1, 1) * np.cos(around),
            y.reshape(-1, 1),
            radii.reshape(-1, 1) * np.sin(around),
        ),
        axis=-1,
    ).round(9)
    outward = grid.copy()
    if is_soft:  # A superellipsoid lies between a sphere and a cube.
        grid = np.sign(grid) * np.abs(grid) ** 0.55
    if form == "cloth":
        folds = np.random.default_rng(0).uniform(-1, 1, (sides, 3))[np.arange(sides + 1) % sides]
        grid *= 1 + 0.18 * folds * (1 - grid[..., 1:2]) / 2
        outward += 0.5 * folds * (1, 0, 1)
    grid /= 2 * np.abs(grid).max(axis=(0, 1))

    def corners(values: np.ndarray) -> np.ndarray:
        a, b, c, d = values[:-1, :-1], values[:-1, 1:], values[1:, 1:], values[1:, :-1]
        return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)

    triangles, normals = corners(grid), corners(outward)
    areas = area_vectors(triangles)
    if not is_soft:
        is_round = (np.abs(areas[:, 1]) < 1e-9) & (form == "cylinder")
        normals = np.where(is_round[:, None, None], normals * (1, 0, 1), areas[:, None])
    kept = np.linalg.norm(areas, axis=1) > 1e-9
    return triangles[kept].reshape(-1, 3), normals[kept].reshape(-1, 3)
