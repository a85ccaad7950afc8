"""The workspace's own Prefect server, which lives as long as the command that needs it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.request import getproxies

import httpx

from shapehd.errors import ShapeHDError
from shapehd.workspace import Workspace

_START_SECONDS = 300


@contextmanager
def prefect_server(workspace: Workspace) -> Iterator[Callable[[], None]]:
    """Start a server unless `PREFECT_API_URL` names one, and yield a function that waits for it.

    Prefect reads its settings once, so it must be imported inside this block, not before.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        require_answer(f"{url.rstrip('/')}/health", "the Prefect server in PREFECT_API_URL")
        yield _greet
        return

    workspace.prefect.mkdir(parents=True, exist_ok=True)
    log_path = workspace.prefect / "server.log"
    # The server inherits a socket that is already bound, so nothing can take its port meanwhile.
    with socket.create_server(("127.0.0.1", 0)) as listener, log_path.open("ab") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        os.environ.update(PREFECT_HOME=str(workspace.prefect), PREFECT_API_URL=url)
        os.environ["no_proxy"] = ",".join(filter(None, [getproxies().get("no"), "127.0.0.1"]))
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # After Ctrl-C it still has to record how the flow ended.
        )
    try:
        name = f"the workspace's Prefect server (see {log_path})"
        yield partial(require_answer, f"{url}/health", name, _START_SECONDS)
    finally:
        try:
            flush_client()
            server.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            server.kill()


def require_answer(url: str, name: str, seconds: float = 20) -> None:
    """Stop at once if a server is not there. Its own client would retry for minutes."""
    try:
        httpx.get(url, timeout=seconds)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # Any answer will do, even an unknown certificate: the client has settings for those.
        if "CERTIFICATE" not in str(error):
            raise ShapeHDError(f"cannot reach {name}: {error}") from error


def _greet() -> None:
    """Check that what answers at `PREFECT_API_URL` is a Prefect API that lets us in."""
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().json()
    except (httpx.HTTPError, RuntimeError, ValueError) as error:
        raise ShapeHDError(
            f"PREFECT_API_URL leads to no usable Prefect API (it usually ends in /api): {error}"
        ) from error


def flush_client() -> None:
    """Deliver the logs and task states that Prefect sends in the background.

    If any were left when the server stops, Prefect would keep the process from ending.
    """
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)


def _serve(descriptor: int) -> None:
    def stop_with_parent() -> None:
        sys.stdin.read()  # The pipe closes however the parent ends, even by `kill -9`.
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    os.environ.update(
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_API_BLOCKS_REGISTER_ON_START="false",
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS="",
    )
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(
        create_app(final=True), log_level="warning", timeout_graceful_shutdown=2
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
