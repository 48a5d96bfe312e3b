"""The demo's web page, which each worker serves to itself with no socket."""

from collections.abc import MutableMapping
from typing import Any

from fastapi import FastAPI
from sqlalchemy import Engine, text

from pgfresh.fastapi import cached_view


class Shop:
    def __init__(self, engine: Engine) -> None:
        self._app = app = FastAPI()

        @app.get("/offers")
        @cached_view
        def offers() -> list[str]:
            with engine.connect() as connection:
                rows = connection.execute(text("SELECT sku, price FROM products WHERE price < 1000"))
                return [f"{sku} for {price}" for sku, price in rows]

    async def get(self) -> dict[str, Any]:
        sent: list[MutableMapping[str, Any]] = []

        async def send(message: MutableMapping[str, Any]) -> None:
            sent.append(message)

        async def receive() -> dict[str, Any]:
            return {"type": "http.request"}

        scope = {"type": "http", "method": "GET", "path": "/offers", "query_string": b"", "headers": []}
        await self._app(scope, receive, send)
        return {
            "answers": [sent[1]["body"].decode().strip('["]')],
            "is_hit": (b"cache-status", b"pgfresh; hit") in sent[0]["headers"],
        }
