"""Procedural cars: saloons, sports cars, hatchbacks, off-roaders, pick-ups, vans and buses."""

import numpy as np

from shapehd.samples.parts import DARK, GLASS, Parts, box, extrude, mirrored, random_color, tube

# Length, width, wheel radius, clearance, waist and roof heights in metres; then, as fractions of
# the length, where the windscreen starts and ends and where the rear window starts and ends.
SIZES = {
    "saloon": (4.7, 1.8, 0.33, 0.22, 0.9, 1.45, 0.27, 0.42, 0.68, 0.82),
    "sports": (4.5, 2.0, 0.33, 0.12, 0.68, 1.05, 0.33, 0.48, 0.62, 0.88),
    "city": (2.8, 1.6, 0.3, 0.2, 0.95, 1.6, 0.15, 0.38, 0.9, 0.99),
    "off-road": (3.9, 1.8, 0.55, 0.65, 1.4, 2.1, 0.3, 0.37, 0.96, 0.99),
    "pick-up": (5.3, 1.9, 0.45, 0.45, 1.15, 1.9, 0.22, 0.32, 0.53, 0.55),
    "van": (5.0, 2.0, 0.36, 0.28, 1.25, 2.5, 0.1, 0.24, 0.98, 0.99),
    "bus": (11.0, 2.5, 0.5, 0.35, 1.6, 3.0, 0.005, 0.03, 0.99, 0.995),
}


def car(random: np.random.Generator) -> Parts:
    kind = random.choice(list(SIZES))
    length, width, wheel, floor = np.array(SIZES[kind][:4]) * random.uniform(0.88, 1.12, 4)
    waist, roof = np.array(SIZES[kind][4:6]) * random.uniform(0.9, 1.1)
    screen, roof_front, roof_back, window = np.array(SIZES[kind][6:]) * length
    side, color = width / 2, random_color(random)

    nose = waist - random.uniform(0.1, 0.4) * (waist - floor)
    tail = window if kind == "pick-up" else length
    body = [(floor, 0.05), (nose, 0), (waist, screen), (waist, tail), (floor, tail)]
    cabin = [(waist, screen), (roof, roof_front), (roof, roof_back), (waist, window)]
    inner = side * random.uniform(0.85, 0.96)
    parts: Parts = [
        (extrude(body, -side, side), color),
        (extrude(cabin, -inner, inner), GLASS),
        (
            box((-inner - 0.02, roof - 0.08, roof_front), (inner + 0.02, roof + 0.02, roof_back)),
            color,
        ),
    ]
    for z in np.linspace(roof_front, roof_back - 0.1, 2 + int((roof_back - roof_front) / 1.2)):
        parts.append(
            (mirrored(box((inner - 0.05, waist, z), (inner + 0.02, roof, z + 0.1))), color)
        )
    for z in length * random.uniform((0.16, 0.77), (0.21, 0.83)):
        parts.append(
            (
                mirrored(
                    tube([(side - 0.7 * wheel, wheel, z), (side + 0.05, wheel, z)], wheel, 16)
                ),
                DARK,
            )
        )
    if kind == "pick-up":
        parts += [
            (box((-side, floor, window), (side, floor + 0.2, length)), color),
            (mirrored(box((side - 0.1, floor, window), (side, waist, length))), color),
            (box((-side, floor, length - 0.1), (side, waist, length)), color),
        ]
    if kind == "sports" and random.random() < 0.6:
        parts += [
            (box((-side, waist + 0.25, length - 0.35), (side, waist + 0.31, length)), DARK),
            (mirrored(box((0.5, waist, length - 0.25), (0.58, waist + 0.25, length - 0.1))), DARK),
        ]
    return parts
