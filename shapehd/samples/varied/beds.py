"""Beds and bunk beds."""

import numpy as np

from shapehd.samples.parts import Parts, Solid, mirrored
from shapehd.samples.varied import bases
from shapehd.samples.varied.backs import framed
from shapehd.samples.varied.bases import member
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import cushion, leaned, painted, sweep


def bed(draw: Draw) -> Parts:
    """Return a bed whose head is at +Z."""
    return _bunk_bed(draw) if draw.chance(0.1) else _low_bed(draw)


def _bunk_bed(draw: Draw) -> Parts:
    """Return a raised bed with guard rails and a ladder, over another bed or over nothing."""
    x, z, deck = draw(0.47, 0.75), draw(0.98, 1.06), draw(1.05, 1.75)
    top, section = deck + draw(0.3, 0.45), member(draw, 0.018, 0.036)
    decks, bar = [deck, *[draw(0.2, 0.35)] * draw.chance(0.55)], section * (0.7, draw(0.7, 1.5))
    hard = [sweep([(x, 0, end), (x, top, end)], section) for end in (-z, z)]
    for y in [*decks[1:], *np.linspace(deck, top - 0.03, draw.count(2, 4))]:
        hard.append(sweep([(x, y, -z), (x, y, z)], bar))
        hard += [sweep([(0, y, end), (x, y, end)], bar, across=(0, 0, 1)) for end in (-z, z)]
    at, out = draw(-0.8, 0.8) * z, x + draw.maybe(0.5, 0.15, 0.45)
    ladder = [
        sweep([(out, 0, at + end), (x, deck, at + end)], 0.7 * section) for end in (-0.2, 0.2)
    ]
    for y in np.arange(0.25, deck, 0.27):
        place = out + (x - out) * y / deck
        ladder.append(sweep([(place, y, at - 0.2), (place, y, at + 0.2)], 0.6 * section))
    thickness = draw(0.04, 0.18)
    soft = [cushion((0, y + thickness / 2, 0), (2 * x, thickness, 2 * z), 0.02) for y in decks]
    frame = painted([*map(mirrored, hard), *ladder], draw.hard_color())
    return frame + painted(soft, draw.soft_color())


def _low_bed(draw: Draw) -> Parts:
    x, z = draw(0.45, 0.55) if draw.chance(0.3) else draw(0.68, 0.98), draw(0.96, 1.08)
    floor, rail = draw.maybe(0.75, 0.05, 0.26), draw(0.08, 0.22)
    deck = max(floor + rail, draw(0.22, 0.38))
    ledge, thickness = draw.log(0.015, 0.09), draw(0.08, 0.3)
    size = 2 * (x + ledge), deck - floor, 2 * (z + ledge)
    hard = [cushion((0, (floor + deck) / 2, 0), size, draw.maybe(0.3, 0.01, 0.04))]
    hard += bases.feet(draw, x + ledge, floor, z + ledge)
    top, cover = deck + thickness - 0.05, draw.soft_color()
    soft = painted([cushion((0, top - thickness / 2, 0), (2 * x, thickness, 2 * z), 0.05)], cover)
    if draw.chance(0.35):
        drop, length = draw(0.12, 0.35), 2 * z * draw(0.55, 0.85)
        centre = 0, top + 0.04 - drop / 2, length / 2 - z - 0.02
        soft.append((cushion(centre, (2 * x + 0.08, drop, length), 0.07), draw.soft_color()))
    if draw.chance(0.55):
        places, slope = [0] if x < 0.6 else [-x / 2, x / 2], draw(0, 0.7)
        for at in places:
            pillow = cushion(
                (at, top + 0.05, z - 0.25), (min(0.9 * x + 0.1 * (x < 0.6), 0.7), 0.13, 0.42), 0.06
            )
            soft.append((pillow + slope * (pillow[..., 2:] - z + 0.4) * (0, 1, 0), cover))
    if draw.chance(0.92):
        head = top + draw.log(0.18, 0.8)
        style = draw.pick(board=5, padded=2, framed=4)
        hard += _bed_end(draw, style, x + ledge, floor, head, z + ledge)
        if style != "padded" and draw.chance(0.45):
            hard += _bed_end(
                draw, style, x + ledge, floor, draw(deck + 0.05, 0.8 * head + 0.1), -z - ledge
            )
    return painted(hard, draw.hard_color()) + soft


def _bed_end(draw: Draw, style: str, x: float, floor: float, top: float, z: float) -> list[Solid]:
    if style != "framed":
        thickness = draw(0.08, 0.16) if style == "padded" else draw(0.025, 0.07)
        bottom = floor * draw.count(0, 1)
        board = cushion(
            (0, (bottom + top) / 2, z),
            (2 * x, top - bottom, thickness),
            thickness / 2 * (style == "padded"),
        )
        return [leaned(board, draw.maybe(0.2 * (z > 0), 0.05, 0.2), 0.3)]
    arch = draw.maybe(0.35, 0.04, 0.18)

    def surface(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.stack([u * x, v * top * (1 - arch * u**2), np.full_like(u, z)], axis=-1)

    frame, pad = framed(draw, surface, member(draw, 0.014, 0.038), most_bars=14)
    return frame + pad
