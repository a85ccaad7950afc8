"""Sampling the materials of furniture, floors and walls."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from shapehd.meshes.reader import Texture
from shapehd.render.rooms.patterns import VARIANTS, Pattern, pattern

Color = Float[np.ndarray, "3"]
Finish = Literal["wood", "cloth", "plastic", "paint", "metal"]
HARD: tuple[Finish, ...] = ("wood", "wood", "wood", "paint", "paint", "plastic")

_FLOORS: tuple[Pattern, ...] = ("planks", "planks", "parquet", "tiles", "carpet", "carpet")


@dataclass(frozen=True, eq=False)
class Material:
    """A material blends a diffuse lobe with a glossy one. Its colours are linear."""

    texture: Texture
    """The albedo runs from `dark` to `light` with the texture's linear values."""
    dark: Color = field(default_factory=lambda: np.zeros(3))
    light: Color = field(default_factory=lambda: np.ones(3))
    gloss: float = 0.0
    """This is the weight of the glossy lobe, which is white."""
    frequency: float = 0.0
    """Box mapping repeats the texture this often a unit. With 0, the mesh's own UVs are used."""
    turn: float = 0.0
    """Box mapping rotates the texture by this many radians."""

    @property
    def mapping(self) -> tuple[float, float]:
        """Box mapping multiplies projected points by this complex number."""
        return self.frequency * np.cos(self.turn), self.frequency * np.sin(self.turn)


def distinct_materials(
    materials: Sequence[Material],
) -> tuple[list[Material], Int[np.ndarray, "n"]]:
    """Return each material once, and the index among them of each that was given."""
    numbers: dict[Material, int] = {}
    indices = np.array([numbers.setdefault(material, len(numbers)) for material in materials])
    return list(numbers), indices


class Palette:
    """A palette draws the materials of one view. Those of the room often echo the object's."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._echoed: Color | None = None

    def echo(self, material: Material) -> None:
        """Make many of the colours drawn from now on close to that of a material."""
        self._echoed = material.light

    def furniture(self, *finishes: Finish) -> Material:
        """Return a material in one of the finishes given."""
        uniform, finish = self._random.uniform, finishes[self._random.integers(len(finishes))]
        match finish:
            case "wood":
                return self._patterned("grain", self._wood(), uniform(0.5, 0.85), uniform(0, 0.07))
            case "cloth" if uniform() < 0.15:
                return self.printed()
            case "cloth":
                return self._patterned("carpet", self._dye(), uniform(0.55, 0.9), 0)
            case "metal":
                return self._patterned("plaster", np.full(3, uniform(0, 0.5)), 1, uniform(0.3, 0.8))
        gloss = uniform(0.03, 0.12) if finish == "plastic" else uniform(0.01, 0.05)
        return self._patterned("plaster", self._dye(), 0.95, gloss)

    def floor(self) -> Material:
        uniform, kind = self._random.uniform, _FLOORS[self._random.integers(len(_FLOORS))]
        is_wooden = kind in ("planks", "parquet") and uniform() < 0.85
        color = self._wood() if is_wooden else self._muted(0.25, 0.4)
        gloss = 0 if kind == "carpet" else uniform(0, 0.06)
        return self._patterned(kind, color, uniform(0.2, 0.7), gloss, (0.55, 1.4))

    def wall(self) -> Material:
        if self._random.random() < 0.1:
            return self.printed()
        return self._patterned("plaster", self._muted(0.6, 0.3), 0.92, 0)

    def printed(self) -> Material:
        """Return a rug, a wallpaper or a cloth with a pattern in two colours."""
        kind: Pattern = "print" if self._random.random() < 0.65 else "stripes"
        plain = self._patterned(kind, self._dye(), 1, 0, (0.7, 3))
        return Material(plain.texture, self._dye(), plain.light, 0, plain.frequency, plain.turn)

    def _patterned(
        self,
        kind: Pattern,
        color: Color,
        darkest: float,
        gloss: float,
        frequencies: tuple[float, float] = (1.2, 3),
    ) -> Material:
        random = self._random
        if self._echoed is not None and random.random() < 0.4:
            color = np.minimum(
                self._echoed * random.uniform(0.6, 1.4) + random.uniform(0, 0.02), 0.9
            )
        texture = pattern(kind, int(random.integers(VARIANTS)))
        turn = random.uniform(0, np.pi) if kind in _FLOORS else np.pi / 2 * random.integers(2)
        return Material(texture, darkest * color, color, gloss, random.uniform(*frequencies), turn)

    def _dye(self) -> Color:
        """Draw white, black, grey, beige or brown, or a saturated colour."""
        draw = self._random.random()
        if draw < 0.25:
            return self._color((0.05, 0.17), (0, 0.08), (0.84, 0.95))
        if draw < 0.47:
            return self._color((0, 1), (0, 0.2), (0.08, 0.22))
        if draw < 0.58:
            return self._color((0, 1), (0, 0.1), (0.3, 0.75))
        if draw < 0.72:
            return self._color((0.04, 0.12), (0.15, 0.55), (0.25, 0.85))
        return self._color((-0.04, 0.06) if draw < 0.81 else (0, 0.75), (0.35, 0.9), (0.3, 0.85))

    def _wood(self) -> Color:
        """Pale woods are yellow, and dark ones are red and more saturated."""
        pale = self._random.random()
        hue, saturation, value = 0.035 + 0.055 * pale, 0.6 - 0.27 * pale**2, 0.2 + 0.68 * pale
        return self._color((hue, hue + 0.02), (saturation - 0.12, saturation + 0.15), (value,) * 2)

    def _muted(self, darkest: float, saturation: float) -> Color:
        hues = (0.04, 0.15) if self._random.random() < 0.65 else (0, 1)
        return self._color(hues, (0, saturation), (darkest, 0.93))

    def _color(self, *ranges: tuple[float, ...]) -> Color:
        """Draw a colour from ranges of sRGB hue, saturation and value."""
        hue, saturation, value = (self._random.uniform(low, high) for low, high in ranges)
        return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value)) ** 2.2
