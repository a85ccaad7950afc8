"""The 24 axis-aligned rotations. A turn is an index into `AXES`, and turn 0 changes nothing."""

from itertools import product
from typing import get_args

import numpy as np

from shapehd.geometry.frames import Axis, world_rotation

AXES: list[tuple[Axis, Axis]] = sorted(
    (axes for axes in product(get_args(Axis), repeat=2) if axes[0][-1] != axes[1][-1]),
    key=lambda axes: axes != ("y", "-z"),
)
"""Each turn makes these two axes the up and the front."""
ROTATIONS = np.array([world_rotation(*axes) for axes in AXES])
COMPOSED = np.einsum("aij,bjk,cik->abc", ROTATIONS, ROTATIONS, ROTATIONS).argmax(axis=2)
"""`COMPOSED[a, b]` is turn b followed by turn a."""
INVERSE = COMPOSED.argmin(axis=1)

DIRECTIONS = np.kron(np.eye(3), [[1], [-1]])
RIGHT, LEFT, TOP, BOTTOM, BACK, FRONT = range(6)
SIDES = (DIRECTIONS @ ROTATIONS @ DIRECTIONS.T).argmax(axis=2)
"""`SIDES[turn, TOP]` is the side that a turn brings to the top, and so on."""
