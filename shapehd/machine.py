"""What this machine has, and starting quickly on it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def cores() -> int:
    """Return the cores that this process may use, which on a cluster is not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def starting_up() -> Iterator[None]:
    """Keep the garbage collector off all that is imported, which saves a third of the wait."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
