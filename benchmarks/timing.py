"""Timing two ways of doing one thing."""

import time
from collections.abc import Callable
from statistics import median

import torch

from shapehd.models.networks.cuda_graphs import WARM_UP_CALLS


def side_by_side(*works: Callable[[], object], seconds: float = 3) -> list[float]:
    """Return each one's median milliseconds, over turns that follow a warm-up."""
    for work in works:
        _seconds(work, WARM_UP_CALLS + 1 if torch.cuda.is_available() else 1)
    repeats = [
        max(round(0.2 / _seconds(work, 1)), 1) if torch.cuda.is_available() else 1 for work in works
    ]
    times: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(times) < (3 if seconds else 1) or time.perf_counter() < end:
        times.append([_seconds(work, count) for work, count in zip(works, repeats, strict=True)])
    return [1000 * median(column) for column in zip(*times, strict=True)]


def _seconds(work: Callable[[], object], repeats: int) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats
