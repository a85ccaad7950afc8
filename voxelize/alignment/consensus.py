"""Choosing a turn for each shape of a category, so that similar shapes agree.

The energy is a Markov random field over pairs of shapes, and iterated conditional modes lowers it.
"""

import numpy as np
from jaxtyping import Float, Int

from shapehd.voxelize.alignment.descriptors import distances
from shapehd.voxelize.alignment.turns import AXES, COMPOSED, INVERSE

Turns = Int[np.ndarray, "shapes"]

FEWEST = 4
"""Fewer shapes than this cannot outvote each other."""
ODD = 0.5
"""A shape is at odds with its category if a turn lowers its cost by more than this.

A cost is a mean log distance, so this turn would bring it 40% nearer to its neighbours.
"""
_DOUBTFUL = 0.1
_MOST_ODD, _MOST_DOUBTFUL = 0.1, 0.3
_UNUSUAL = 2
"""A category is consistent while the shares of odd and of doubtful shapes are at most those, or
while they are no more than this many, which may just be unusual."""
_NEIGHBOURS_OVER_PRIOR = 20
_EXEMPLARS = 256
"""Shapes are compared with this many of their category, so the work is linear in its size."""
_SWEEPS = 5


class Category:
    def __init__(self, descriptors: np.ndarray) -> None:
        """The first shapes are the exemplars, so the order should be arbitrary."""
        self._prior, exemplars = descriptors["prior"], descriptors[:_EXEMPLARS]
        self._costs = np.empty((len(descriptors), len(AXES), len(exemplars)), np.float32)
        floor = None
        for start in range(0, len(descriptors), _EXEMPLARS):
            apart = distances(descriptors[start : start + _EXEMPLARS], exemplars)
            nearest = apart.min(axis=1)
            floor = floor or 0.1 * np.median(nearest) + 1e-3
            if not start:
                np.fill_diagonal(nearest, np.inf)
            # A neighbour counts for more the more alike it is, and a shape is not its own.
            weights = (nearest.argsort(axis=1).argsort(axis=1) + 2) ** -0.75 * np.isfinite(nearest)
            weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
            self._costs[start : start + _EXEMPLARS] = weights[:, None] * np.log(apart + floor)

    def outliers(self) -> tuple[Turns, Float[np.ndarray, "shapes"]]:
        """Return the turns that make the minority agree with the rest, and what each gains."""
        turns, gains = np.zeros(len(self._costs), int), np.zeros(len(self._costs))
        for shape in self._order():
            cost = self._cost(shape, turns)
            gains[shape] = cost[0] - cost.min()
            turns[shape] = cost.argmin() if gains[shape] > _DOUBTFUL else 0
        return turns, gains

    def align(self, always: bool = False, reference: int | None = None) -> Turns:
        """Return each shape's turn. A consistent category gets none, unless `always`.

        Where most shapes agree, the others follow them. Otherwise the prior says where up and
        front are, unless a `reference` shape, which is not turned, does.
        """
        turns, gains = self.outliers()
        count, is_forced = len(turns), always or reference is not None
        is_mixed = np.count_nonzero(gains > ODD) > max(_MOST_ODD * count, _UNUSUAL)
        if np.count_nonzero(turns) > _MOST_DOUBTFUL * count or count < FEWEST:
            doubtful, turns = np.count_nonzero(turns), self._from_prior()
            is_mixed |= doubtful > _UNUSUAL and np.mean(turns > 0) >= 0.5
        if not (is_mixed or is_forced):
            return 0 * turns
        return turns if reference is None else COMPOSED[INVERSE[turns[reference]], turns]

    def _from_prior(self) -> Turns:
        turns, shapes = self._prior.argmax(axis=1), np.arange(len(self._prior))
        for shape in self._order():
            if shape == 0:  # Each sweep begins by turning the whole category to suit the prior.
                odds = self._prior[shapes, COMPOSED[:, turns]].sum(axis=1)
                turns = COMPOSED[odds.argmax(), turns]
                # Files come from a few programs, so some turns are far more common than others.
                common = np.log(np.bincount(turns, minlength=len(AXES)) + 1 + len(turns) / 50)
            cost = _NEIGHBOURS_OVER_PRIOR * self._cost(shape, turns)
            turns[shape] = (self._prior[shape] + common - cost).argmax()
        return turns

    def _order(self) -> list[int]:
        """Sweep the exemplars until they settle, and then visit the others once."""
        count, _, exemplars = self._costs.shape
        return [*range(exemplars)] * _SWEEPS + [*range(exemplars, count)]

    def _cost(self, shape: int, turns: Turns) -> Float[np.ndarray, "24"]:
        """Return the cost of each turn of one shape, given the exemplars' own."""
        exemplars = np.arange(self._costs.shape[2])
        relative = COMPOSED[INVERSE[turns[exemplars]]].T
        return self._costs[shape, relative, exemplars].sum(axis=1)
