"""Progress bars and remarks. Both go to standard error: standard output is for results."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from shapehd.machine import cores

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
    name: str, work: Callable[[Any], Result], items: Sequence[Any], unit: str
) -> list[Result]:
    """Map on threads, with a bar. It pays where the work is in NumPy, Pillow and the like."""
    pool, results = ThreadPoolExecutor(cores()), []
    try:
        with threadpool_limits(1, "blas"), progress_bar(name, len(items), unit) as bar:
            for result in pool.map(work, items):
                results.append(result)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def rough_time(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a minute or so" if seconds > 30 else "a few moments"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    if heard := listener.get():
        heard.remark(message)
