"""Progress bars and remarks. Both go to standard error: standard output is for results."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(name: str, total: int, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    """Return a bar with the time left. In a log file it is redrawn only now and then."""
    return tqdm(
        desc=f"{name:<9}",
        total=total,
        initial=done,
        unit=unit,
        smoothing=0.05,
        dynamic_ncols=True,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        bar_format="{desc}{percentage:4.0f}%|{bar}| {n}/{total} {unit}, "
        "{elapsed} so far, {remaining} left{postfix}",
    )


def rough_time(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:.0f} {unit}"
    return "a minute or so" if seconds > 30 else "a few moments"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
