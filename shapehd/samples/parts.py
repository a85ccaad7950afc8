"""Watertight primitives, as arrays of triangles, from which the sample shapes are built."""

import colorsys
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

Point = Sequence[float] | np.ndarray
Solid = Float[np.ndarray, "n 3 3"]
Color = tuple[float, float, float]
Parts = list[tuple[Solid, Color]]

DARK: Color = (0.16, 0.16, 0.18)
GLASS: Color = (0.2, 0.3, 0.4)


def random_color(random: np.random.Generator) -> Color:
    return colorsys.hsv_to_rgb(random.random(), random.uniform(0.3, 0.9), random.uniform(0.5, 0.95))


def loft(rings: Sequence[Sequence[Point] | np.ndarray]) -> Solid:
    """Loft a surface through convex rings of equally many points, and cap both ends."""
    points = np.array(rings, dtype=float)
    following = np.roll(points, -1, axis=1)
    a, b, c, d = points[:-1], following[:-1], following[1:], points[1:]
    centres = np.broadcast_to(points.mean(axis=1, keepdims=True), points.shape)
    faces = [(a, b, c), (a, c, d), (centres[0], following[0], points[0])]
    faces.append((centres[-1], points[-1], following[-1]))
    return np.concatenate([np.stack(face, axis=-2).reshape(-1, 3, 3) for face in faces])


def extrude(outline: Sequence[tuple[float, float]], left: float, right: float) -> Solid:
    """Extrude a convex outline of (y, z) points from one x to another."""
    return loft([[(x, y, z) for y, z in outline] for x in (left, right)])


def box(low: Point, high: Point) -> Solid:
    (left, bottom, front), (right, top, back) = low, high
    return extrude([(bottom, front), (top, front), (top, back), (bottom, back)], left, right)


def tube(centres: Sequence[Point], radii: float | Sequence[float], sides: int = 12) -> Solid:
    """Return a tube through `centres`, with rings perpendicular to the line between its ends."""
    path = np.array(centres, dtype=float)
    along = path[-1] - path[0]
    across = np.cross(along, np.eye(3)[np.abs(along).argmin()])
    axes = np.stack([across, np.cross(along, across)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ axes
    return loft(list(path[:, None] + np.reshape(radii, (-1, 1, 1)) * ring))


def mirrored(solid: Solid) -> Solid:
    """Return a solid together with its mirror image in x."""
    return np.concatenate([solid, solid[:, ::-1] * (-1, 1, 1)])
