"""Upholstered seats: sofas, armchairs, tub chairs and footstools."""

import numpy as np

from shapehd.samples.parts import Parts, Solid, mirrored, tube
from shapehd.samples.varied import bases
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import (
    bent,
    cushion,
    leaned,
    painted,
    shell,
    superellipse,
    sweep,
    turned,
)


def sofa(draw: Draw) -> Parts:
    seats = int(draw.pick(**{"2": 5, "3": 5, "4": 0.6}))
    return _upholstered(draw, seats, draw(0.5, 0.85 if seats == 2 else 0.7), draw(0.74, 1.0))


def armchair(draw: Draw) -> Parts:
    return _upholstered(draw, 1, draw(0.45, 0.68), draw(0.55, 0.95))


def _upholstered(draw: Draw, seats: int, seat_width: float, depth: float) -> Parts:
    x, z, soft = seats * seat_width / 2, depth / 2, draw.log(0.008, 0.07)
    seat, lean = draw(0.37, 0.48), draw.maybe(0.75, 0.04, 0.28)
    floor = draw.maybe(0.85, 0.02, 0.2 if depth > 0.74 else 0.33)
    pad = min(draw.maybe(0.75, 0.09, 0.18), seat - floor - 0.05)
    top = draw.log(0.62, 0.92 if seats > 1 else 1.12)
    back = draw.log(0.08, 0.26) * depth / 0.85
    arms = draw.pick(block=10, rolled=3, sloped=2, frame=1.5, none=2)
    arm = 0 if arms in ("frame", "none") else draw.log(0.06, 0.28 if seats > 1 else 0.2)
    deck = seat - pad
    solids = [cushion((0, (floor + deck) / 2, 0), (2 * x + arm, deck - floor, depth), soft / 2)]
    width = 2 * (x + arm * draw.count(0, 1)) + 0.01
    rear = cushion((0, (floor + top) / 2, z - back / 2), (width, top - floor, back), soft)
    solids.append(leaned(rear, lean, seat))
    loose, places = draw.maybe(0.6, 0.1, 0.2), np.linspace(-x, x, 2 * seats + 1)[1::2]
    above, chaise = draw(-0.04, 0.16), seats > 2 and draw.chance(0.22)
    for at in places:
        if pad:
            size = seat_width, pad + 0.01, depth - back + 0.02
            solids.append(cushion((at, seat - pad / 2, -back / 2 - 0.01), size, 1.3 * soft))
        if loose:
            size = seat_width, top + above - seat, loose
            centre = at, (seat + top + above) / 2, z - back - 0.4 * loose
            solids.append(leaned(cushion(centre, size, 1.5 * soft), lean + 0.12, seat + 0.15))
    if chaise:
        at, reach = places[-draw.count(0, 1)], draw(0.5, 0.75)
        size = seat_width, seat - floor, reach + 0.1
        solids.append(cushion((at, (seat + floor) / 2, -z - reach / 2 + 0.05), size, soft))
    rest = top if top < 0.78 and draw.chance(0.35) else min(seat + draw(0.1, 0.26), top)
    hard = bases.feet(draw, x + arm, floor, z)
    if chaise:
        hard += [
            foot + np.r_[at, 0, -z - reach / 2] for foot in bases.feet(draw, 0.25, floor, reach / 2)
        ]
    if arms == "frame":
        section, out = bases.member(draw, 0.012, 0.03), x + 0.015
        path = [(out, 0, 0.04 - z), (out, rest, 0.04 - z), (out, rest, z - 0.03), (out, 0, z)]
        hard.append(mirrored(sweep(bent(path, draw.log(0.005, 0.12)), section)))
    elif arm:
        solids += map(mirrored, _arm(draw, arms, (x + arm / 2, floor, z), arm, rest, soft))
    if seats == 1 and arm and top > 0.92 and draw.chance(0.5):
        wing = cushion(
            (x + arm / 3, (rest + top) / 2, z - 0.17), (0.08, top - rest + 0.04, 0.3), 0.04
        )
        solids.append(mirrored(leaned(wing, lean, seat)))
    return painted(solids, draw.soft_color()) + painted(hard, draw.hard_color())


def _arm(
    draw: Draw,
    style: str,
    corner: tuple[float, float, float],
    width: float,
    top: float,
    soft: float,
) -> list[Solid]:
    x, floor, z = corner
    solid = cushion((x, (floor + top) / 2, 0), (width, top - floor, 2 * z), soft)
    if style == "rolled":
        radius = min(0.7 * width, 0.12)
        centre = x + radius - width / 2, top - 0.6 * radius
        return [solid, tube([(*centre, -z), (*centre, z)], radius)]
    share = (solid[..., 1] - floor) / (top - floor)
    solid[..., 0] += draw.maybe(0.25, 0.02, 0.08) * share
    if style == "sloped":
        solid[..., 1] += draw(0.03, 0.12) * share * solid[..., 2] / z
    return [solid]


def tub_chair(draw: Draw) -> Parts:
    """Return a chair whose back wraps around into its arms."""
    x, z, seat = draw(0.25, 0.36), draw(0.25, 0.35), draw(0.38, 0.47)
    floor, top = draw.maybe(0.85, 0.03, 0.36), draw.log(0.66, 0.95)
    rest, flare, exponent = min(draw(0.52, 0.72), top), draw(0, 0.25), draw.log(2, 4)

    def wall(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        angle, ahead = np.clip(u * 1.5, -1, 1) * np.pi / 2, np.maximum(np.abs(u) * 3 - 2, 0)
        radius = (np.abs(np.sin(angle)) ** exponent + np.abs(np.cos(angle)) ** exponent) ** (
            -1 / exponent
        )
        radius = radius * (1 + flare * (v - 0.4))
        y = floor + v * (rest + (top - rest) * np.cos(u * np.pi / 2) ** 2 - floor)
        return np.stack(
            [x * radius * np.sin(angle), y, z * (radius * np.cos(angle) - 0.85 * ahead)], -1
        )

    thickness = draw.log(0.03, 0.12)
    solids = [mirrored(shell(lambda u, v: wall((u + 1) / 2, v), thickness))]
    profile = [(floor, 1 - 0.4 * flare), (seat - 0.03, 1), (seat, 0.93)]
    solids.append(turned(superellipse(exponent + 0.7) * (x, z), profile))
    underside = bases.Underside(0.7 * x, floor + 0.01, 0.7 * z, bases.member(draw, 0.009, 0.025))
    if floor > 0.2 and draw.chance(0.35):
        hard = (bases.swivel if draw.chance(0.5) else bases.pedestal)(
            draw, underside._replace(x=x, z=z)
        )
    else:
        hard = bases.legs(draw, underside, splay=0.6) if floor else []
    return painted(solids, draw.soft_color()) + painted(hard, draw.hard_color())


def footstool(draw: Draw) -> Parts:
    x, top = draw(0.2, 0.45), draw(0.3, 0.47)
    z, floor = x * draw(0.6, 1), draw.maybe(0.8, 0.1, 0.8) * top
    solid = cushion((0, (floor + top) / 2, 0), (2 * x, top - floor, 2 * z), draw.log(0.01, 0.1))
    return [(solid, draw.soft_color()), *painted(bases.feet(draw, x, floor, z), draw.hard_color())]
