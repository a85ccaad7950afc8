"""Cars with rounded bodies, and planes with thin wings."""

import numpy as np

from shapehd.samples.cars import SIZES as CAR_SIZES
from shapehd.samples.parts import DARK, GLASS, Parts, Solid, loft, mirrored, tube
from shapehd.samples.planes import SIZES as PLANE_SIZES
from shapehd.samples.planes import wing
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import block, painted, superellipse


def _hull(stations: np.ndarray, exponent: float, tumblehome: float = 0) -> Solid:
    """Loft a body through stations of (z, half the width, bottom, top). It narrows upward."""
    across, up = superellipse(exponent, 16).T
    across = across * (1 - tumblehome * (up + 1) / 2)
    return loft(
        [
            np.stack([half * across, low + (high - low) * (up + 1) / 2, np.full_like(up, z)], 1)
            for z, half, low, high in stations
        ]
    )


def car(draw: Draw) -> Parts:
    weights = {"saloon": 5, "sports": 2, "city": 2, "off-road": 1, "pick-up": 1, "van": 1.5}
    kind = draw.pick(**weights, bus=0.4, hatchback=4)
    sizes = (4.1, 1.75, 0.31, 0.2, 0.92, 1.5, 0.22, 0.4, 0.82, 0.97)
    sizes = CAR_SIZES.get(kind, sizes)
    length, width, wheel, floor = (size * draw(0.85, 1.15) for size in sizes[:4])
    tall, side, paint = draw(0.88, 1.2), width / 2, draw.soft_color()
    waist, roof = tall * sizes[4], tall * sizes[5] * draw(0.96, 1.04)
    screen, first, last, window = np.array(sizes[6:]) * length
    exponent, corner, nose = draw.log(3.5, 14), draw(0.65, 0.95), draw(0.55, 0.9)
    boot = floor + 0.25 if kind == "pick-up" and draw.chance(0.5) else waist
    body = [
        (0, corner * side, floor + 0.08, floor + (waist - floor) * nose * 0.85),
        (0.5 * screen, 0.98 * side, floor, floor + (waist - floor) * (nose + 1) / 2),
        (screen, side, floor, waist),
        (window, side, floor, waist),
        ((2 * window + length) / 3, side, floor, boot),
        (length, (corner + 1) / 2 * side, floor + 0.1, boot - draw(0, 0.1)),
    ]
    heights = [(screen, waist + 0.01), (first, roof - 0.04), ((first + last) / 2, roof)]
    heights += [(last, roof - 0.04), (window, waist + 0.01)]
    cabin, narrowing = (
        np.array([(z, 0.96 * side, waist - 0.1, y) for z, y in heights]),
        draw(0.05, 0.25),
    )
    lid = cabin[1:4] * (1, 1 - 0.85 * narrowing, 0, 1) + (0, 0, roof - 0.13, 0.015)
    parts = painted([_hull(np.array(body), exponent), _hull(lid, exponent)], paint)
    parts.append(
        (_hull(cabin, exponent, narrowing), GLASS if kind != "van" or draw.chance(0.5) else paint)
    )
    for z in (first, (first + last) / 2, last):
        pillar = [(0.93 * side, waist - 0.05, z), (0.94 * side * (1 - narrowing), roof - 0.1, z)]
        parts.append((mirrored(tube(pillar, 0.05, 4)), paint))
    for z in (length * draw(0.15, 0.22), length * draw(0.76, 0.84)):
        rim = side + draw(-0.02, 0.04)
        parts.append(
            (mirrored(tube([(rim - 0.8 * wheel, wheel, z), (rim, wheel, z)], wheel, 16)), DARK)
        )
        hub = tube([(rim - 0.05, wheel, z), (rim + 0.01, wheel, z)], 0.6 * wheel)
        parts.append((mirrored(hub), (0.7, 0.7, 0.7)))
    if draw.chance(0.5):
        mirror = block((side + 0.04, waist + 0.04, (screen + first) / 2), (0.24, 0.12, 0.08))
        parts.append((mirrored(mirror), paint))
    return parts


def plane(draw: Draw) -> Parts:
    """Return a plane of length 1."""
    kind = draw.pick(airliner=5, delta=2, glider=0.7, light=4, biplane=1, transport=1.5, fighter=2)
    sizes = PLANE_SIZES.get(kind, (0.05, 0.33, 0.36, 0.08, 0.24, 0.42, 0.0, 0))
    radius, span, root, tip, sweep, start = (size * draw(0.75, 1.15) for size in sizes[:6])
    level = radius * (draw(-0.8, 1) if kind == "light" else sizes[6])
    paint, thin, rise = draw.soft_color(), draw(0.3, 0.8), draw(0, 0.1)
    trim, slim = paint if draw.chance(0.6) else draw.soft_color(), draw(0.7, 1)
    shoulder, tail = 0.65 if sizes[7] else draw(0.35, 0.55), draw(0.15, 0.7 if sweep > 0.2 else 0.3)
    shares = [(0, 0.1), (0.03, 0.5), (0.09, 0.85), (0.2, 1), (shoulder, 1), (1, tail)]
    lift = draw(0, 0.7) * radius
    body = [
        (z, slim * radius * s, (z == 1) * lift - radius * s, (z == 1) * lift + radius * s)
        for z, s in shares
    ]
    fin, fin_sweep = draw(0.12, 0.22), draw(0.03, 0.16)
    wings = [
        mirrored(
            wing((0, level, start), (span, level + rise * span, start + sweep), root, tip, thin)
        )
    ]
    wings.append(
        wing((0, lift / 2, 0.8), (0, fin + lift, 0.8 + fin_sweep), 0.18, draw(0.05, 0.1), thin)
    )
    if kind != "delta":
        y, z = (fin + lift, 0.8 + fin_sweep) if draw.chance(0.2) else (lift, 0.86)
        wings.append(
            mirrored(wing((0, y, z), (draw(0.14, 0.24), y, z + 0.3 * sweep), 0.12, 0.06, thin))
        )
    fittings, engines = [], sizes[7] or (kind == "light" and draw.chance(0.3))
    for share in (0.33, 0.6)[: draw.count(1, engines) if engines else 0]:
        x, y, z = share * span, level + rise * share * span - draw(0, 0.035), start + sweep * share
        fittings.append(
            tube([(x, y, z - 0.07), (x, y, z + 0.08)], [size := draw(0.018, 0.032), 0.7 * size])
        )
    if kind == "biplane":
        wings.append(wings[0] + np.r_[0, gap := draw(0.18, 0.26), 0])
        x, y, z = 0.7 * span, level + 0.7 * rise * span, start + root / 2
        fittings.append(tube([(x, y, z), (x, y + gap, z)], 0.006, 4))
    if draw.chance(0.6):
        drop = -radius - draw(0.5, 1) * radius
        for x, z in ((draw(0.06, 0.15), start + 0.5 * root), (0.001, 0.1)):
            fittings.append(tube([(0.3 * x, 0, z), (x, drop, z)], 0.005, 4))
            fittings.append(tube([(x - 0.008, drop, z), (x + 0.008, drop, z)], 0.3 * radius, 8))
    if kind in ("light", "biplane") and not engines:
        fittings.append(tube([(0, 0, 0.01), (0.08, 0.08, 0.01)], 0.007, 4))
    parts = [(_hull(np.array(body), draw.log(2, 3.5)), paint), *painted(wings, trim)]
    if not sizes[7]:
        canopy = [(0, 0.7 * radius, z) for z in start * np.r_[0.45, 0.8, 1.3] + 0.03]
        parts.append((tube(canopy, radius * np.r_[0.2, 0.65, 0.3]), GLASS))
    return parts + painted(map(mirrored, fittings), DARK)
