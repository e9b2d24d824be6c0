"""What the app adds to Gradio's web server: files for the browser, and two small steps on the way of a request."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import plotly
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stabletta.core.paths import example_photos
from stabletta.ui import collection, handover

PLOTLY = Path(plotly.__file__).parent / "package_data" / "plotly.min.js"


def address(file: Path) -> str:
    """Return a bundled file's address. It is relative, so it holds under any prefix, and tells nothing of the host."""
    return f"bundled/{file.name}"


def server_settings(arguments_of_classify: int) -> dict[str, Any]:
    """Return the arguments for Gradio's FastAPI app."""
    middleware = [Middleware(_unbuffered), Middleware(_with_optional_arguments, arguments_of_classify)]
    routes = [_route(file) for file in (PLOTLY, *example_photos())] + [*collection.routes(), *handover.routes()]
    return {"routes": routes, "middleware": middleware}


def _route(file: Path) -> Route:
    return Route(f"/{address(file)}", lambda _: FileResponse(file))


def _unbuffered(app: ASGIApp) -> ASGIApp:
    """Ask nginx to pass the queue's messages on at once. By default it holds them back until its buffer is full."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/event-stream"):
                    headers["X-Accel-Buffering"] = "no"
            await send(message)

        await app(scope, receive, marked)

    return call


def _with_optional_arguments(app: ASGIApp, count: int) -> ASGIApp:
    """Let plain HTTP leave out the last arguments of `/classify`. Gradio would answer with an error and no message."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not scope["path"].rstrip("/").endswith("/gradio_api/call/classify"):
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        with suppress(ValueError, LookupError, TypeError):  # Gradio says what is wrong with any other body.
            content = json.loads(body)
            content["data"] += [None] * (count - len(content["data"]))
            body = json.dumps(content).encode()
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, replayed, send)

    return call
