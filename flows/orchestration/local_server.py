"""The Prefect server that a command uses: the environment's, `serve`'s, or one of its own."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import httpx

from shapehd.errors import ShapeHDError
from shapehd.files.user_cache import create_database
from shapehd.flows.orchestration.subprocesses import child
from shapehd.workspace import Workspace

_START_SECONDS = 300
_TEMPORARY = "SHAPEHD_TEMPORARY_SERVER"


@contextmanager
def prefect_server(workspace: Workspace, port: int | None = None) -> Iterator[Callable[[], None]]:
    """Start a server unless there is one, and yield a function that waits for it.

    With a `port`, it is there to stay, and has a UI. Prefect reads its settings once, so it must
    be imported inside this block, not before.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        require_answer(f"{url.rstrip('/')}/health", "the Prefect server in PREFECT_API_URL")
        yield _greet
        return
    os.environ["PREFECT_HOME"] = str(workspace.prefect)
    os.environ["no_proxy"] = ",".join(filter(None, [getproxies().get("no"), "127.0.0.1"]))
    if url := served_addresses(workspace).get("prefect"):
        os.environ["PREFECT_API_URL"] = url
        try:
            yield _greet
        finally:
            flush_client()
        return

    workspace.prefect.mkdir(parents=True, exist_ok=True)
    log_path = workspace.prefect / "server.log"
    # The server inherits a socket that is already bound, so nothing can take its port meanwhile.
    with listen(port or 0, "--port") as listener, log_path.open("ab") as log:
        url = os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        os.environ[_TEMPORARY] = "1" if port is None else ""
        descriptor = listener.fileno()
        with child(__name__, descriptor, stdout=log, stderr=log, pass_fds=[descriptor]):
            listener.close()
            try:
                name = f"the workspace's Prefect server (see {log_path})"
                yield partial(require_answer, f"{url}/health", name, _START_SECONDS)
            finally:
                flush_client()


def has_server(workspace: Workspace) -> bool:
    return bool(os.environ.get("PREFECT_API_URL") or served_addresses(workspace))


def is_persistent() -> bool:
    """Say whether the server in use will be there after this command, for a link to lead to."""
    return not os.environ.get(_TEMPORARY)


def served_addresses(workspace: Workspace) -> dict[str, str]:
    """Return the `prefect` API and the `mlflow` UI of a `shapehd serve` that is running."""
    is_running = workspace.serving.exists() and workspace.is_locked("servers")
    return json.loads(workspace.serving.read_bytes()) if is_running else {}


def listen(port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise ShapeHDError(
            f"cannot use port {port} ({reason}): give another with {option}"
        ) from error


def without_password(url: str) -> str:
    return re.sub("//[^/]*@", "//", url)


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


def _has_tables() -> bool:
    """Say whether the workspace's own database is known to need no migrations, making it if new."""
    from prefect.settings import get_current_settings

    settings, version = get_current_settings(), metadata.version("prefect")
    database, stamp = settings.home / "prefect.db", settings.home / "created-by"
    if (
        not (url := settings.server.database.connection_url)
        or _url(database) != url.get_secret_value()
    ):
        return False
    if not database.exists():
        create_database(database, f"prefect-{version}", _migrate)
        stamp.write_text(version)
    return stamp.exists() and stamp.read_text() == version


def _migrate(database: Path) -> None:
    words = [sys.executable, "-P", "-m", "prefect", "server", "database", "upgrade", "--yes"]
    url = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": _url(database)}
    subprocess.run(words, env=os.environ | url, check=True)


def _url(database: Path) -> str:
    return f"sqlite+aiosqlite:///{database}"


def _serve(descriptor: int) -> None:
    os.environ.update(
        PREFECT_SERVER_UI_ENABLED=str(is_persistent()),
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=f"{os.environ['PREFECT_HOME']}/ui",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS="2",
        PREFECT_API_BLOCKS_REGISTER_ON_START="false",
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS="",
    )
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import PREFECT_API_DATABASE_MIGRATE_ON_START, temporary_settings
    from starlette.datastructures import Headers
    from starlette.responses import Response

    app = create_app(ephemeral=not is_persistent(), final=True)

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        """It has no login, so another site's page must not reach it through the user's browser."""
        headers = Headers(raw=scope.get("headers", []))
        host = headers.get("host", "localhost")
        is_ours = host.partition(":")[0] in ("127.0.0.1", "localhost")
        is_ours &= headers.get("origin", f"http://{host}") == f"http://{host}"
        await (app if is_ours else Response(status_code=403))(scope, receive, send)

    config = uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=2)
    with temporary_settings(
        {PREFECT_API_DATABASE_MIGRATE_ON_START: False} if _has_tables() else {}
    ):
        uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
