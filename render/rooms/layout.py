"""Laying out a floor, walls and furniture around the object, for one camera."""

import numpy as np

from shapehd.geometry.cameras import unproject
from shapehd.render.rooms.furniture import Piece, Workshop
from shapehd.render.rooms.materials import Material, Palette
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.props import Props
from shapehd.render.rooms.solids import Solid, bounding_boxes, crossed
from shapehd.render.sampling import ViewSpec
from shapehd.store.view import View

MOST_HIDDEN = 0.25
"""Furniture hides at most about this fraction of the silhouette."""
REACH = 7.5
"""Nothing in a room is farther than this from the object, nor is any camera."""
_WALL_HEIGHT = 1.9
_TESTED_PIXELS = 300


class Layout:
    """A layout places pieces at random, and rejects those that cut the object or hide too much.

    A side is a number of quarter turns from the one behind the object. Side 2 faces the camera.
    """

    def __init__(
        self,
        subject: Subject,
        spec: ViewSpec,
        truth: View,
        random: np.random.Generator,
        palette: Palette,
    ) -> None:
        self._subject, self._random, self._palette = subject, random, palette
        self._picture = Material(spec.backplate)
        self._workshop = Workshop(random, palette, self._picture)
        step = truth.silhouette.sum() // _TESTED_PIXELS + 1
        seen = unproject(truth.ray_depth, truth.intrinsics, truth.world_to_camera)[::step]
        self._seen = np.ascontiguousarray(seen, np.float64)
        self._normals = truth.normal[truth.silhouette][::step] @ truth.world_to_camera[:3, :3]
        eye = -spec.camera.distance * truth.world_to_camera[2, :3]
        self._eyes, self._hidden = np.tile(eye, (len(seen), 1)), np.zeros(len(seen), bool)
        self._allowed = MOST_HIDDEN if random.random() < 0.45 else 0.02
        # Rooms are often nearly square to the object, as real ones are.
        yaw = -np.radians(spec.camera.azimuth)
        squared = np.round(yaw / (np.pi / 2)) * np.pi / 2 + random.normal(0, 0.12)
        self._yaw = squared if random.random() < 0.65 else yaw + random.uniform(-0.8, 0.8)
        self.solids: Piece = []

    def outdoors(self) -> None:
        """Stand the object on a floor that ends, so that the HDR map shows behind it."""
        size = self._random.uniform(2, 6)
        self._floor(size)
        self._furnish(int(self._random.integers(3)), 0.4)

    def indoors(self) -> None:
        """Furnish a room, and close it with a wall behind, or with a corner."""
        random = self._random
        self._floor(10)
        reaches = self._furnish(int(random.integers(2, 6)) * (random.random() < 0.92), 0.65)
        paint, trim = self._palette.wall(), self._palette.furniture("paint", "wood")
        farther = int((self._eyes @ self._outward(1)).sum() > 0)
        for side in (0, (1, 3)[farther])[: 1 + (random.random() < 0.6)]:
            wall = [
                Solid(paint, 0, 0, 0.025, 7, _WALL_HEIGHT, 0.05),
                Solid(trim, 0, 0, 0, 7, random.uniform(0.04, 0.12), 0.03),
            ]
            for x in random.permutation([-1.1, 0, 1.1])[: random.integers(3)]:
                wall += self._hanging(x + random.uniform(-0.2, 0.2), trim)
            reach = max(reaches.get(side, 0), self._extent(side)) + 0.03 + random.exponential(0.15)
            self._add(self._put(wall, side, 0, min(reach, 2.5)))

    def add_props(self) -> None:
        """Put things on the object's shelves and tops. They may hide more than `MOST_HIDDEN`."""
        self.solids += Props(self._random, self._palette, self._picture).on(self._subject.supports)

    def _hanging(self, x: float, frame: Material) -> Piece:
        """Return a framed picture, or a window with a glazing bar."""
        bottom, width, height = self._random.uniform((0.15, 0.3, 0.3), (0.8, 0.7, 0.9))
        piece = [
            Solid(frame, x, bottom - 0.03, 0, width + 0.06, height + 0.06, 0.02),
            Solid(self._picture, x, bottom, 0, width, height, 0.026),
        ]
        return piece + [Solid(frame, x, bottom, 0, 0.025, height, 0.04)] * bool(height > 0.6)

    def _floor(self, size: float) -> None:
        random, floor = self._random, [Solid(self._palette.floor(), 0, -0.055, 0, size, 0.05, size)]
        if random.random() < 0.25:
            x, z, width, depth = random.uniform((-0.6, -0.6, 0.8, 0.8), (0.6, 0.6, 1.8, 1.8))
            floor.append(Solid(self._palette.printed(), x, -0.01, z, width, 0.009, depth))
        self.solids += self._put(floor, 0, 0, 0)

    def _furnish(self, count: int, table_share: float) -> dict[int, float]:
        """Add furniture, and return how far it reaches on each side."""
        random, shop, reaches = self._random, self._workshop, dict[int, float]()
        if random.random() < 0.22:
            self._drape()
        makers = (shop.cabinet, shop.cabinet, shop.shelves, shop.shelves, shop.poles, shop.bed)
        sides = [0, *random.permutation([1, 3]), 0, 2]
        if random.random() < 0.3:
            sides.insert(0, sides.pop(1))
        for number, side in enumerate(sides[:count]):
            is_table = random.random() < (table_share if number == 0 else 0.2)
            make = shop.table if is_table else makers[random.integers(len(makers))]
            piece = shop.clutter() if side == 2 else make()
            half = max(solid.depth for solid in piece) / 2
            start = reaches.get(side, self._extent(side) - is_table * random.uniform(0, 0.35))
            across, skew = random.normal(0, 0.3), random.normal(0, 0.08)
            for gap in random.uniform(0, 0.08) + np.array([0, 0.12, 0.25, 0.45]):
                if self._add(self._put(piece, side, across, start + gap + half, skew)):
                    reaches[side] = start + gap + 2 * half
                    break
        for side in random.integers(4, size=random.integers(4)):
            reach = self._extent(side) + random.uniform(0.1, 0.35)
            self._add(
                self._put(shop.clutter(), side, random.normal(0, 0.3), reach, random.random())
            )
        return reaches

    def _drape(self) -> None:
        """Lay a cushion or a cloth on a level part of the object, or hang a cloth over its top."""
        random, level = self._random, self._seen[self._normals[:, 1] > 0.85]
        width, depth, yaw = random.uniform(0.13, 0.28), random.uniform(0.13, 0.25), 0.0
        if len(level) > 8 and random.random() < 0.7:
            x, y, z = level[np.abs(level - np.median(level, axis=0)).sum(axis=1).argmin()]
            height, yaw = random.uniform(0.03, 0.1), random.uniform(0, np.pi)
            piece = self._workshop.soft(width, height, depth, "cushion" if yaw < 2 else "cloth")
            y -= 0.01
        else:
            points = self._subject.points
            top = points[points[:, 1] > points[:, 1].max() - 0.06]
            x, y, z = top[random.integers(len(top))]
            piece, y = self._workshop.soft(width, depth, 0.09, "cloth"), y + 0.04 - depth
        self._allowed = MOST_HIDDEN
        self._add([solid.moved(x, y, z, yaw) for solid in piece], may_touch=True)

    def _add(self, piece: Piece, may_touch: bool = False) -> bool:
        boxes, points = bounding_boxes(piece), self._subject.points
        hidden = self._hidden | crossed(boxes, self._eyes, self._seen)
        if hidden.sum() > self._allowed * len(hidden):
            return False
        if not may_touch and crossed(boxes, points, points).any():
            return False
        self._hidden = hidden
        self.solids += piece
        return True

    def _put(self, piece: Piece, side: int, across: float, out: float, skew: float = 0) -> Piece:
        """Stand a piece on the floor on one side of the object, facing it."""
        x, _, z = out * self._outward(side) + across * self._outward(side + 1)
        yaw = self._yaw + side * np.pi / 2 + skew
        return [solid.moved(x, self._subject.floor, z, yaw) for solid in piece]

    def _outward(self, side: int) -> np.ndarray:
        yaw = self._yaw + side * np.pi / 2
        return np.array([np.sin(yaw), 0, np.cos(yaw)])

    def _extent(self, side: int) -> float:
        return float((self._subject.points @ self._outward(side)).max())
