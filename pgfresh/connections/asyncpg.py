"""asyncpg, by itself or under SQLAlchemy, whose adapter then holds the transaction's settings."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

from asyncpg.transaction import Transaction

from db_triggers.freshness import waiting
from db_triggers.routes import Route
from db_triggers.tracers import untraced, unwrapped
from pgfresh.connections import settings
from pgfresh.connections.handles import Handle, pooled_session, session_of
from pgfresh.connections.origins import Origin
from pgfresh.connections.pools import PlainOrigin, handle_of
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Binding, Notice, Row, Status, Wire, as_text

_SENDING = """
    execute executemany fetch fetchmany fetchrow fetchval prepare
    copy_to_table copy_records_to_table copy_from_query copy_from_table
""".split()
_CONVERTING = ["set_type_codec", "set_builtin_type_codec", "reset_type_codec"]
_ENDINGS = ("COMMIT", "COMMIT;", "ROLLBACK", "ROLLBACK;", "commit", "rollback")


@dataclass(slots=True)
class _Counts:
    calls: int = 0
    """What to add to the driver's own count of queries, which has the endings and leaves out COPY FROM."""
    codecs: int = 0
    owing: "weakref.ref[_Wire] | None" = None
    """Set while the application's transaction has had only hits."""


_counts = weakref.WeakKeyDictionary[object, _Counts]()
# A pool has no room for an attribute, nor for a weak reference. Its queue stands for it.
_pools = weakref.WeakKeyDictionary[object, PlainOrigin]()


def _queries(connection: Any) -> int:
    protocol = connection._protocol  # noqa: SLF001 - it alone counts prepared statements' runs
    return int(protocol.queries_count) if protocol else 0  # one that was terminated has none


async def _open_owed_transaction(connection: object) -> None:
    """Otherwise what the application sends through the driver would be committed at once."""
    counts = _counts[connection]
    if wire := counts.owing and counts.owing():
        counts.owing = None
        await wire.open_transaction()


class _Transaction(Transaction):
    """The driver's own, which has to become a savepoint if the application's transaction is owed."""

    __slots__ = ()
    _connection: object

    async def start(self) -> None:
        await _open_owed_transaction(self._connection)
        await super().start()


@cache
def observed(base: Any) -> type:
    """A connection class that counts calls."""

    def counted(name: str) -> Callable[..., Any]:
        async def send(connection: object, /, *args: Any, **kwargs: Any) -> Any:
            await _open_owed_transaction(connection)
            counts, before = _counts[connection], _queries(connection)
            if name == "execute" and args[:1] in zip(_ENDINGS):
                result = await base.execute(connection, *args, **kwargs)
                counts.calls -= _queries(connection) - before
                return result
            counts.calls += 1
            counts.codecs += name in _CONVERTING
            settings.note_statement(args and args[0])
            return await getattr(base, name)(connection, *args, **kwargs)

        return send

    def transaction(connection: object, /, **options: Any) -> Any:
        made = base.transaction(connection, **options)
        if type(made) is Transaction:
            made.__class__ = _Transaction
        return made

    methods = {name: counted(name) for name in _SENDING + _CONVERTING if hasattr(base, name)}
    alike = {"__slots__": (), "__module__": base.__module__, "pgfresh_counts": True}
    return type(base.__name__, (base,), {**alike, "transaction": transaction, **methods})


class _Wire(Wire):
    OWES_TRANSACTIONS = True
    waiter = waiting.ASYNCIO

    def __init__(self, connection: Any, adapter: Any) -> None:
        self._connection = weakref.proxy(connection)
        self._protocol = connection._protocol  # noqa: SLF001
        self._adapter = adapter
        if connection not in _counts:
            _counts[connection] = _Counts()
        if not hasattr(connection, "pgfresh_counts"):
            connection.__class__ = observed(connection.__class__)
        self._counts = _counts[connection]
        # Our own statements pass beneath a class that a query cache has put on top.
        self._driver: Any = next(each for each in type(connection).__mro__ if "pgfresh_counts" in vars(each))
        self._itself = weakref.ref(connection)

    def status(self) -> Status:
        # The driver does not tell a failed transaction from none, but the session is unknown after any error.
        if not self._protocol.is_connected():
            return Status.UNUSABLE
        return Status.OPEN if self._protocol.is_in_transaction() else Status.IDLE

    def autocommit(self) -> bool:
        return self._adapter is None or bool(self._adapter.autocommit)

    def isolation(self) -> str | None:
        level = self._adapter and self._adapter.isolation_level
        return None if level in (None, "autocommit") else str(level).replace("_", " ")

    def backend_pid(self) -> int:
        return int(self._connection.get_server_pid())

    def route(self) -> Route:
        return Route.of_asyncpg(self._connection)

    def fileno(self) -> int:
        return int(self._connection._transport.get_extra_info("socket").fileno())  # noqa: SLF001

    def traffic(self) -> int:
        queries: int = self._protocol.queries_count
        return queries + self._counts.calls

    def conversions(self) -> int:
        return self._counts.codecs

    def binding(self, cursor: Any) -> Binding:
        return Binding.NUMBERED

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        return [0] * len(values)

    async def rows(self, sql: str) -> list[Row]:
        # This is no reason to open a transaction that is owed.
        owing, self._counts.owing = self._counts.owing, None
        try:
            with untraced(self._connection):
                # Unnamed, as a named statement would stay behind on a pooler's shared connection.
                statement = await self._driver.prepare(self._itself(), sql, name="")
                return [as_text(record) for record in await statement.fetch()]
        finally:
            self._counts.owing = owing

    def plain_rows(self, rows: list[Any]) -> list[Any]:
        return list(map(tuple, rows))

    def owe_transaction(self, owed: bool) -> None:
        owed = owed and not self.autocommit() and self.status() is Status.IDLE
        self._counts.owing = weakref.ref(self) if owed else None

    async def open_transaction(self) -> None:
        from sqlalchemy.util import greenlet_spawn

        await greenlet_spawn(lambda: self._adapter.cursor().execute("SELECT 1"))  # it has no other public way

    def fail(self, error: Exception) -> NoReturn:
        if self._adapter is not None:
            self._adapter._handle_exception(error)  # noqa: SLF001 - it alone turns errors into the DB-API's
        raise error

    async def run(self, sql: str) -> None:
        with untraced(self._connection):
            await self._driver.execute(self._itself(), sql)

    async def rows_after(self, command: str, sql: str) -> list[Row]:
        await self.run(command)
        return await self.rows(sql)

    async def parse(self, sql: str, types: Sequence[int]) -> list[Notice]:
        notices: list[Notice] = []

        def note(_connection: object, notice: Any) -> None:
            if notice.query == sql:  # not from the driver's own queries about types that are new to it
                notices.append((notice.message or "", notice.detail or ""))

        self._connection.add_log_listener(note)
        try:
            with untraced(self._connection):
                await self._driver.prepare(self._itself(), sql, name="")
            await asyncio.sleep(0)  # the driver passes notices on in the loop's next turn
        finally:
            self._connection.remove_log_listener(note)
        return notices


def _real(connection: Any) -> Any:
    """A pool hands out proxies."""
    return unwrapped(getattr(connection, "_con", None) or connection)


def make_wire(connection: Any, adapter: Any = None) -> Wire:
    return _Wire(_real(connection), adapter)


def _connection(connection: Any) -> Handle:
    if getattr(connection, "_con", connection) is None:  # given back to its pool, as the driver will say
        return Handle(unsent=True)
    if (real := _real(connection)).is_closed():
        return Handle(unsent=True)
    return handle_of(session_of(real, make_wire), real._protocol.get_record_class())  # noqa: SLF001


def origin_of(pool: Any) -> PlainOrigin:
    queue, has_hook = pool._queue, pool._setup is not None  # noqa: SLF001
    return _pools.get(queue) or _pools.setdefault(queue, PlainOrigin(has_hook=has_hook))


def _pool(pool: Any) -> Handle:
    if pool._queue is None:  # noqa: SLF001 - not yet open, as the driver will say
        return Handle(unsent=True)
    origin = origin_of(pool)
    late = origin.sets_state_late()
    return Handle(origins=[origin], late=late, is_pool=True, borrow=partial(_borrow, pool, origin))


@asynccontextmanager
async def _borrow(pool: Any, origin: Origin) -> AsyncIterator[list[Session]]:
    async with pool.acquire() as connection:
        yield [pooled_session(connection, make_wire(connection), origin)]


HANDLES = {"Connection": _connection, "PoolConnectionProxy": _connection, "Pool": _pool}
