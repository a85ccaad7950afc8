"""The earth mover's distance between two point clouds of equal size."""

import numpy as np
from jaxtyping import Int
from numba import njit
from scipy.spatial.distance import cdist

from shapehd.voxelize.clouds import Cloud

_UNIT = 1e-7
"""Distances are rounded to multiples of this, since integer comparisons vectorise well."""
_EPSILON = 100
"""The auction's mean distance exceeds the optimum by at most this many `_UNIT`s."""


def earth_movers(a: Cloud, b: Cloud) -> float:
    """Return the mean distance in the best one-to-one matching, to within 0.00001."""
    distances = cdist(a, b)
    if (a == a[0]).all() or (b == b[0]).all():  # Every matching is the same.
        return float(distances.mean())
    bidders = _auction((distances * (1 / _UNIT)).astype(np.int32))
    return float(distances[bidders, np.arange(len(b))].mean())


@njit(cache=True, nogil=True)
def _auction(costs: Int[np.ndarray, "n n"]) -> Int[np.ndarray, "n"]:
    """Return the row that each column goes to, by Bertsekas's auction with epsilon scaling."""
    count, most = len(costs), np.int32(2**31 - 1)
    prices, totals = np.zeros(count, np.int32), np.empty(count, np.int32)
    step = _EPSILON * 4**6
    while True:
        owners, waiting, left = np.full(count, -1), np.arange(count), count
        while left:
            bidder = waiting[left - 1]
            row, best, second, column = costs[bidder], most, most, np.int32(0)
            for at in range(count):
                totals[at] = total = np.int32(row[at] + prices[at])
                best = min(best, total)
            for at in range(count):
                column = max(column, np.int32(at) if totals[at] == best else np.int32(0))
            totals[column] = most
            for at in range(count):
                second = min(second, totals[at])
            prices[column] += second - best + step
            waiting[left - 1], owners[column] = owners[column], bidder
            left -= waiting[left - 1] < 0
        if step == _EPSILON:
            return owners
        step //= 4
        prices -= prices.min()
