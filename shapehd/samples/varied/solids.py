"""Curved primitives: sweeps, cushions, turned parts and shells."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Float

from shapehd.samples.parts import Color, Parts, Point, Solid, box, loft

Curve = Float[np.ndarray, "n 3"]
Surface = Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "*n 3"]]
"""Maps (u, v) to a point. u runs from -1 to 1 across the shape, and v from 0 to 1."""

SQUARE = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)], float)


def superellipse(exponent: float, corners: int = 24) -> Float[np.ndarray, "corners 2"]:
    """Return an outline between -1 and 1. It is a circle at 2, and nears a square beyond."""
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outline = np.sign(circle) * np.abs(circle) ** (2 / exponent)
    return outline / outline.max()


ROUND = superellipse(2, 8)


def painted(solids: Iterable[Solid], color: Color) -> Parts:
    return [(solid, color) for solid in solids]


def block(centre: Point, size: Point) -> Solid:
    half = np.divide(size, 2)
    return box(np.subtract(centre, half).tolist(), np.add(centre, half).tolist())


def bent(corners: Sequence[Point], radius: float) -> Curve:
    """Round the corners of a polyline, with quadratic Bézier arcs."""
    points, share = np.array(corners, float), np.linspace(0, 1, 5)[:, None]
    curve = [points[:1]]
    for before, at, after in zip(points, points[1:], points[2:], strict=False):
        start, end = (
            at + (other - at) * min(radius / (np.linalg.norm(other - at) + 1e-9), 0.49)
            for other in (before, after)
        )
        curve.append((1 - share) ** 2 * start + 2 * share * (1 - share) * at + share**2 * end)
    return np.concatenate([*curve, points[-1:]])


def sweep(
    path: Sequence[Point] | Curve,
    section: Float[np.ndarray, "corners 2"],
    scales: float | Sequence[float] | np.ndarray = 1,
    across: Point = (1, 0, 0),
) -> Solid:
    """Carry a section along a path by parallel transport. Its first axis starts out `across`."""
    points = np.array(path, float)
    tangents = np.gradient(points, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12
    axis, rings = np.add(across, (0, 1e-4, 1e-5)), []
    sizes = np.broadcast_to(scales, len(points))
    for point, tangent, size in zip(points, tangents, sizes, strict=True):
        axis = axis - (axis @ tangent) * tangent
        axis /= np.linalg.norm(axis)
        rings.append(point + size * section @ np.stack([axis, np.cross(tangent, axis)]))
    return loft(rings)


def turned(
    outline: Float[np.ndarray, "corners 2"], profile: Sequence[tuple[float, float]], z: float = 0
) -> Solid:
    """Stack an outline of (x, z) points, at each (height, scale) of a profile."""
    flat = np.insert(outline[::-1], 1, 0, axis=1)
    return loft([scale * flat + (0, y, z) for y, scale in profile])


def cushion(centre: Point, size: Point, radius: float) -> Solid:
    """Return a box whose edges are rounded with `radius`."""
    half = np.divide(size, 2)
    if (radius := min(radius, 0.99 * half.min())) < 0.006:
        return block(centre, size)
    core, angles = half - radius, np.linspace(0, np.pi / 2, 3)
    around = (angles + np.arange(4)[:, None] * np.pi / 2).ravel()
    circle, corners = np.stack([np.cos(around), np.sin(around)], 1), SQUARE.repeat(3, axis=0)
    rings = []
    for side, tilts in ((-1, angles[::-1]), (1, angles)):
        for tilt in tilts:
            x, z = (corners * core[::2] + radius * max(np.cos(tilt), 0.01) * circle)[::-1].T
            y = side * (core[1] + radius * np.sin(tilt))
            rings.append(np.stack([x, np.full_like(x, y), z], axis=1) + centre)
    return loft(rings)


def shell(
    surface: Surface,
    thickness: float,
    u: tuple[float, float] = (-1, 1),
    v: tuple[float, float] = (0, 1),
) -> Solid:
    """Thicken a patch of a surface. A thick one gets bevelled edges."""
    counts = 3 + round(4 * (u[1] - u[0])), 3 + round(8 * (v[1] - v[0]))
    grid = surface(*np.meshgrid(np.linspace(*u, counts[0]), np.linspace(*v, counts[1])))
    normals = np.cross(*np.gradient(grid, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12
    bevel = np.pad(np.ones(np.subtract(grid.shape[:2], 2)), 1, constant_values=0.7)
    offsets = thickness / 2 * normals * (bevel[..., None] if thickness > 0.04 else 1)
    front, back = grid + offsets, grid - offsets
    rims = [
        np.r_[side[0], side[1:, -1], side[-1, -2::-1], side[-2::-1, 0]] for side in (front, back)
    ]
    return np.concatenate([_quads(front), _quads(back[::-1]), _quads(np.stack(rims[::-1]))])


def _quads(grid: Float[np.ndarray, "rows columns 3"]) -> Solid:
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.concatenate([np.stack(t, axis=2).reshape(-1, 3, 3) for t in ((a, b, c), (a, c, d))])


def along(surface: Surface, start: tuple[float, float], end: tuple[float, float]) -> Curve:
    """Return the curve on a surface between two (u, v) points."""
    return surface(*np.linspace(start, end, 7).T)


def leaned(solid: Solid, slope: float, height: float) -> Solid:
    """Shear a solid backward above `height`."""
    return solid + slope * (solid[..., 1:2] - height) * (0, 0, 1)
