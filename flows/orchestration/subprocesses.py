"""Helper processes that never outlive the command that started them."""

import gc
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_GRACE_SECONDS = 20


@contextmanager
def child(module: str, *words: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module, with `Popen`'s options. All that it starts ends with it.

    It has a session of its own, so after Ctrl-C it can still record how a flow ended.
    """
    command = [sys.executable, "-P", "-m", __name__, module, *map(str, words)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            try:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_SECONDS)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _run_until_orphaned() -> None:
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)  # The pipe closes however the parent ends, even by `kill -9`.
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    gc.set_threshold(50_000)  # Servers start far sooner so, and hold no large arrays.
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_until_orphaned()
