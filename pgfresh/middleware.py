"""Makes each web request one unit of work."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from pgfresh.core import hit
from pgfresh.core.blocks import fresh

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class ASGIMiddleware:
    """With FastAPI or Starlette: `app.add_middleware(pgfresh.ASGIMiddleware)`.

    The unit ends when the response starts, so a streamed body and background tasks run outside it.
    """

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        # A WebSocket lives too long to be one unit. Outside a unit, each transaction is one.
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        with fresh():
            unit = hit.current().unit

            async def respond(message: Message) -> None:
                if unit and message["type"] == "http.response.start":
                    unit.open = False
                await send(message)

            await self._app(scope, receive, respond)


class WSGIMiddleware:
    """With Flask: `app.wsgi_app = pgfresh.WSGIMiddleware(app.wsgi_app)`.

    The unit ends when the application returns, so a streamed body is made outside it.
    """

    def __init__(self, app: Callable[[Any, Any], Iterable[bytes]]) -> None:
        self._app = app

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        with fresh():
            return self._app(environ, start_response)
