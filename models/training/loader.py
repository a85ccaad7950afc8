"""Preparing batches ahead of the trainer, in other processes."""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator

import torch
from torch.utils.data import DataLoader

from shapehd.errors import ShapeHDError
from shapehd.machine import cores
from shapehd.models.training.batches import Batches, PackedBatch

_MOST_WORKERS = 14


def load(batches: Batches, start: int) -> Iterator[tuple[PackedBatch, float]]:
    """Yield the batch of each step from `start`, and the seconds that the trainer waited for it.

    Batches travel as arrays through a pipe. Tensors would go through /dev/shm, of which a
    container has only 64 MB.
    """
    on_gpu = batches.device.type == "cuda"
    spare = cores() // torch.cuda.device_count() - 2 if on_gpu else cores() // 4
    loader = DataLoader(
        _Reporting(batches),
        batch_size=None,
        sampler=range(start, batches.config.steps),
        num_workers=min(max(spare, 1), _MOST_WORKERS),
        collate_fn=lambda batch: batch,
        pin_memory=on_gpu,  # Its thread receives the arrays while the trainer works.
        worker_init_fn=_end_with_parent,
        multiprocessing_context="fork",  # The other ways run the user's script a second time.
    )
    asked = time.monotonic()
    for batch in loader:
        if isinstance(batch, ShapeHDError):
            raise batch
        yield batch, time.monotonic() - asked
        asked = time.monotonic()


class _Reporting(torch.utils.data.Dataset[PackedBatch | ShapeHDError]):
    """Hands errors over as they are. Torch would put a traceback in their message."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, step: int) -> PackedBatch | ShapeHDError:
        try:
            return self.batches[step]
        except ShapeHDError as error:
            return ShapeHDError(str(error))


def _end_with_parent(_: int) -> None:
    """A worker shares the workspace's lock, so after `kill -9` it must not linger."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
