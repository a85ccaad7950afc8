"""The web server. It binds to loopback, and answers no other site's pages."""

import socket
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import FormData
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from shapehd.app import answers
from shapehd.app.uploads import MAX_BYTES, Upload
from shapehd.errors import ShapeHDError
from shapehd.models.inference.inputs import MAX_VIEWS
from shapehd.models.model import Model
from shapehd.progress import say

Answer = Callable[[Model, Upload, Path], Response]

_HOST = "127.0.0.1"
_WEB = Path(__file__).with_name("web")
_POLICY = (
    "default-src 'self' blob: data:; script-src 'self' 'wasm-unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
)
"""The browser itself then keeps the page from reaching any other host."""


def make_app(model: Model) -> Starlette:
    one_at_a_time = anyio.CapacityLimiter(1)

    def answered(answer: Answer, form: FormData) -> Response:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return answer(model, Upload.from_form(form, Path(scratch)), Path(scratch))
            except ShapeHDError as error:
                return PlainTextResponse(f"{error}\n".replace(f"{scratch}/", ""), 400)

    def endpoint(answer: Answer) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            if refusal := _refusal(request):
                return refusal
            async with request.form(max_files=2 * MAX_VIEWS) as form:
                return await anyio.to_thread.run_sync(answered, answer, form, limiter=one_at_a_time)

        return respond

    async def page(_: Request) -> Response:
        return FileResponse(_WEB / "index.html", headers={"Content-Security-Policy": _POLICY})

    routes = [
        Route("/", page),
        Route("/", endpoint(answers.shape_file), methods=["POST"]),
        Route("/preview", endpoint(answers.preview), methods=["POST"]),
        Route("/picture", endpoint(answers.input_picture), methods=["POST"]),
        Mount("/web", StaticFiles(directory=_WEB)),
    ]
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
    return Starlette(routes=routes, middleware=[hosts])


def _refusal(request: Request) -> Response | None:
    own = f"http://{request.headers['host']}"
    if request.headers.get("origin", own) != own:
        return PlainTextResponse("this server answers only its own page\n", 403)
    if "transfer-encoding" in request.headers:
        return PlainTextResponse("an upload must state its length\n", 411)
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        return PlainTextResponse(f"the upload is past the limit of {MAX_BYTES // 10**6} MB\n", 413)
    return None


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise ShapeHDError(
            f"cannot listen on port {port} ({error}): name another --port"
        ) from error


def serve(model: Model, listener: socket.socket) -> None:
    _warm_up(model)
    print(f"http://{_HOST}:{listener.getsockname()[1]}/", flush=True)
    say("Open that address. Ctrl-C stops the server.")
    uvicorn.Server(uvicorn.Config(make_app(model), log_level="warning")).run([listener])


def _warm_up(model: Model) -> None:
    """Fetch the backbone and import the mesh libraries now, and not at the first drop."""
    photo = np.full((64, 64, 3), 255, np.uint8)
    photo[12:52, 20:44] = 90
    try:
        with tempfile.TemporaryDirectory() as scratch:
            model.reconstruct(photo, box=(20, 12, 44, 52)).save(Path(scratch, "shape.glb"))
    except ShapeHDError as error:
        say(f"Photos may not work: {error}")
