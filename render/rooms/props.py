"""What stands on furniture in a home: books and boxes on shelves, and things on tops."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage

from shapehd.meshes.mesh import Mesh
from shapehd.render.rooms.furniture import Piece
from shapehd.render.rooms.materials import Material, Palette
from shapehd.render.rooms.solids import Form, Solid

_SIDE = 64
_SAMPLES_A_CELL, _MOST_SAMPLES = 8, 200_000
_LEAST_WIDTH = 4
"""A level surface of fewer cells across is the top of a rail or a post, and holds nothing."""
_ROOM = 3
"""A support has at least this many free cells above it."""
_FORMS: tuple[Form, ...] = ("box", "box", "cylinder", "cylinder", "cushion", "cloth")


class Support(NamedTuple):
    """A level surface of the object, with free space above it."""

    height: float
    cells: Int[np.ndarray, "n 2"]
    """Its cells along x and z."""
    headroom: float
    """It is infinite for a top, and finite for a shelf."""


def find_supports(mesh: Mesh) -> list[Support]:
    """Rasterise the surface into a coarse grid, and return its connected level patches."""
    areas, random = np.linalg.norm(mesh.areas, axis=1), np.random.default_rng(0)
    count = min(int(_SAMPLES_A_CELL * _SIDE**2 * areas.sum()) + 1, _MOST_SAMPLES)
    faces = np.searchsorted(np.cumsum(areas), np.linspace(0, 0.9999, count) * areas.sum())
    points = np.einsum("nc,ncd->nd", random.dirichlet((1, 1, 1), count), mesh.triangles[faces])
    cells = ((points + 0.5) * _SIDE).astype(int).clip(0, _SIDE - 1)[:, [1, 0, 2]]
    surface, heights = np.zeros((_SIDE,) * 3, bool), np.full((_SIDE,) * 3, -np.inf)
    surface[*cells.T] = True
    is_level = np.abs(mesh.normals[faces, 1]) > 0.999
    np.maximum.at(heights, tuple(cells[is_level].T), points[is_level, 1])
    return [
        support
        for y in np.unique(cells[is_level, 0])
        for support in _supports(heights[y], surface[y + 1 :], y)
    ]


def _supports(heights: np.ndarray, above: Bool[np.ndarray, "y x z"], y: int) -> list[Support]:
    labels, _ = ndimage.label(np.isfinite(heights) & ~above[:_ROOM].any(axis=0))
    supports = []
    for label in np.unique(labels[ndimage.binary_erosion(labels, np.ones((_LEAST_WIDTH,) * 2))]):
        own = labels == label
        height, is_roofed = float(np.median(heights[own])), above[:, own].mean(axis=1) > 0.5
        roof = (y + 1 + is_roofed.argmax()) / _SIDE - 0.5 if is_roofed.any() else np.inf
        supports.append(Support(height, np.argwhere(own), roof - height))
    return supports


class Props:
    """The props of one view, which share a few materials."""

    def __init__(self, random: np.random.Generator, palette: Palette, picture: Material) -> None:
        self._random, self._uniform = random, random.uniform
        self._materials = [palette.furniture("plastic", "paint") for _ in range(9)]
        self._materials += [picture, palette.printed(), palette.furniture("wood")]
        self._fullness, self._book_share = (
            min(random.triangular(0.1, 1, 1.3), 1),
            random.uniform(0.3, 1),
        )

    def on(self, supports: list[Support]) -> Piece:
        """Fill the shelves, if there are several, and scatter things over the other supports."""
        shelves = [each for each in supports if each.headroom < 0.4]
        tops = [each for each in supports if each.headroom >= 0.4]
        if len(shelves) < 2:
            shelves, tops = [], supports
        pieces = [*map(self._shelf_contents, shelves), *map(self._scattered, tops)]
        return [solid for piece in pieces for solid in piece]

    def _shelf_contents(self, shelf: Support) -> Piece:
        """Go from left to right, with runs of books, boxes, ornaments and gaps."""
        (x, front), (right, back) = _edges(shelf.cells)
        uniform, room, piece = self._uniform, min(shelf.headroom, 0.25), list[Solid]()
        while right - x > 0.01:
            end = min(x + room * uniform(0.4, 2), right)
            depth, height = (back - front) * uniform(0.75, 1), room * uniform(0.65, 0.98)
            z = front + depth / 2 + uniform(0, back - front - depth) / 4
            if uniform() > self._fullness:
                pass
            elif uniform() < self._book_share:
                count = max(round((end - x) / (room * uniform(0.07, 0.2))), 1)
                edges = (
                    np.linspace(x, end, count + 1)
                    + np.r_[0, uniform(-0.3, 0.3, count - 1), 0] * (end - x) / count
                )
                for left, width in zip(edges, np.diff(edges), strict=False):
                    size = 0.94 * width, height * uniform(0.75, 1), depth * uniform(0.85, 1)
                    piece.append(Solid(self._material(), left + width / 2, shelf.height, z, *size))
            else:
                form = self._form()
                size = (
                    (end - x) * (0.9 if form == "box" else uniform(0.3, 0.8)),
                    height * uniform(0.6, 1),
                    depth,
                )
                piece.append(Solid(self._material(), (x + end) / 2, shelf.height, z, *size, form))
            x = end
        return piece

    def _scattered(self, top: Support) -> Piece:
        uniform, piece = self._uniform, list[Solid]()
        low, high = _edges(top.cells)
        count = self._random.poisson(min(len(top.cells) / 300, 4) * self._fullness)
        for cell in self._random.choice(top.cells, count):
            width, depth = np.minimum(0.04 * 6 ** uniform(0, 1, 2), 0.6 * (high - low))
            height = min(0.008 * 22 ** uniform(), top.headroom, 0.002 / (width * depth))
            reach = np.hypot(width, depth) / 3
            x, z = np.clip((cell + 0.5) / _SIDE - 0.5, low + reach, high - reach)
            size = width, height, depth
            piece.append(
                Solid(self._material(), x, top.height, z, *size, self._form(), uniform(0, 3))
            )
        return piece

    def _material(self) -> Material:
        return self._materials[int(self._uniform(0, len(self._materials)))]

    def _form(self) -> Form:
        return _FORMS[int(self._uniform(0, len(_FORMS)))]


def _edges(cells: Int[np.ndarray, "n 2"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest x and z of the cells' centres."""
    return (cells.min(axis=0) + 0.5) / _SIDE - 0.5, (cells.max(axis=0) + 0.5) / _SIDE - 0.5
