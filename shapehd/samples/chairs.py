"""Procedural chairs, in metres: dining, office and bar chairs, armchairs and loungers."""

from dataclasses import dataclass

import numpy as np

from shapehd.samples.parts import DARK, Parts, Solid, box, extrude, mirrored, random_color, tube


@dataclass(frozen=True)
class _Seat:
    side: float
    """The seat runs from x = -side to side."""
    depth: float
    """It runs from z = 0 at the front to z = depth."""
    bottom: float
    top: float
    rod: float
    """The frame's members have this radius."""


# Ranges of: half the width, depth, height of the seat, its thickness, height of the back, its lean.
_SIZES = {
    "dining": [(0.2, 0.26), (0.4, 0.5), (0.42, 0.5), (0.05, 0.09), (0.4, 0.7), (0, 0.2)],
    "office": [(0.23, 0.3), (0.45, 0.55), (0.44, 0.55), (0.08, 0.13), (0.4, 0.8), (0.05, 0.25)],
    "bar": [(0.18, 0.23), (0.36, 0.44), (0.7, 0.85), (0.06, 0.12), (0.18, 0.35), (0, 0.15)],
    "armchair": [(0.3, 0.5), (0.6, 0.8), (0.38, 0.48), (0.25, 0.34), (0.3, 0.65), (0, 0.2)],
    "lounger": [(0.28, 0.36), (0.7, 1.1), (0.26, 0.36), (0.1, 0.18), (0.4, 0.6), (0.45, 0.9)],
}


def chair(random: np.random.Generator) -> Parts:
    kind = random.choice(list(_SIZES))
    side, depth, height, thickness, back, lean = random.uniform(*np.transpose(_SIZES[kind]))
    seat = _Seat(side, depth, height - thickness, height, random.uniform(0.025, 0.04))
    cover, frame = random_color(random), random_color(random)
    padded = kind in ("office", "armchair", "lounger")

    parts: Parts = [(box((-side, seat.bottom, 0), (side, height, depth)), cover)]
    pad = min(thickness, 0.2) if padded else 2 * seat.rod
    style = "solid" if padded else random.choice(["solid", "slats", "rails"])
    parts += [(s, cover if padded else frame) for s in _back(random, seat, style, back, lean, pad)]
    if kind == "office" or (kind == "bar" and random.random() < 0.5):
        parts += [(solid, DARK) for solid in _pedestal(random, seat)]
    else:
        parts += [(solid, frame) for solid in _legs(random, seat)]
    rest = height + random.uniform(0.17, 0.25)
    if kind == "armchair":
        arm = box((side, seat.bottom, 0), (side + random.uniform(0.1, 0.2), rest, depth))
        parts.append((mirrored(arm), cover))
    elif kind != "bar" and random.random() < 0.5:
        post = tube([(side, seat.bottom, 0.08), (side, rest, 0.08)], seat.rod)
        rail = box((side - 0.04, rest, 0.03), (side + 0.04, rest + 0.04, depth + 0.2 * lean))
        parts += [(mirrored(post), frame), (mirrored(rail), frame)]
    return parts


def _back(
    random: np.random.Generator, seat: _Seat, style: str, height: float, lean: float, pad: float
) -> list[Solid]:
    def panel(left: float, right: float, start: float, end: float) -> Solid:
        corners = [(start, -pad), (end, -pad), (end, 0), (start, 0)]
        outline = [(seat.top + t * height, seat.depth + t * height * lean + z) for t, z in corners]
        return extrude(outline, left, right)

    side, foot = seat.side, (seat.bottom - seat.top) / height / 2
    if style == "solid":
        return [panel(-side, side, foot, 1)]
    solids = [mirrored(panel(side - 2 * seat.rod, side, foot, 1)), panel(-side, side, 0.8, 1)]
    if style == "slats":
        positions = np.linspace(-side, side, random.integers(4, 7))[1:-1]
        return solids + [panel(x - 0.02, x + 0.02, foot, 0.8) for x in positions]
    positions = np.linspace(0, 0.8, random.integers(3, 5))[1:-1]
    return solids + [panel(-side, side, t - 0.06, t + 0.06) for t in positions]


def _legs(random: np.random.Generator, seat: _Seat) -> list[Solid]:
    x, front, back = seat.side - seat.rod, seat.rod, seat.depth - seat.rod
    style = random.choice(["posts", "braced", "sled", "panels"], p=[0.45, 0.25, 0.15, 0.15])
    if style == "panels":
        return [mirrored(box((x - seat.rod, 0, 0), (seat.side, seat.bottom, seat.depth)))]
    splay = random.uniform(0, 0.12) * seat.bottom if style == "posts" else 0
    sides = int(random.choice([4, 12]))
    rods = [
        [(x, seat.bottom, front), (x + splay, 0, front - splay)],
        [(x, seat.bottom, back), (x + splay, 0, back + splay)],
    ]
    if style != "posts":
        level = seat.rod if style == "sled" else 0.4 * seat.bottom
        rods += [[(x, level, front), (x, level, back)], [(0, level, back), (x, level, back)]]
    return [mirrored(tube(ends, seat.rod, sides)) for ends in rods]


def _pedestal(random: np.random.Generator, seat: _Seat) -> list[Solid]:
    z, reach = seat.depth / 2, seat.side * random.uniform(1, 1.25)
    column = tube([(0, 0.04, z), (0, seat.bottom, z)], 1.3 * seat.rod)
    if random.random() < 0.4:
        return [column, tube([(0, 0, z), (0, 0.03, z), (0, 0.08, z)], [reach, reach, 0.04], 20)]
    feet = [(reach * np.sin(a), 0.03, z + reach * np.cos(a)) for a in np.arange(5) * 0.4 * np.pi]
    return [column, *(tube([(0, 0.1, z), foot], seat.rod) for foot in feet)]
