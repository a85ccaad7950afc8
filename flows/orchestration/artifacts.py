"""What a run shows in Prefect's UI: its remarks, progress, summary and links.

Outside a flow these do nothing, and Prefect is not imported.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

import httpx

from shapehd.flows.orchestration.local_server import is_persistent, without_password
from shapehd.progress import Listener, listener

VERDICT_KEY = "shapehd-verdict"

_PROGRESS_SECONDS = 5


@contextmanager
def every(seconds: float, work: Callable[[], object]) -> Iterator[None]:
    """Repeat some work on a thread of its own, so that a slow server holds nothing up."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            work()

    threading.Thread(target=copy_context().run, args=[repeat], daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def showing_progress() -> Iterator[None]:
    """Copy remarks to the run's log, and progress bars to its artifacts."""
    if not flow_run():
        yield
        return
    from prefect import artifacts, get_run_logger

    shares, shown, turn = dict[str, float](), dict[str, UUID](), threading.Lock()

    def show() -> None:
        with turn, suppress(httpx.HTTPError):
            for name in list(shares):
                percent = 100 * shares.pop(name)
                if name in shown:
                    artifacts.update_progress_artifact(shown[name], percent)
                else:
                    made: Any = artifacts.create_progress_artifact(
                        percent, _key("progress", name), name
                    )
                    shown[name] = made

    outer = listener.get()  # Progress shows on the run that was started, not on one deep inside it.
    token = listener.set(
        Listener(get_run_logger().info, outer.progress if outer else shares.__setitem__)
    )
    try:
        with every(_PROGRESS_SECONDS, show):
            yield
        show()
    finally:
        listener.reset(token)


def flow_run() -> Any:
    """Return the Prefect run in progress, if there is one."""
    module = sys.modules.get("prefect.context")
    return (context := module and module.FlowRunContext.get()) and context.flow_run


def summary(key: str, title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    if flow_run():
        from prefect.artifacts import create_table_artifact

        table = [{name: _cell(value) for name, value in row.items()} for row in rows]
        create_table_artifact(table, _key(key), title)


def verdict(text: str) -> None:
    """Show what became of a new version. `serve` reads it there."""
    from prefect.artifacts import create_markdown_artifact

    create_markdown_artifact(text, VERDICT_KEY, "The champion's verdict")


def link(address: str, name: str) -> None:
    if flow_run():
        from prefect.artifacts import create_link_artifact

        create_link_artifact(address, f"{name} in MLflow", _key("mlflow", name), "MLflow run")


def link_back() -> dict[str, str]:
    """Return the tags with which an MLflow run names the Prefect run in progress."""
    if not (run := flow_run()):
        return {}
    from prefect.settings import get_current_settings

    tags = {"prefect.flow_run": str(run.id)}
    if is_persistent() and (ui := get_current_settings().ui_url):
        address = f"{without_password(ui)}/runs/flow-run/{run.id}"
        tags["mlflow.note.content"] = f"[This run in Prefect]({address})"
    return tags


def _key(*words: str) -> str:
    """Artifacts with one key form a history in the UI. Prefect allows few characters in it."""
    return "-".join(["shapehd", *re.findall("[a-z0-9]+", " ".join(words).lower())])


def _cell(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value
