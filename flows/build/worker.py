"""The child process that renders and voxelizes. It never imports Prefect.

It reads JSON lines: a `Setup`, then batches of jobs. It answers the set-up and each job with one
line, and the batch with another once its shards are on disk. Before that it reports each file
that it reads, so that those are known even if it dies.
"""

import faulthandler
import json
import os
import select
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from shapehd.errors import ShapeHDError
from shapehd.flows.build.jobs import Job, Setup
from shapehd.machine import starting_up
from shapehd.render.inventory import BackgroundError

_IDLE_SECONDS = 300
"""On a cluster, nobody else would end it after its build has been killed."""


def _serve(answer: Callable[..., None]) -> None:
    setup = TypeAdapter(Setup).validate_json(input())
    with starting_up():
        from shapehd.flows.build.builder import Builder

        builder = Builder(setup)
    answer()
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and (line := sys.stdin.readline()):
        for job in TypeAdapter(list[Job]).validate_json(line):
            # This watchdog is a C thread, so it can end a process that is stuck in native code.
            faulthandler.dump_traceback_later(setup.config.source.seconds, exit=True)
            try:
                builder.add(job, lambda name, seen: answer(file=name, seen=seen))
                answer()
            except BackgroundError:
                raise
            except ShapeHDError as error:
                answer(skipped=str(error), lasting=True)
            except (OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
                answer(skipped=str(error) or type(error).__name__, lasting=False)
            finally:
                faulthandler.cancel_dump_traceback_later()
        builder.store()
        answer(remarks=builder.remarks)


def main() -> None:
    # Native code prints to standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def answer(**fields: Any) -> None:
        print(json.dumps(fields), file=answers)

    try:
        _serve(answer)
    except (ShapeHDError, OSError) as error:
        answer(failed=str(error))


if __name__ == "__main__":
    main()
