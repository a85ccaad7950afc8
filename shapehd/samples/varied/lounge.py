"""Seats that are one bent sheet: lounge chairs, chaises, deck chairs, bowls and ribbons."""

import numpy as np

from shapehd.samples.parts import Parts, Solid, mirrored
from shapehd.samples.varied import bases
from shapehd.samples.varied.bases import Underside, member
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import SQUARE, Curve, Surface, bent, block, painted, shell, sweep


def sitting_surface(
    draw: Draw, x: float, y: float, z: float, height: float, lean: float, cup: float
) -> Surface:
    """Draw one sheet that is both seat and back. Its sides rise by `cup` where the two meet."""
    dip = draw(0, 0.04) + 0.2 * max(lean - 0.25, 0)
    corners = [(0, y - draw(0, 0.04), -z - 0.02), (0, y + 0.01, 0.05 - z), (0, y - dip, z)]
    corners.append((0, y + height / 2, z + lean * height / 2 - draw.maybe(0.5, 0, 0.03)))
    profile = bent([*corners, (0, y + height, z + lean * height)], draw.log(0.05, 0.2))
    lengths = np.r_[0, np.linalg.norm(np.diff(profile, axis=0), axis=1).cumsum()]
    knee = 2 * z / (2 * z + height)
    waist, taper = draw.maybe(0.3 * (cup < 0.04), 0.1, 0.4), draw.maybe(0.6, 0.05, 0.3)
    rounding, dish = draw.maybe(0.7, 0.02, 0.12), draw(0, 0.04)

    def surface(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        v = 0.5 + (v - 0.5) * (1 - 2 * rounding * np.abs(u) ** 3)
        point = [np.interp(v * lengths[-1], lengths, axis) for axis in profile.T]
        bump, upright = np.exp(-(((v - knee) / 0.28) ** 2)), np.clip((v - knee) * 4 + 0.5, 0, 1)
        width = x * (1 - waist * bump**3 - taper * np.maximum(v - knee, 0) / (1 - knee))
        lift = (dish + cup * bump) * np.abs(u) ** 3
        across = width * np.sin(u * 1.2) / np.sin(1.2)
        return np.stack(
            [across, point[1] + lift * (1 - 0.6 * upright), point[2] - lift * upright], -1
        )

    return surface


def folded_sheet(surface: Surface, thickness: float) -> list[Solid]:
    """A sheet is made in two halves, to follow its bend closely."""
    halves: list[Surface] = [
        lambda u, v: surface(u, 0.52 * v),
        lambda u, v: surface(u, 0.48 + 0.52 * v),
    ]
    return [shell(half, thickness) for half in halves]


def lounge_chair(draw: Draw) -> Parts:
    """Return a padded sheet, slung between two side frames."""
    x, y, z = draw(0.25, 0.34), draw(0.28, 0.42), draw(0.23, 0.33)
    lean, thickness = draw(0.2, 0.65), draw.log(0.025, 0.14)
    surface = sitting_surface(draw, x, y, z, draw(0.35, 0.72), lean, 0)
    section = member(draw, 0.01, 0.028) if draw.chance(0.6) else SQUARE * (draw(0.02, 0.033), 0.011)
    out, low, rest = x + section[:, 0].max(), section[:, 1].max(), y + draw.maybe(0.8, 0.13, 0.24)
    front, back = -z + draw(-0.04, 0.08), z + lean * (rest - y)
    arm = [
        (out, rest - draw(0, 0.06), back),
        (out, rest, front),
        (out, low, front - draw(-0.04, 0.08)),
    ]
    heel = (out, low, back + draw(0, 0.15))
    paths = {"open": [*arm, heel], "closed": [heel, *arm, heel], "legs": [heel, *arm]}
    solids = [
        sweep(bent(paths[draw.pick(open=1, closed=1, legs=2)], draw.log(0.005, 0.14)), section)
    ]
    bars = [(y - 0.03, front), (y - 0.06, z), (arm[0][1], back + 0.02)]
    solids += [sweep([(0, *at), (out, *at)], SQUARE * 0.014, across=(0, 1, 0)) for at in bars]
    frame = painted(map(mirrored, solids), draw.hard_color())
    return frame + painted(folded_sheet(surface, thickness), draw.soft_color())


def _band(profile: Curve, half_width: float, thickness: float) -> Solid:
    """Return a strip of constant width, along a profile in the plane x = 0."""
    return sweep(profile, SQUARE * (half_width, thickness / 2))


def chaise(draw: Draw) -> Parts:
    """Return a reclining seat, which may reach under the legs, on runners or on legs."""
    x, y, reach = draw(0.25, 0.36), draw(0.22, 0.38), draw(0.5, 1.15)
    height, lean, knee = draw(0.42, 0.75), draw(0.4, 1), draw(0, 0.14)
    corners = [(0, y - draw(0, 0.08), -reach), (0, y + knee, -0.45), (0, y - 0.03, 0)]
    profile = bent([*corners, (0, y + height, lean * height)], draw(0.08, 0.3))
    middle, depth = (0.15 - 0.8 * reach) / 2, (0.8 * reach + 0.15) / 2
    top = Underside(0.95 * x, y - 0.02, depth, member(draw, 0.011, 0.025))
    frame = bases.sled(draw, top) if draw.chance(0.5) else bases.legs(draw, top, splay=0.7)
    frame.append(mirrored(sweep([(top.x, top.y, -depth), (top.x, top.y, depth)], top.section)))
    band = _band(profile, x, draw.log(0.02, 0.12))
    hard = [solid + np.r_[0, 0, middle] for solid in frame]
    return [*painted(hard, draw.hard_color()), (band, draw.soft_color())]


def deck_chair(draw: Draw) -> Parts:
    """Return a cloth that sags between the ends of two crossed frames."""
    x, section = draw(0.25, 0.32), SQUARE * (0.012, draw(0.012, 0.022))
    front, top = np.r_[0, draw(0.28, 0.45), -0.4], np.r_[0, draw(0.75, 1), draw(0.3, 0.55)]
    toe, heel = np.r_[0, 0.02, draw(-0.45, -0.3)], np.r_[0, 0.02, draw(0.35, 0.6)]
    side, prop = np.r_[x, 0, 0], (0.35 * toe + 0.65 * top, 0.1 * front + 0.9 * heel)
    frame = [sweep([a + side, b + side], section) for a, b in ((toe, top), (front, heel), prop)]
    frame += [sweep([at, at + side], section, across=(0, 1, 0)) for at in (toe, heel, front, top)]
    cloth = _band(bent([front, (0, front[1] - draw(0.08, 0.22), 0.1), top], 1), x - 0.02, 0.008)
    return [*painted(map(mirrored, frame), draw.hard_color()), (cloth, draw.soft_color())]


def bowl_chair(draw: Draw) -> Parts:
    """Return a part of a tilted ellipsoid, from a shallow dish to an egg, on any base."""
    size = draw(0.3, 0.5) * np.r_[1, draw(0.8, 1.4), draw(0.8, 1)]
    opening, tilt, y = draw(1.1, 1.85), draw(0.45, 1.05), draw(0.15, 0.4)
    tilt, thickness = min(tilt, opening - 0.45), draw.log(0.015, 0.1)

    def quarter(number: int) -> Surface:
        def surface(u: np.ndarray, v: np.ndarray) -> np.ndarray:
            around, polar = (number + u / 2) * np.pi / 2, 0.01 + v * opening
            x, z, up = (
                np.sin(polar) * np.sin(around),
                np.sin(polar) * np.cos(around),
                -np.cos(polar),
            )
            up, z = up * np.cos(tilt) + z * np.sin(tilt), z * np.cos(tilt) - up * np.sin(tilt)
            return np.stack([x, up + 1, z], axis=-1) * size + (0, y, 0)

        return surface

    top = Underside(0.5 * size[0], y + 0.02, 0.5 * size[2], member(draw, 0.009, 0.02))
    kind = draw.pick(pedestal=2, swivel=1, legs=2, crossed=1)
    base = bases.legs(draw, top, splay=1) if kind == "legs" else getattr(bases, kind)(draw, top)
    base.append(block((0, y + 0.01, 0), (2 * top.x, 0.03, 2 * top.z)))
    bowl = [shell(quarter(number), thickness) for number in range(4)]
    return painted(base, draw.hard_color()) + painted(bowl, draw.soft_color())


def ribbon_chair(draw: Draw) -> Parts:
    """Return a cantilever whose base, seat and back are one strip, in an S or a Z."""
    x, y, z, height = draw(0.19, 0.26), draw(0.4, 0.46), draw(0.19, 0.25), draw(0.3, 0.5)
    thickness, reach = draw.log(0.012, 0.05), z * draw(1, 1.35)
    floor = [(0, thickness / 2, reach), (0, thickness / 2, -z * draw(0.3, 1))]
    corners = [*floor[:: 1 if draw.chance(0.7) else -1], (0, y, -z), (0, y - 0.02, z)]
    profile = bent([*corners, (0, y + height, z + draw(0.1, 0.3) * height)], draw.log(0.04, 0.16))
    return [(_band(profile, x, thickness), draw.soft_color())]
