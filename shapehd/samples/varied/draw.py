"""The random choices of one shape."""

import colorsys

import numpy as np

from shapehd.samples.parts import Color


class Draw:
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def __call__(self, low: float, high: float) -> float:
        return self._random.uniform(low, high)

    def log(self, low: float, high: float) -> float:
        """Draw log-uniformly, as suits a thickness."""
        return low * (high / low) ** self._random.random()

    def count(self, least: int, most: int) -> int:
        return int(self._random.integers(least, most + 1))

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def maybe(self, probability: float, low: float, high: float) -> float:
        """Draw from a range with that probability, and else return 0."""
        return self(low, high) if self.chance(probability) else 0

    def pick(self, **weights: float) -> str:
        shares = np.array(list(weights.values()))
        return list(weights)[self._random.choice(len(shares), p=shares / shares.sum())]

    def hard_color(self) -> Color:
        """Draw the colour of wood, paint or metal."""
        if self.chance(0.55):
            return colorsys.hsv_to_rgb(self(0.04, 0.11), self(0.3, 0.65), self(0.25, 0.9))
        return self._grey()

    def soft_color(self) -> Color:
        """Draw the colour of cloth or plastic."""
        if self.chance(0.5):
            return colorsys.hsv_to_rgb(self(-0.05, 0.7) % 1, self(0.15, 0.85), self(0.25, 0.85))
        return self._grey()

    def _grey(self) -> Color:
        values = {"white": (0.82, 0.95), "black": (0.08, 0.22), "grey": (0.3, 0.75)}
        value = self(*values[self.pick(white=3, black=3, grey=2)])
        return colorsys.hsv_to_rgb(self(0.05, 0.17), self(0, 0.12), value)
