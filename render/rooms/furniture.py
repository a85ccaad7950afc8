"""Generic furniture, none of it like a chair.

A piece stands on y = 0, is centred on x = z = 0, and faces -Z. A chair is about 0.75 high.
"""

import numpy as np

from shapehd.render.rooms.materials import HARD, Material, Palette
from shapehd.render.rooms.solids import Form, Solid

Piece = list[Solid]
_SMALL_FORMS: tuple[Form, ...] = ("box", "box", "box", "cylinder", "cylinder", "cushion")


class Workshop:
    """A workshop makes the pieces of one room, which share a few materials."""

    def __init__(self, random: np.random.Generator, palette: Palette, picture: Material) -> None:
        self._random, self._uniform, self._palette = random, random.uniform, palette
        self._small = [picture, *(palette.furniture("plastic", "cloth", "wood") for _ in range(5))]

    def table(self) -> Piece:
        """Return a table on four legs or a pedestal, or a desk with drawers on one side."""
        uniform, top = self._uniform, self._palette.furniture(*HARD)
        width, height, depth = uniform(0.7, 1.4), uniform(0.5, 0.7), uniform(0.45, 0.8)
        frame = top if uniform() < 0.6 else self._palette.furniture("metal", "paint")
        thickness, leg, style = uniform(0.015, 0.045), uniform(0.018, 0.055), uniform()
        things = self._things(width * 0.8, height + thickness, depth * 0.8, 0.18, 6)
        if style < 0.12:
            return [
                Solid(top, 0, height, 0, width, thickness, width, "cylinder"),
                Solid(frame, 0, 0, 0, 2 * leg, height, 2 * leg, "cylinder"),
                Solid(frame, 0, 0, 0, 0.35, 0.02, 0.35, "cylinder"),
            ]
        piece = [Solid(top, 0, height, 0, width, thickness, depth), *things]
        form: Form = "box" if uniform() < 0.6 else "cylinder"
        x, z = width / 2 - leg, depth / 2 - leg
        for side in (-1, 1):
            if style > 0.7 and side > 0:
                piece += [s.moved(x - 0.14, 0, 0, 0) for s in self._chest(top, 0.3, height, 2 * z)]
            elif style > 0.85:
                piece.append(Solid(top, -x, 0, 0, 0.025, height, 2 * z))
            else:
                piece += [Solid(frame, side * x, 0, at, leg, height, leg, form) for at in (-z, z)]
        if style < 0.4:
            piece.append(Solid(frame, 0, height - 0.06, 0, 2 * x, 0.06, 2 * z))
        elif style < 0.55:
            piece.append(Solid(frame, 0, uniform(0.1, 0.3), z, 2 * x, leg * 0.7, leg * 0.7))
        return piece

    def cabinet(self) -> Piece:
        uniform, material = self._uniform, self._palette.furniture(*HARD)
        width, height, depth = uniform(0.35, 1.1), uniform(0.4, 1.1), uniform(0.3, 0.45)
        things = self._things(width * 0.8, height, depth * 0.7, 0.2, 4)
        return self._chest(material, width, height, depth) + things

    def shelves(self) -> Piece:
        uniform, material = self._uniform, self._palette.furniture(*HARD)
        width, pitch, levels = uniform(0.45, 1), uniform(0.2, 0.32), self._random.integers(2, 6)
        height = pitch * levels + 0.06
        piece = [Solid(material, x, 0, 0, 0.02, height, 0.26) for x in (-width / 2, width / 2)]
        if uniform() < 0.6:
            piece.append(Solid(material, 0, 0, 0.12, width, height, 0.01))
        for y in 0.03 + pitch * np.arange(levels + 1):
            piece.append(Solid(material, 0, y, 0, width, 0.02, 0.25))
            piece += self._things(width - 0.12, y + 0.02, 0.08, pitch - 0.04, 5)
        return piece

    def bed(self) -> Piece:
        uniform, furniture = self._uniform, self._palette.furniture
        width, height, depth = uniform(1.2, 1.7), uniform(0.12, 0.25), uniform(0.8, 1.2)
        return [
            Solid(furniture(*HARD), 0, 0, 0, 0.9 * width, height + 0.06, 0.85 * depth),
            Solid(furniture("cloth"), 0, height, 0, width, 0.22, depth, "cloth"),
        ]

    def poles(self) -> Piece:
        """Return a floor lamp, or a row of bars such as a radiator or a railing has."""
        uniform, material = self._uniform, self._palette.furniture("metal", "paint", "wood")
        height, bar = uniform(0.5, 1.2), uniform(0.012, 0.035)
        if uniform() < 0.5:
            return [
                Solid(material, 0, 0, 0, 0.2, 0.02, 0.2, "cylinder"),
                Solid(material, 0, 0, 0, bar, height, bar, "cylinder"),
                Solid(self._small[1], 0, height, 0, 0.22, 0.18, 0.22, "cylinder"),
            ]
        places = np.linspace(-0.5, 0.5, self._random.integers(8, 15))
        rails = [Solid(material, 0, y, 0, 1.05, 0.03, 0.04) for y in (0.08, height)]
        return rails + [Solid(material, x, 0, 0, bar, height, bar) for x in places]

    def clutter(self) -> Piece:
        """Return a box, a bin or a cushion."""
        width, height, depth = self._uniform((0.12, 0.05, 0.12), (0.35, 0.4, 0.35))
        return [self._thing(0, 0, 0, width, height, depth)]

    def soft(self, width: float, height: float, depth: float, form: Form) -> Piece:
        material = self._palette.printed() if self._uniform() < 0.3 else self._small[2]
        return [Solid(material, 0, 0, 0, width, height, depth, form)]

    def _chest(self, material: Material, width: float, height: float, depth: float) -> Piece:
        """Return a carcass with drawer fronts and handles."""
        rows, columns = self._random.integers(1, 5), 1 + (width > 0.6)
        across, up, front = width / columns, (height - 0.05) / rows, -depth / 2
        piece = [Solid(material, 0, 0, 0, width, height, depth)]
        handle = self._uniform(0.025, 0.15)
        for row, column in np.ndindex(rows, columns):
            x, y = (column + 0.5) * across - width / 2, 0.05 + row * up
            piece.append(Solid(material, x, y, front, across - 0.02, up - 0.02, 0.03))
            piece.append(Solid(self._small[3], x, y + 0.6 * up, front - 0.02, handle, 0.018, 0.03))
        return piece

    def _things(self, width: float, y: float, depth: float, tallest: float, most: int) -> Piece:
        """Scatter small things over a rectangle."""
        low, high = (
            (-width / 2, -depth / 2, 0.03, 0.02, 0.05),
            (width / 2, depth / 2, 0.16, tallest, 0.16),
        )
        rows = self._uniform(low, high, (self._random.integers(most + 1), 5)).tolist()
        return [self._thing(x, y, z, *size) for x, z, *size in rows]

    def _thing(
        self, x: float, y: float, z: float, width: float, height: float, depth: float
    ) -> Solid:
        material, form = divmod(int(36 * self._random.random()), 6)
        return Solid(self._small[material], x, y, z, width, height, depth, _SMALL_FORMS[form])
