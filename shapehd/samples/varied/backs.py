"""The backs of chairs, and the ends of beds: a curved surface, and what fills it."""

import numpy as np

from shapehd.samples.parts import Solid, mirrored
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import ROUND, SQUARE, Surface, along, shell, sweep


def back_surface(
    draw: Draw, half_width: float, bottom: float, height: float, z: float, lean: float
) -> Surface:
    """Draw a back that rises from (±half_width, bottom, z), and may taper, wrap and arch."""
    taper, belly = draw.maybe(0.5, -0.3, 0.18), draw.maybe(0.25, -0.1, 0.2)
    wrap, arch = draw.maybe(0.65, 0.05, 0.35) * half_width, draw.maybe(0.45, 0.02, 0.2)
    lumbar, power = draw.maybe(0.3, 0.005, 0.03), draw(1, 1.8)

    def surface(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        rise = v * (1 - arch * np.abs(u) ** 2.5)
        x = u * half_width * (1 + taper * rise + belly * np.sin(np.pi * v))
        bow = wrap * (1 - u**2) * (0.4 + 0.6 * v) - lumbar * np.sin(1.6 * np.pi * rise)
        return np.stack([x, bottom + height * rise, z + lean * height * rise**power + bow], axis=-1)

    return surface


def framed(
    draw: Draw, surface: Surface, section: np.ndarray, most_bars: int = 7
) -> tuple[list[Solid], list[Solid]]:
    """Return two posts with rails, slats or a panel between them; and any upholstery."""
    start, thickness = draw.maybe(0.7, 0.15, 0.35), draw(0.012, 0.026)
    rail, end = draw.log(0.06, 0.26), 1 - draw.maybe(0.25, 0.03, 0.1)
    frame = [mirrored(sweep(along(surface, (1, 0), (1, 1)), section))]
    style = draw.pick(
        panel=5, pad=3, ladder=3, slats=4, spindles=1.5, splat=1.2, cross=1, lattice=0.5
    )
    if style in ("panel", "pad"):
        start = draw.maybe(0.8, 0.15, 0.65)
        if style == "panel":
            return [*frame, shell(surface, thickness, v=(start, 1))], []
        return frame, [shell(surface, draw(0.03, 0.07), (-1.03, 1.03), (start, 1.02))]
    frame.append(shell(surface, thickness, v=(end - rail, end)))
    if style == "ladder":
        rail = rail if draw.chance(0.5) else draw.log(0.04, 0.14)
        heights = np.linspace(start + 0.1, end - rail, draw.count(2, 5))[:-1]
        return frame + [shell(surface, thickness, v=(at, at + rail * 0.8)) for at in heights], []
    if start:
        frame.append(shell(surface, thickness, v=(start - 0.07, start)))
    top, count = end - rail / 2, draw.count(most_bars // 3, most_bars)
    if style == "splat":
        width = draw(0.2, 0.5)
        return [*frame, shell(surface, thickness, (-width, width), (start, top))], []
    if style == "cross":
        bar = sweep(along(surface, (-1, start), (1, top)), SQUARE * (draw(0.01, 0.02), 0.008))
        return [*frame, mirrored(bar)], []
    fan, reach = draw(1, 1.25) if draw.chance(0.3) else 1, draw(0.55, 1)
    bar = (
        ROUND * draw(0.005, 0.01)
        if style != "slats"
        else SQUARE * (draw(0.02, 0.09) * most_bars / 7 / count, 0.007)
    )
    for at in reach * np.linspace(-1, 1, count + 2)[1:-1]:
        frame.append(sweep(along(surface, (at / fan, start), (at, top)), bar))
    for at in np.linspace(start, top, count + 2)[1:-1] if style == "lattice" else ():
        frame.append(sweep(along(surface, (-1, at), (1, at)), bar, across=(0, 1, 0)))
    return frame, []
