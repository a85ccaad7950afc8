"""Progress bars and remarks. Both go to standard error: standard output is for results."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from tqdm import tqdm

from shapehd.machine import cores

Result = TypeVar("Result")


def progress_bar(
    name: str, total: int, unit: str, done: int = 0, shown: bool = True
) -> "tqdm[NoReturn]":
    """Return a bar with the time left. In a log file it is redrawn only now and then."""
    return tqdm(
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
        with progress_bar(name, len(items), unit) as bar:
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
