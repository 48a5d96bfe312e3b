"""psycopg connections, sync and async, whose cursors ask the cache first."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import Format
from psycopg.sql import Composable

from db_triggers.freshness.waiting import run_blocking
from db_triggers.tracers import unwrapped
from pgfresh.queries.plain.psycopg_sessions import PsycopgSession
from pgfresh.queries.plain.sessions import Origins

_Cursor: Any = Any if TYPE_CHECKING else psycopg.Cursor
_AsyncCursor: Any = Any if TYPE_CHECKING else psycopg.AsyncCursor
_Connection: Any = Any if TYPE_CHECKING else psycopg.Connection
_AsyncConnection: Any = Any if TYPE_CHECKING else psycopg.AsyncConnection


def _through_cache(
    cursor: Any, send: Callable[[], Any], query: Any, parameters: Any, binary: bool | None
) -> Coroutine[Any, Any, None] | None:
    """`None` for what the cache cannot be asked about."""
    session: PsycopgSession = cursor.connection.pgfresh_plain
    if not session.followed or cursor.closed or session.is_callers_turn():
        return None
    # Only the connection's dumpers are part of a key, and nothing public says whether a cursor has others.
    if cursor.adapters._dumpers != cursor.connection.adapters._dumpers:  # noqa: SLF001
        return None
    sql = query.as_string(cursor) if isinstance(query, Composable) else query
    if type(sql) is not str:
        return None
    is_binary = cursor.format == Format.BINARY if binary is None else bool(binary)
    return session.in_turn(
        partial(session.execute, cursor, send, sql, parameters, is_binary), session.wire.waiter
    )


class _CachingCursor(_Cursor):  # type: ignore[misc]
    __slots__ = ()

    def execute(self, query: Any, params: Any = None, *, prepare: Any = None, binary: Any = None) -> Any:
        send = partial(super().execute, query, params, prepare=prepare, binary=binary)
        if work := _through_cache(self, send, query, params, binary):
            run_blocking(work)
        else:
            send()
        return self


class _AsyncCachingCursor(_AsyncCursor):  # type: ignore[misc]
    __slots__ = ()

    async def execute(
        self, query: Any, params: Any = None, *, prepare: Any = None, binary: Any = None
    ) -> Any:
        send = partial(super().execute, query, params, prepare=prepare, binary=binary)
        await (_through_cache(self, send, query, params, binary) or send())
        return self


@lru_cache(maxsize=64)
def _caching(base: Any) -> Any:
    """Ours comes last, so that it sees a statement as the application's own cursor class has rewritten it."""
    ours = _AsyncCachingCursor if issubclass(base, psycopg.AsyncCursor) else _CachingCursor
    if issubclass(base, ours):
        return base
    bases = (ours,) if issubclass(ours, base) else (base, ours)
    return type(base.__name__, bases, {"__slots__": (), "__module__": base.__module__})


class _Caching:
    """What the two connection classes share."""

    pgfresh_origins: Origins
    pgfresh_plain: PsycopgSession
    _pgfresh_pool: Any  # unset until a pool takes it, as the driver expects

    def pgfresh_follow(self, *, has_context: bool) -> None:
        self.pgfresh_plain = PsycopgSession(self, self.pgfresh_origins)
        if has_context:  # which may bring any loader or dumper
            self.adapters.register_loader.count += 1  # type: ignore[attr-defined]

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        cursor = super().cursor(*args, **kwargs)  # type: ignore[misc]
        if not hasattr(bare := unwrapped(cursor), "name"):  # as a server-side one has
            bare.__class__ = _caching(bare.__class__)
        return cursor

    @property
    def _pool(self) -> Any:
        """A pool sets this as it hands the connection out and takes it back, and has no public hook."""
        return self._pgfresh_pool

    @_pool.setter
    def _pool(self, pool: Any) -> None:
        self._pgfresh_pool = pool
        self.pgfresh_plain.lent_by(pool)

    def _noticing(self, work: object) -> AbstractContextManager[None]:
        session = self.pgfresh_plain
        return nullcontext() if session.is_callers_turn() else session.noticing(work)


class CachingConnection(_Caching, _Connection):  # type: ignore[misc]
    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Any:
        connection = super().connect(*args, **kwargs)
        unwrapped(connection).pgfresh_follow(has_context=bool(kwargs.get("context")))
        return connection

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        with self._noticing(gen):
            return super().wait(gen, *args, **kwargs)

    @contextmanager
    def transaction(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        if self.pgfresh_plain.owes_transaction:  # or the block would commit, where it is meant as a savepoint
            self.execute("")
        with super().transaction(*args, **kwargs) as transaction:
            yield transaction

    def close(self) -> None:
        self.pgfresh_plain.released()
        super().close()


class AsyncCachingConnection(_Caching, _AsyncConnection):  # type: ignore[misc]
    @classmethod
    async def connect(cls, *args: Any, **kwargs: Any) -> Any:
        connection = await super().connect(*args, **kwargs)
        unwrapped(connection).pgfresh_follow(has_context=bool(kwargs.get("context")))
        return connection

    async def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        with self._noticing(gen):
            return await super().wait(gen, *args, **kwargs)

    @asynccontextmanager
    async def transaction(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        if self.pgfresh_plain.owes_transaction:
            await self.execute("")
        async with super().transaction(*args, **kwargs) as transaction:
            yield transaction

    async def close(self) -> None:
        self.pgfresh_plain.released()
        await super().close()
