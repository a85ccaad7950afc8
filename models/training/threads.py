"""Giving torch only as many threads as other programs leave cores free.

Its threads wait for each other at every operator, so one that shares its core stalls them all.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil
import torch

_FIRST_SECONDS, _SECONDS = 0.15, 1.0
_TOLERATED_LOAD = 0.4
"""A busy process that shares a core with one of our threads shows a load of 0.5."""


class ThreadGovernor:
    """`OMP_NUM_THREADS` overrides it, since the last bits of the weights depend on that number."""

    def __init__(self, device: torch.device) -> None:
        self._most = torch.get_num_threads()
        self._is_on = (
            self._most > 1 and device.type == "cpu" and "OMP_NUM_THREADS" not in os.environ
        )
        self._load = 0.0
        if self._is_on:  # Watch for a moment, so that the first steps have the right number too.
            self._since, self._busy = time.monotonic(), _foreign_seconds()
            for _ in range(2):
                time.sleep(_FIRST_SECONDS)
                self.adjust(_FIRST_SECONDS)
                if self._load <= _TOLERATED_LOAD:
                    break

    def adjust(self, every: float = _SECONDS) -> None:
        if not self._is_on or (seconds := time.monotonic() - self._since) < every:
            return
        load = ((busy := _foreign_seconds()) - self._busy) / seconds
        free = len(_own_cores()) - min(load, self._load)  # A single burst does not count.
        torch.set_num_threads(min(max(int(free + _TOLERATED_LOAD), 1), self._most))
        self._since, self._busy, self._load = time.monotonic(), busy, load


def _own_cores() -> Sequence[int]:
    return getattr(psutil.Process(), "cpu_affinity", lambda: range(psutil.cpu_count()))()


def _foreign_seconds() -> float:
    """Return a clock that runs while any but this process and its children use our cores."""
    times = psutil.cpu_times(percpu=True)
    seconds = sum(times[core].user + times[core].system for core in _own_cores())
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            seconds -= sum(process.cpu_times()[:4])  # With the children that have ended.
    return seconds
