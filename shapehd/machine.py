"""This machine's cores and GPUs, and starting quickly on it."""

import gc
import multiprocessing
import os
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path


@cache
def cores() -> int:
    """Return the cores that this process may use, given its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def has_gpu() -> bool:
    """Say whether torch can compute on a GPU. Where there is no driver, torch is not imported."""
    has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    return bool(has_driver or Path("/dev/kfd").exists()) and not cuda_error("cuda")


@cache
def cuda_error(device: str) -> str | None:
    """Return why torch cannot compute on a CUDA device, or None if it can.

    A GPU that this build of torch has no kernels for counts as available, so one is launched.
    """
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:  # A CPU build of torch asserts.
        return str(error).strip().partition("\n")[0]
    return None


@contextmanager
def starting_up() -> Iterator[None]:
    """Keep the garbage collector off all that is imported, which saves a third of the wait."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def end_with_parent() -> None:
    """A forked worker shares the workspace's lock, so after `kill -9` it must not linger."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
