"""Progress bars and remarks. Both go to standard error: standard output is for results."""

import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextvars import ContextVar
from multiprocessing import get_context
from typing import Any, NamedTuple, NoReturn, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from shapehd.errors import ShapeHDError
from shapehd.machine import cores, end_with_parent

Result = TypeVar("Result")


class Listener(NamedTuple):
    remark: Callable[[str], object]
    progress: Callable[[str, float], object]
    """Takes a bar's name, and the share that is done."""


listener = ContextVar[Listener | None]("listener", default=None)
"""Hears what goes to standard error, to show it somewhere else too."""


class _Bar(tqdm):
    def update(self, n: Any = 1) -> bool | None:
        if heard := listener.get():
            heard.progress(self.desc.strip(), (self.n + n) / (self.total or 1))
        return super().update(n)


def progress_bar(
    name: str, total: int, unit: str, done: int = 0, shown: bool = True
) -> "tqdm[NoReturn]":
    """Return a bar with the time left. In a log file it is redrawn only now and then."""
    return _Bar(
        desc=f"{name:<9}",
        total=total,
        initial=done,
        unit=unit,
        disable=not shown,
        smoothing=0.05,
        dynamic_ncols=True,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        bar_format="{desc}{percentage:4.0f}%|{bar}| {n}/{total} {unit}, "
        "{elapsed} so far, {remaining} left{postfix}",
    )


def on_all_cores(
    name: str, work: Callable[[Any], Result], items: Sequence[Any], unit: str, fork: bool = False
) -> list[Result]:
    """Map on threads, with a bar. That pays where the work is in NumPy, Pillow and the like.

    Work that holds the GIL needs to `fork`, and then must not use a GPU or change any state.
    """
    workers, results = min(cores(), len(items)) or 1, []
    pool: Executor = ThreadPoolExecutor(workers)
    if fork and workers > 1:
        pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker, (work,))
        work = _inherited_work
    try:
        with threadpool_limits(1, "blas"):
            pending = pool.map(work, items)
            with progress_bar(name, len(items), unit) as bar:
                for result in pending:
                    results.append(result)
                    bar.update()
    except BrokenProcessPool as error:
        raise ShapeHDError(
            f"a worker of `{name}` was killed, perhaps for lack of memory"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
    return results


_work: list[Callable[[Any], Any]] = []
"""A forked worker inherits its function, which therefore need not be pickled."""


def _start_worker(work: Callable[[Any], Any]) -> None:
    _work.append(work)
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops the pool.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.


def _inherited_work(item: Any) -> Any:
    return _work[-1](item)


def rough_time(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a minute or so" if seconds > 30 else "a few moments"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    if heard := listener.get():
        heard.remark(message)
