"""Tables, desks and bookcases."""

import numpy as np

from shapehd.samples.parts import Parts, mirrored
from shapehd.samples.varied import bases
from shapehd.samples.varied.bases import Underside, member
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import (
    SQUARE,
    block,
    painted,
    superellipse,
    turned,
)

# The ranges of half the width, of the depth over the width, and of the height.
_TABLES = {
    "dining": ((0.38, 1.1), (0.42, 0.75), (0.7, 0.77)),
    "coffee": ((0.35, 0.65), (0.42, 0.8), (0.3, 0.52)),
    "side": ((0.18, 0.45), (0.65, 1), (0.4, 0.76)),
    "console": ((0.4, 0.8), (0.22, 0.45), (0.7, 0.95)),
    "desk": ((0.45, 0.85), (0.4, 0.62), (0.7, 0.77)),
}


def table(draw: Draw) -> Parts:
    kind = draw.pick(dining=4, coffee=3.5, side=2.5, console=1, desk=2)
    x, ratio, height = (draw(*span) for span in _TABLES[kind])
    is_even = kind not in ("console", "desk") and x < 0.65 and draw.chance(0.4)
    z, thickness = x * (1 if is_even else ratio), draw.log(0.015, 0.06)
    y, is_round = height - thickness, kind != "desk" and draw.chance(0.45 if is_even else 0.07)
    outline = (superellipse(2, 32) if is_round else SQUARE) * (x, z)
    section, hard = member(draw, 0.009, 0.042), draw.hard_color()
    inset = section.max() + draw.maybe(0.55, 0.05, 0.3) * z
    reach = (0.62 * x, 0.62 * z) if is_round else (x - inset, z - inset)
    top = Underside(reach[0], y + 0.003, reach[1], section)
    column = 5 * is_round + is_even
    base = draw.pick(legs=14, sled=1.5, panels=2 + 8 * (kind == "desk"), crossed=0.8, column=column)
    if base == "legs":
        solids = bases.legs(draw, top, splay=0.15, apron=0.6)
    elif base == "column":
        solids = (bases.pedestal if draw.chance(0.75) else bases.swivel)(draw, top)
    else:
        solids = {"sled": bases.sled, "panels": bases.panels, "crossed": bases.crossed}[base](
            draw, top
        )
    if base in ("legs", "panels") and kind not in ("dining", "desk") and draw.chance(0.45):
        level = draw(0.1, 0.6) * y
        solids.append(block((0, level, 0), (2 * top.x, draw(0.015, 0.035), 2 * top.z)))
    if kind in ("side", "console", "desk") and not is_round and draw.chance(0.35):
        drawer = draw(0.08, 0.17)
        solids.append(block((0, y - drawer / 2, 0), (2 * top.x, drawer, 2 * top.z)))
    if kind == "desk" and draw.chance(0.45):
        width, tall = draw(0.3, 0.42), y * min(draw(0.4, 1.3), 1)
        drawers = block((top.x - width / 2, y - tall / 2, 0), (width, tall, 2 * top.z))
        solids.append(mirrored(drawers) if x > 0.65 and draw.chance(0.5) else drawers)
    slab = turned(outline, [(y, 1), (height, 1)])
    return [(slab, hard if draw.chance(0.7) else draw.hard_color()), *painted(solids, hard)]


def bookcase(draw: Draw) -> Parts:
    """Return shelves in a carcass or between posts. Some have doors, and some are in a grid."""
    is_grid, cell = draw.chance(0.35), draw(0.28, 0.4)
    rows = draw.count(1, 5) if is_grid else draw.count(2, 7)
    columns = (
        draw.count(1 + (rows == 1), 5) if is_grid else int(draw.pick(**{"1": 7, "2": 2, "3": 1}))
    )
    x = columns * (cell if is_grid else draw(0.38, 0.95)) / 2
    z, board = draw(0.12, 0.22), draw(0.015, 0.028)
    side = draw(0.03, 0.055) if is_grid or draw.chance(0.2) else board
    floor = 0 if is_grid else draw.maybe(0.75, 0.04, 0.12)
    top = floor + rows * cell + side
    has_posts = not is_grid and draw.chance(0.17)
    levels = np.linspace(floor + side / 2, top - side / 2, rows + 1)
    solids = [
        block((0, y, 0), (2 * x, side if at in (0, rows) else board, 2 * z))
        for at, y in enumerate(levels)
    ]
    for at, place in enumerate(np.linspace(-x, x, columns + 1)):
        width = side if at in (0, columns) else board
        if has_posts:
            solids += [block((place, top / 2, end), (0.035, top, 0.035)) for end in (-z, z)]
        else:
            solids.append(block((place, top / 2, 0), (width, top, 2 * z)))
    if not has_posts and draw.chance(0.25 if is_grid else 0.85):
        solids.append(block((0, (top + floor) / 2, z - 0.005), (2 * x, top - floor, 0.01)))
        if draw.chance(0.12):
            shut = levels[draw.count(1, max(rows // 2, 1)) if draw.chance(0.7) else rows]
            solids.append(block((0, (floor + shut) / 2, -z), (2 * x, shut - floor, 0.02)))
    if floor and not has_posts:
        solids.append(block((0, floor / 2, 0.015 - z), (2 * x, floor, 0.02)))
        if draw.chance(0.2):
            solids.append(block((0, top, -0.01), (2 * x + side + 0.05, 0.03, 2 * z + 0.03)))
    return painted(solids, draw.hard_color())
