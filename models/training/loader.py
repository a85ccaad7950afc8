"""Preparing batches ahead of the trainer, in other processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from shapehd.errors import ShapeHDError
from shapehd.machine import cores, end_with_parent

Result = TypeVar("Result")

_MOST_WORKERS = 14


def prefetched(
    prepare: Callable[[Any], Result], items: Sequence[Any], device: torch.device
) -> Iterator[Result]:
    """Map `prepare` over `items` in order, a little ahead of a consumer that works on `device`.

    Results should be arrays, which travel through a pipe. Tensors would go through /dev/shm, of
    which a container has only 64 MB.
    """
    on_gpu = device.type == "cuda"
    spare = cores() // torch.cuda.device_count() - 2 if on_gpu else cores() // 4
    loader = DataLoader(
        _Reporting(prepare),
        batch_size=None,
        sampler=items,
        num_workers=min(max(spare, 1), _MOST_WORKERS),
        collate_fn=lambda result: result,
        pin_memory=on_gpu,  # Its thread receives the arrays while the trainer works.
        worker_init_fn=lambda _: end_with_parent(),
        multiprocessing_context="fork",  # The other ways run the user's script a second time.
    )
    for result in loader:
        if isinstance(result, ShapeHDError):
            raise result
        yield result


class _Reporting(torch.utils.data.Dataset[Any]):
    """Hands errors over as they are. Torch would put a traceback in their message."""

    def __init__(self, prepare: Callable[[Any], Any]) -> None:
        self.prepare = prepare

    def __getitem__(self, item: Any) -> Any:
        try:
            return self.prepare(item)
        except ShapeHDError as error:
            return ShapeHDError(str(error))
