"""The connections that transports run over."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from db_triggers.connect import AsyncpgConnection, open_asyncpg
from db_triggers.dsn import Dsn
from db_triggers.tracers import untraced


def _untraced(name: str) -> Callable[..., Any]:
    async def send(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        with untraced(connection):
            return await getattr(super(_Untraced, connection), name)(*args, **kwargs)

    return send


class _Untraced(AsyncpgConnection):
    """Otherwise a tracer would report each heartbeat as a trace of its own."""

    __slots__ = ()
    execute, fetch, fetchval, prepare = map(_untraced, ("execute", "fetch", "fetchval", "prepare"))


@asynccontextmanager
async def bare_connection(dsn: Dsn, name: str) -> AsyncIterator[AsyncpgConnection]:
    with untraced():
        # Cached statements would fail behind a pooler, and hide the real cause.
        connection = await open_asyncpg(
            dsn, application_name=name, statement_cache_size=0, connection_class=_Untraced
        )
    try:
        yield connection
    finally:
        connection.terminate()  # a polite close would hang on a frozen link
