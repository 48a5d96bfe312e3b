"""psycopg 3, sync and async. It talks to libpq directly, so that the driver begins no transaction for us."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from db_triggers.freshness import waiting
from pgfresh.queries.discovery import Parsed
from pgfresh.queries.wires import Binding, Status, UnknownAdapterError, Wire
from pgfresh.queries.wires.literals import number_type

_STATUSES: dict[int, Status] = {TransactionStatus.IDLE: Status.IDLE, TransactionStatus.INTRANS: Status.OPEN}
# These pass through `wait` too, but only note a setting for the next BEGIN.
_SILENT = {"_set_autocommit_gen", "_set_isolation_level_gen", "_set_read_only_gen", "_set_deferrable_gen"}


@lru_cache(maxsize=32)
def _binding_of(cursor_factory: Hashable) -> Binding:
    if hasattr(cursor_factory, "mogrify"):
        return Binding.CLIENT
    raw = psycopg.RawCursor | psycopg.AsyncRawCursor
    is_raw = isinstance(cursor_factory, type) and issubclass(cursor_factory, raw)
    return Binding.NUMBERED if is_raw else Binding.SERVER


class _CountingWait:
    """Stands in for a connection's `wait`, through which all its traffic goes."""

    def __init__(self, connection: Any) -> None:
        self.count = 0
        self._connection = weakref.ref(connection)
        self._wait = type(connection).wait

    def __call__(self, generator: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(generator, "__name__", None) not in _SILENT:
            self.count += 1
        return self._wait(self._connection(), generator, *args, **kwargs)


class _CountingRegister:
    """Stands in for the method with which a connection's adapters take a loader."""

    def __init__(self, register: Callable[..., None]) -> None:
        self.count = 0
        self._register = register

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.count += 1
        self._register(*args, **kwargs)


class _Wire(Wire):
    waiter = waiting.THREAD

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._pgconn = connection.pgconn
        if not isinstance(connection.wait, _CountingWait):
            connection.wait = _CountingWait(connection)
        self._counter: _CountingWait = connection.wait
        adapters = connection.adapters
        if not isinstance(adapters.register_loader, _CountingRegister):
            adapters.register_loader = _CountingRegister(adapters.register_loader)
        self._loaders: _CountingRegister = adapters.register_loader

    def status(self) -> Status:
        if self._pgconn.pipeline_status:
            return Status.UNUSABLE
        return _STATUSES.get(self._pgconn.transaction_status, Status.UNUSABLE)

    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)

    def isolation(self) -> str | None:
        level = self._connection.isolation_level
        return None if level is None else str(level.name).lower().replace("_", " ")

    def backend_pid(self) -> int:
        return int(self._pgconn.backend_pid)

    def traffic(self) -> int:
        return self._counter.count

    def conversions(self) -> int:
        return self._loaders.count

    def binding(self, cursor: Any) -> Binding:
        # SQLAlchemy's stand-in for an async cursor does not show its class, but the connection made it.
        kind: Any = type(cursor) if isinstance(cursor, psycopg.Cursor) else self._connection.cursor_factory
        return _binding_of(kind)

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        transformer = Transformer(cursor if isinstance(cursor, psycopg.Cursor) else self._connection)
        literals = self.binding(cursor) is Binding.CLIENT
        types = []
        for value in values:
            dumper = transformer.get_dumper(value, PyFormat.AUTO)
            if literals and not type(dumper).__module__.startswith(("psycopg", "django.db.backends.")):
                raise UnknownAdapterError
            types.append((literals and number_type(value)) or dumper.oid)
        return types

    def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        result, encoding = self._query(sql), self._connection.info.encoding
        values = [[result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples)]
        return [tuple(None if v is None else bytes(v).decode(encoding) for v in row) for row in values]

    def run(self, sql: str) -> None:
        self._query(sql)

    def parse(self, sql: str, types: Sequence[int]) -> Parsed:
        notices: list[tuple[str, str]] = []

        def note(diagnostic: errors.Diagnostic) -> None:
            notices.append((diagnostic.message_primary or "", diagnostic.message_detail or ""))

        def exchange() -> PQGen[list[PGresult]]:
            self._pgconn.send_prepare(b"", sql.encode(self._connection.info.encoding), types)
            results: list[PGresult] = yield from generators.execute(self._pgconn)
            return results

        self._connection.add_notice_handler(note)
        try:
            self._last_result(exchange())
        finally:
            self._connection.remove_notice_handler(note)
        return Parsed(notices)

    def _query(self, sql: str) -> PGresult:
        def exchange() -> PQGen[list[PGresult]]:
            self._pgconn.send_query(sql.encode(self._connection.info.encoding))
            results: list[PGresult] = yield from generators.execute(self._pgconn)
            return results

        return self._last_result(exchange())

    def _last_result(self, exchange: PQGen[list[PGresult]]) -> PGresult:
        result = self._wait(exchange)[-1]
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, self._connection.info.encoding)
        return result

    def _wait(self, exchange: PQGen[list[PGresult]]) -> list[PGresult]:
        with self._connection.lock:
            results: list[PGresult] = self._connection.wait(exchange)
        return results


class _AsyncWire(_Wire):
    def __init__(self, connection: Any) -> None:
        from pgfresh.drivers.sqlalchemy import GREENLET  # only SQLAlchemy brings async connections here

        super().__init__(connection)
        self.waiter = self._greenlet = GREENLET

    def _wait(self, exchange: PQGen[list[PGresult]]) -> list[PGresult]:
        async def wait() -> list[PGresult]:
            async with self._connection.lock:
                results: list[PGresult] = await self._connection.wait(exchange)
            return results

        return self._greenlet.run(wait())


def make_wire(connection: Any, _adapter: object) -> Wire:
    return _AsyncWire(connection) if isinstance(connection, psycopg.AsyncConnection) else _Wire(connection)
