"""Chairs and stools: framed, bentwood, office and moulded ones, and the choice among all kinds."""

import numpy as np

from shapehd.samples.parts import Parts, Solid, mirrored
from shapehd.samples.varied import bases, lounge
from shapehd.samples.varied.backs import back_surface, framed
from shapehd.samples.varied.bases import Underside, member
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.lounge import folded_sheet, sitting_surface
from shapehd.samples.varied.sofas import armchair, footstool, tub_chair
from shapehd.samples.varied.solids import (
    ROUND,
    SQUARE,
    Surface,
    bent,
    block,
    cushion,
    painted,
    shell,
    superellipse,
    sweep,
    turned,
)

_BASES = {
    "sled": bases.sled,
    "crossed": bases.crossed,
    "panels": bases.panels,
    "swivel": bases.swivel,
    "pedestal": bases.pedestal,
}


def chair(draw: Draw) -> Parts:
    kinds = {"framed": _framed_chair, "office": _office_chair, "moulded": _moulded_chair}
    kinds |= {"bentwood": _bentwood_chair, "armchair": armchair, "tub": tub_chair}
    kinds |= {"lounge": lounge.lounge_chair, "chaise": lounge.chaise, "deck": lounge.deck_chair}
    kinds |= {"bowl": lounge.bowl_chair, "ribbon": lounge.ribbon_chair}
    kinds |= {"stool": _stool, "footstool": footstool}
    weights = {"framed": 38, "office": 13, "moulded": 13, "bentwood": 5, "armchair": 10, "tub": 3}
    weights |= {"lounge": 6, "chaise": 2, "deck": 1, "bowl": 2, "ribbon": 1}
    return kinds[draw.pick(**weights, stool=6, footstool=3)](draw)


def _base(draw: Draw, top: Underside, splay: float, apron: float, **weights: float) -> list[Solid]:
    kind = draw.pick(**weights)
    return bases.legs(draw, top, splay, apron) if kind == "legs" else _BASES[kind](draw, top)


def _seat(draw: Draw, x: float, bottom: float, z: float, thickness: float) -> Solid:
    """Return a seat that is square, rounded or round, and may be wider at the front."""
    if draw.chance(0.45):
        solid = cushion((0, bottom + thickness / 2, 0), (2 * x, thickness, 2 * z), draw(0, 0.04))
    else:
        profile = [(0, 0.97), (0.3, 1), (0.7, 1), (1, 1 - min(thickness, 0.1))]
        outline = superellipse(exponent := draw.log(3, 12)) * (x, z)
        outline *= 2 ** (0.6 / exponent)  # So that it still covers the legs at its corners.
        solid = turned(outline, [(bottom + share * thickness, size) for share, size in profile])
    return solid * (1 + draw.maybe(0.4, 0.03, 0.14) * (1 - solid[..., 2:] / z) / 2 * (1, 0, 0))


def _framed_chair(draw: Draw) -> Parts:
    x, z = draw.log(0.16, 0.25), draw(0.165, 0.235)
    y = draw(0.58, 0.76) if draw.chance(0.1) else draw(0.38, 0.48)
    section, frame = member(draw, 0.008, 0.027), draw.hard_color()
    cover, radius = frame if draw.chance(0.45) else draw.soft_color(), section.max()
    thickness, top = draw.log(0.015, 0.085), Underside(x, y, z, section)
    solids = _base(
        draw, top, 0.35, 0.6 * (radius > 0.013), legs=16, sled=3, crossed=1.5, panels=0.6
    )
    if draw.chance(0.08):
        step = 2 * z / (count := draw.count(4, 8))
        slats = np.linspace(-z, z, count + 1)
        soft = [block((0, y + 0.008, at), (2 * x, 0.018, 0.75 * step)) for at in slats]
        solids.append(mirrored(sweep([(x, y, -z), (x, y, z)], section)))
    else:
        overhang = radius + draw.maybe(0.5, 0, 0.02)
        soft = [_seat(draw, x + overhang, y - 0.005, z + overhang, thickness)]
    height = draw(0.2, 0.35) if y > 0.5 else draw.log(0.32, 0.65) + draw.maybe(0.06, 0, 0.4)
    surface = back_surface(draw, x, y - 0.01, height, z, draw.maybe(0.8, 0.03, 0.26))
    if draw.chance(0.2):
        soft.append(shell(surface, draw.log(0.025, 0.09), (-1.08, 1.08)))
    else:
        hard, pad = framed(draw, surface, section)
        solids, soft = solids + hard, soft + pad
    if draw.chance(0.12 + 3 * (x - 0.16)):
        solids += _arms(draw, top, surface, min(draw(0.2, 0.27) / height, 0.95))
    return painted(solids, frame) + painted(soft, cover)


def _arms(draw: Draw, top: Underside, back: Surface, share: float) -> list[Solid]:
    """Return arms from the back, at that `share` of its height, down to the seat."""
    x, y, z, section = top
    start = back(np.array(1.0), np.array(share))
    out, front = x + draw.maybe(0.6, 0.01, 0.05), -z * draw(0.45, 1.05)
    elbow, foot = (out, start[1] - draw.maybe(0.4, 0, 0.04), front), (x, y, max(front, -z))
    if draw.chance(0.55):
        solids = [sweep(bent([start, elbow, foot], draw.log(0.01, 0.15)), section)]
    else:
        rest = SQUARE * (draw(0.018, 0.04), draw(0.008, 0.018))
        solids = [sweep([start, np.add(elbow, (0, 0, -0.03))], rest), sweep([elbow, foot], section)]
    for along in np.linspace(0, 1, draw.count(3, 6))[1:-1] if draw.chance(0.12) else ():
        above = start + along * (elbow - start)
        solids.append(sweep([above, (x, y, min(above[2], z))], 0.6 * section))
    return list(map(mirrored, solids))


def _bentwood_chair(draw: Draw) -> Parts:
    """Return a chair with a rounded seat, whose back is a hoop, or a rail that wraps into arms."""
    x, y = draw(0.18, 0.25), draw(0.62, 0.76) if draw.chance(0.15) else draw(0.41, 0.47)
    z, section, frame = x * draw(0.85, 1.05), draw(0.009, 0.018) * ROUND, draw.hard_color()
    solids = bases.legs(draw, Underside(0.72 * x, y + 0.005, 0.72 * z, section), splay=0.9)
    angles, lean = np.linspace(0, np.pi, 13), draw(0.1, 0.28)
    if draw.chance(0.5):
        rise = draw(0.36, 0.55) * np.sin(angles) ** draw(0.3, 0.7)
        across = np.cos(angles) * (0.75 * x + draw(0.05, 0.25) * rise)
        rail = np.stack([across, y + rise, 0.65 * z + lean * rise], axis=1)
        feet = rail * (0.6, 0, 0) + (0, y, 0.78 * z)
    else:
        around = (angles - np.pi / 2) * draw(0.9, 1.4)
        outline = np.stack([x * np.sin(around), 0 * around, z * np.cos(around)], axis=1)
        rise = draw(0.2, 0.28) + draw(0, 0.1) * np.cos(around / 2) ** 4
        rail = outline * draw(1.1, 1.25) + np.outer(y + rise, (0, 1, 0))
        feet = 0.9 * outline + (0, y, 0)
        solids.append(mirrored(sweep([feet[0], rail[0]], section)))
        section = section * (1, draw.log(1, 3.5))
    solids.append(sweep(rail, section, across=(0, 0, 1)))
    for at in range(3, 10, int(draw.pick(**{"1": 2, "2": 2, "3": 1, "6": 2}))):
        solids.append(sweep([feet[at], rail[at]], 0.007 * ROUND))
    profile = [(y, 0.97), (y + 0.01, 1), (y + draw.log(0.02, 0.06), 0.97)]
    seat = turned(superellipse(draw.log(2, 4)) * (x, z), profile)
    return [*painted(solids, frame), (seat, frame if draw.chance(0.6) else draw.soft_color())]


def _office_chair(draw: Draw) -> Parts:
    x, y, z = draw(0.2, 0.27), draw(0.39, 0.53), draw(0.19, 0.26)
    thickness, section = draw.log(0.025, 0.12), member(draw, 0.01, 0.022)
    top = Underside(0.9 * x, y, 0.9 * z, section)
    solids = _base(draw, top, 0.2, 0, swivel=8, pedestal=1, sled=1.5)
    gap, height = draw.maybe(0.5, 0.06, 0.2), draw.log(0.35, 0.8)
    surface = back_surface(draw, x * draw(0.8, 1), y + gap, height - gap / 2, z, draw(0.03, 0.28))
    soft = [_seat(draw, x, y, z, thickness), shell(surface, draw.log(0.02, 0.1))]
    middle = surface(np.array(0.0), np.array(0.45))
    spine = [(0, y - 0.01, 0), (0, y - 0.01, middle[2] + 0.02), middle + np.r_[0, 0, 0.02]]
    solids.append(sweep(bent(spine, 0.08), SQUARE * (draw(0.02, 0.045), 0.012)))
    if height > 0.55 and draw.chance(0.2):
        head = surface(np.array(0.0), np.array(1.0)) + np.r_[0, 0.11, -0.02]
        soft.append(cushion(head, (draw(0.22, 0.34), 0.14, 0.06), 0.03))
        solids.append(sweep([middle, head], SQUARE * (0.025, 0.012)))
    out, rest = x + 0.035, y + draw(0.22, 0.3)
    match draw.pick(none=3, post=3, loop=2, joined=3):
        case "post":
            post = sweep(bent([(0, y, 0.02), (out, y, 0.02), (out, rest, 0.02)], 0.06), section)
            pad = cushion((out, rest, 0), (draw(0.05, 0.09), 0.03, draw(0.2, 0.3)), 0.012)
            solids += [mirrored(post), mirrored(pad)]
        case "loop":
            loop = [(x - 0.03, y, -0.08), (out, rest, -0.17), (out, rest, 0.17), (x - 0.03, y, 0.1)]
            solids.append(mirrored(sweep(bent(loop, draw(0.03, 0.12)), section * (1.5, 0.8))))
        case "joined":
            solids += _arms(draw, top._replace(x=x), surface, max(0.26 - gap, 0.03) / height)
    return painted(solids, draw.hard_color()) + painted(soft, draw.soft_color())


def _moulded_chair(draw: Draw) -> Parts:
    cup = draw.maybe(0.45, 0.06, 0.24)
    x, z = draw(0.19, 0.245) + 0.35 * cup, draw(0.18, 0.235)
    y = draw(0.62, 0.76) if draw.chance(0.1) else draw(0.38, 0.48)
    surface = sitting_surface(draw, x, y, z, draw.log(0.28, 0.55), draw(0.08, 0.32), cup)
    section, size = member(draw, 0.007, 0.018), draw(0.55, 0.85)
    top = Underside(size * x, y - 0.02, size * z, section)
    solids = _base(draw, top, 1, 0, legs=6, sled=2, swivel=2, pedestal=1, crossed=0.4)
    solids.append(block((0, y - 0.015, 0), (2 * top.x, 0.03, 2 * top.z)))
    if not cup and draw.chance(0.2):
        solids += _arms(draw, top._replace(y=y - 0.02), surface, 0.75)
    sheet = folded_sheet(surface, draw.log(0.008, 0.05))
    return painted(solids, draw.hard_color()) + painted(sheet, draw.soft_color())


def _stool(draw: Draw) -> Parts:
    x, y, thickness = draw(0.14, 0.21), draw.log(0.28, 0.78), draw.log(0.018, 0.09)
    if is_round := draw.chance(0.5):
        z, seat = (
            x,
            turned(x * superellipse(2), [(y, 0.96), (y + thickness / 2, 1), (y + thickness, 0.95)]),
        )
    else:
        x, z = x * (draw(1.2, 3.2) if y < 0.5 and draw.chance(0.35) else 1), x * draw(0.7, 1)
        seat = _seat(draw, x, y, z, thickness)
    size, single = 0.62 if is_round else draw(0.78, 0.9), float(x < 0.22)
    top = Underside(size * x, y + 0.005, size * z, member(draw, 0.009, 0.024))
    weights = {"legs": 8, "sled": 1, "crossed": 0.6, "panels": 0.8}
    solids = _base(draw, top, 0.75, 0.4, **weights, swivel=0.6 * single, pedestal=single)
    frame = draw.hard_color()
    return [*painted(solids, frame), (seat, frame if draw.chance(0.5) else draw.soft_color())]
