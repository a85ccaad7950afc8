"""What this machine has."""

import os


def cores() -> int:
    """Return the cores that this process may use, which on a cluster is not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
