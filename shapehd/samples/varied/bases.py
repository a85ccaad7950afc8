"""What a seat or a table top stands on."""

from typing import NamedTuple

import numpy as np

from shapehd.samples.parts import Solid, mirrored, tube
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import (
    ROUND,
    SQUARE,
    bent,
    block,
    superellipse,
    sweep,
    turned,
)


class Underside(NamedTuple):
    """A base reaches up to the corners (±x, y, ±z)."""

    x: float
    y: float
    z: float
    section: np.ndarray
    """The cross-section of its members."""

    @property
    def radius(self) -> float:
        return float(self.section.max())


def member(draw: Draw, thinnest: float, thickest: float) -> np.ndarray:
    """Draw a cross-section: a thin tube, or a thicker round, square or flat bar."""
    radius = draw.log(thinnest, thickest)
    if draw.chance(0.75 if radius < 0.013 else 0.25):
        return radius * ROUND
    return radius * SQUARE * (draw(0.6, 1) if draw.chance(0.4) else 1, 1)


def legs(draw: Draw, top: Underside, splay: float = 0.0, apron: float = 0.0) -> list[Solid]:
    """Return four legs, with or without stretchers. `splay` and `apron` are probabilities."""
    x, y, z, section = top
    share = np.linspace(0, 1, 13 if (style := _leg_style(draw, top)) != "plain" else 4)
    scales = 1 - draw.maybe(0.5, 0.15, 0.5) * share
    if style == "turned":
        section = top.radius * ROUND
        scales *= 1.1 + 0.3 * np.sin(share * draw(9, 22)) * (share > 0.1)
    spread = draw.maybe(splay, 0.03, 0.2) * y
    kick, power = draw.maybe(0.7 * splay + 0.2, 0.03, 0.2) * y * (y < 0.6), draw(1, 2.5)
    paths = []
    for end in (-1, 1):
        outward = spread * share + (style == "cabriole") * top.radius * np.sin(share * 6.5)
        backward = outward + (end > 0) * kick * share**power
        paths.append(np.stack([x + outward, y * (1 - share), end * (z + backward)], axis=1))
    solids = [mirrored(sweep(path, section, scales)) for path in paths]

    def corners(height: float) -> list[np.ndarray]:
        return [np.array([np.interp(1 - height, share, a) for a in path.T]) for path in paths]

    def frame(height: float, bar: np.ndarray, sides: str) -> list[Solid]:
        front, back = corners(height)
        spans = {"s": (front, back), "f": (front, front * (0, 1, 1)), "b": (back, back * (0, 1, 1))}
        spans |= {"m": ((front + back) / 2, (front + back) / 2 * (0, 1, 1))}
        spans |= {"x": (front, back * (-1, 1, 1))}
        return [mirrored(sweep(spans[side], bar, across=(0, 1, 0))) for side in sides]

    if draw.chance(apron):
        depth = min(draw(0.02, 0.045), 0.2 * y)
        solids += frame(1 - depth / y, SQUARE * (depth, 0.01), "sfb")
    if y > 0.3 and draw.chance(0.42 if x < 0.3 else 0.2):
        bar, sides = draw(0.55, 0.9) * section, draw.pick(s=3, sm=3, sfb=3, sb=1, sf=1, x=0.6)
        solids += frame(draw(0.15, 0.55), bar, sides)
        if x < 0.3 and draw.chance(0.2):
            solids += frame(draw(0.55, 0.7), bar, draw.pick(sfb=1, fb=1, s=1))
    return solids


def _leg_style(draw: Draw, top: Underside) -> str:
    return draw.pick(plain=8, turned=1, cabriole=0.5) if top.radius > 0.014 else "plain"


def sled(draw: Draw, top: Underside) -> list[Solid]:
    """Return two runners: closed loops, cantilevers or rockers."""
    x, y, z, section = top
    low, reach, out = top.radius, z * draw(1, 1.3), x * draw(1, 1.15)
    style, bend = draw.pick(loop=5, cantilever=4 * (x < 0.36), rocker=0.6 * (x < 0.36)), 0.002
    corners = [(x, y, z), (x, y, -z), (out, low, -reach), (out, low, reach)]
    corners += [(0, low, reach)] if style == "cantilever" else [(x, y, z)]
    bend += draw.maybe(0.75, 0.03, 0.1)
    solids = [sweep(bent(corners, bend), section)]
    if style == "rocker":
        ends = [(out, 0.06, -1.4 * reach), (out, -0.06, 0), (out, 0.08, 1.9 * reach)]
        solids.append(sweep(bent(ends, 1), section))
    solids += [sweep([(0, y, at), (x, y, at)], section, across=(0, 1, 0)) for at in (-z, z)]
    return list(map(mirrored, solids))


def crossed(draw: Draw, top: Underside) -> list[Solid]:
    """Return the scissor legs of a folding chair, or of a trestle."""
    x, y, z, section = top
    reach, height = z * draw(1, 1.3), draw(0.03, 0.3)
    solids = [sweep([(x, y, end * z), (x, 0, -end * reach)], section) for end in (-1, 1)]
    level = reach - height * (reach + z)
    rungs = [(y / 2, 0)] if x > 0.36 else [(height * y, -level), (height * y, level)]
    solids += [sweep([(0, *at), (x, *at)], 0.8 * section, across=(0, 1, 0)) for at in rungs]
    return list(map(mirrored, solids))


def panels(draw: Draw, top: Underside) -> list[Solid]:
    x, y, z, _ = top
    thickness = draw.log(0.018, 0.07)
    solids = [mirrored(block((x, y / 2, 0), (thickness, y, 2 * (z + top.radius))))]
    if draw.chance(0.5):
        height = y * draw(0.12, 0.6)
        solids.append(
            block((0, y - height / 2, draw.maybe(0.6, 0.6, 1) * z), (2 * x, height, 0.02))
        )
    return solids


def swivel(draw: Draw, top: Underside) -> list[Solid]:
    """Return a column on a star of feet, which may have castors."""
    feet, reach = int(draw.pick(**{"5": 5, "4": 2})), min(max(top.x, 0.22) * draw(1.1, 1.5), 0.45)
    castor, rise = draw.maybe(0.75 * (top.y < 0.6), 0.022, 0.034), draw(0.0, 0.1)
    section, low = SQUARE * (draw(0.012, 0.024), draw(0.009, 0.02)), 2 * castor + 0.015
    radius = draw(0.018, 0.034)
    profile = [(low + rise - 0.02, 1.3), (0.6 * top.y, 1.3), (0.6 * top.y, 0.8), (top.y, 0.8)]
    solids = [turned(radius * ROUND, profile)]
    solids.append(block((0, top.y - 0.015, 0), (draw(0.12, 0.24), 0.04, draw(0.15, 0.28))))
    for angle in (np.arange(feet) + draw.count(0, 1) / 2) * 2 * np.pi / feet:
        x, z = reach * np.sin(angle), reach * np.cos(angle)
        path = bent([(0, low + rise, 0), (0.6 * x, low + 0.6 * rise, 0.6 * z), (x, low, z)], 1)
        solids.append(sweep(path, section, np.linspace(1.2, 0.75, len(path)), (z, 0, -x)))
        if castor:
            solids.append(
                tube([(x - 0.02, castor + 0.005, z), (x + 0.02, castor + 0.005, z)], castor, 8)
            )
    return solids


def pedestal(draw: Draw, top: Underside) -> list[Solid]:
    """Return a column on a disc or a plate, which it may flare into."""
    reach = min(top.x, top.z) * draw(0.75, 1.25)
    waist, flare = draw.log(0.02, 0.06) / reach, draw.maybe(0.5, 0.08, 0.3) * top.y
    profile = [(0, 1), (0.015, 1), (0.025 + 0.3 * flare, 0.45 if flare else waist)]
    profile += [(0.03 + flare, waist), (top.y - 0.04 - flare / 2, waist), (top.y + 0.005, 0.45)]
    return [turned(reach * superellipse(2 if draw.chance(0.8) else 30, 16), profile)]


def feet(draw: Draw, x: float, y: float, z: float) -> list[Solid]:
    """Return the short legs or the plinth under a heavy piece, whose corners are (±x, y, ±z)."""
    if y < 0.01:
        return []
    if y < 0.09 and draw.chance(0.2):
        return [block((0, y / 2, 0), (2 * x - 0.08, y + 0.01, 2 * z - 0.08))]
    section = member(draw, 0.012, 0.04)
    inset = section.max() + draw.maybe(0.6, 0, 0.06)
    top = Underside(x - inset, y + 0.01, z - inset, section)
    return (
        sled(draw, top)
        if y > 0.1 and z < 0.6 and draw.chance(0.15)
        else legs(draw, top, splay=0.25)
    )
