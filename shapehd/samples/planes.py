"""Procedural planes of length 1: airliners, deltas, gliders, light planes, biplanes, transports."""

import numpy as np

from shapehd.samples.parts import DARK, GLASS, Parts, Solid, loft, mirrored, random_color, tube

# The body's radius; the wing's length, root chord, tip chord and sweep; where along the body it
# starts; its height in radii; and the engines under it.
SIZES = {
    "airliner": (0.06, 0.48, 0.25, 0.07, 0.28, 0.33, -0.5, 2),
    "delta": (0.05, 0.32, 0.65, 0.05, 0.58, 0.32, 0.0, 0),
    "glider": (0.045, 1.0, 0.17, 0.09, 0.02, 0.25, 0.6, 0),
    "light": (0.085, 0.65, 0.22, 0.18, 0.0, 0.2, 1.0, 0),
    "biplane": (0.08, 0.55, 0.22, 0.22, 0.0, 0.15, -0.9, 0),
    "transport": (0.11, 0.55, 0.24, 0.12, 0.1, 0.32, 0.8, 2),
}


def plane(random: np.random.Generator) -> Parts:
    kind = random.choice(list(SIZES))
    sizes = np.array(SIZES[kind][:6]) * random.uniform(0.86, 1.14, 6)
    radius, span, root, tip, sweep, start = sizes
    level, engines = SIZES[kind][6] * radius, SIZES[kind][7]
    hull, trim = random_color(random), random_color(random)

    stations = [(0, 0.15), (0.05, 0.65), (0.16, 1), (0.6 if engines else 0.42, 1), (1, 0.35)]
    body = tube([(0, 0, z) for z, _ in stations], [radius * share for _, share in stations], 16)
    canopy = tube([(0, 0.6 * radius, z) for z in (0.07, 0.15, 0.28)], radius * np.r_[0.2, 0.6, 0.3])
    rise = random.uniform(0, 0.08)
    right = wing((0, level, start), (span, level + rise * span, start + sweep), root, tip)
    fin = random.uniform(0.15, 0.24)
    parts: Parts = [(body, hull), (canopy, GLASS), (mirrored(right), trim)]
    parts.append((wing((0, 0, 0.76), (0, fin, 0.9), 0.23, 0.1), trim))
    if kind != "delta":
        height = fin if kind in ("glider", "transport") else 0
        tail = wing((0, height, 0.85), (random.uniform(0.16, 0.24), height, 0.92), 0.15, 0.08)
        parts.append((mirrored(tail), trim))
    for share in (0.35, 0.62)[: random.integers(1, engines + 1) if engines else 0]:
        x, y, z = share * span, level + rise * share * span - 0.035, start + sweep * share
        parts.append((mirrored(tube([(x, y, z - 0.06), (x, y, z + 0.09)], [0.035, 0.026])), DARK))
    if kind == "biplane":
        gap = random.uniform(0.22, 0.28)
        x, y, z = 0.7 * span, level + 0.7 * rise * span, start + root / 2
        strut = tube([(x, y, z), (x, y + gap, z)], 0.012)
        parts += [(mirrored(right + np.r_[0, gap, 0]), trim), (mirrored(strut), DARK)]
    if kind in ("light", "biplane"):
        hub = (0.13, -radius - 0.08, 0.22)
        parts += [
            (mirrored(tube([(0, 0, 0.22), hub], 0.012)), hull),
            (mirrored(tube([hub, (0.16, *hub[1:])], 0.04)), DARK),
            (tube([(0, -0.14, 0.01), (0, 0, 0.01), (0, 0.14, 0.01)], [0.016, 0.01, 0.016]), DARK),
        ]
    return parts


def wing(
    root: tuple[float, float, float],
    tip: tuple[float, float, float],
    root_chord: float,
    tip_chord: float,
    thickness: float = 1,
) -> Solid:
    """Return an aerofoil between two points of its leading edge. It is upright if x is constant."""
    thick = thickness * np.array([1, 0, 0] if root[0] == tip[0] else [0, 1, 0])
    section = [(0, 0), (0.2, 1), (0.6, 0.8), (1, 0), (0.6, -0.8), (0.2, -1)]
    return loft(
        [
            [np.add(edge, (0, 0, along * chord)) + up * half * thick for along, up in section]
            for edge, chord, half in ((root, root_chord, 0.022), (tip, tip_chord, 0.012))
        ]
    )
