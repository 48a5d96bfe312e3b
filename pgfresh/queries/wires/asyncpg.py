"""asyncpg under SQLAlchemy, whose adapter holds the transaction's settings."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakValueDictionary

from asyncpg.transaction import Transaction
from sqlalchemy.util import greenlet_spawn

from pgfresh.drivers.sqlalchemy import GREENLET
from pgfresh.queries.discovery import Parsed
from pgfresh.queries.wires import Binding, Status, Wire, as_text

_SENDING = """
    execute executemany fetch fetchmany fetchrow fetchval prepare
    copy_to_table copy_records_to_table copy_from_query copy_from_table
""".split()
_CONVERTING = ["set_type_codec", "set_builtin_type_codec", "reset_type_codec"]

_calls = WeakKeyDictionary[object, int]()
_codecs = WeakKeyDictionary[object, int]()
# By their connections' ids, the wires on which the application's transaction has had only hits.
_owing = WeakValueDictionary[int, "_Wire"]()


async def _open_owed_transaction(connection: object) -> None:
    """Otherwise what the application sends through the driver would be committed at once."""
    if wire := _owing.pop(id(connection), None):
        await greenlet_spawn(wire.open_transaction)


class _Transaction(Transaction):
    """The driver's own, which has to become a savepoint if the application's transaction is owed."""

    __slots__ = ()
    _connection: object

    async def start(self) -> None:
        await _open_owed_transaction(self._connection)
        await super().start()


@cache
def _observed(base: Any) -> type:
    """A connection class that counts calls, as the driver's own count of queries leaves out COPY FROM."""

    def observed(name: str) -> Callable[..., Any]:
        async def send(connection: object, /, *args: Any, **kwargs: Any) -> Any:
            await _open_owed_transaction(connection)
            (_codecs if name in _CONVERTING else _calls)[connection] += 1
            return await getattr(base, name)(connection, *args, **kwargs)

        return send

    def transaction(connection: object, /, **options: Any) -> Any:
        made = base.transaction(connection, **options)
        if type(made) is Transaction:
            made.__class__ = _Transaction
        return made

    methods = {name: observed(name) for name in _SENDING + _CONVERTING if hasattr(base, name)}
    return type(base.__name__, (base,), {"__slots__": (), "transaction": transaction, **methods})


class _Wire(Wire):
    waiter = GREENLET

    def __init__(self, connection: Any, adapter: Any) -> None:
        self._connection = connection
        self._adapter = adapter
        self._protocol = connection._protocol  # noqa: SLF001 - it alone counts prepared statements' runs
        if connection not in _calls:
            _calls[connection] = _codecs[connection] = 0
            connection.__class__ = _observed(connection.__class__)

    def status(self) -> Status:
        # The driver does not tell a failed transaction from none, but the session is unknown after any error.
        if self._connection.is_closed():
            return Status.UNUSABLE
        return Status.OPEN if self._connection.is_in_transaction() else Status.IDLE

    def autocommit(self) -> bool:
        return bool(self._adapter.autocommit)

    def isolation(self) -> str | None:
        level = self._adapter.isolation_level
        return None if level in (None, "autocommit") else str(level).replace("_", " ")

    def backend_pid(self) -> int:
        return int(self._connection.get_server_pid())

    def traffic(self) -> int:
        return int(self._protocol.queries_count) + _calls[self._connection]

    def conversions(self) -> int:
        return _codecs[self._connection]

    def binding(self, cursor: Any) -> Binding:
        return Binding.NUMBERED

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        return [0] * len(values)

    def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        async def fetch() -> list[Any]:
            # Unnamed, as a named statement would stay behind on a pooler's shared connection.
            records: list[Any] = await (await self._connection.prepare(sql, name="")).fetch()
            return records

        return [as_text(record) for record in GREENLET.run(fetch())]

    def plain_rows(self, rows: list[Any]) -> list[Any]:
        return list(map(tuple, rows))

    def owe_transaction(self, owed: bool) -> None:
        if owed and not self.autocommit() and self.status() is Status.IDLE:
            _owing[id(self._connection)] = self
        elif id(self._connection) in _owing:
            del _owing[id(self._connection)]

    def open_transaction(self) -> None:
        self._adapter.cursor().execute("SELECT 1")  # the adapter has no other public way

    def fail(self, error: Exception) -> NoReturn:
        self._adapter._handle_exception(error)  # noqa: SLF001 - it alone turns errors into the DB-API's
        raise error

    def run(self, sql: str) -> None:
        GREENLET.run(self._connection.execute(sql))

    def parse(self, sql: str, types: Sequence[int]) -> Parsed:
        notices: list[tuple[str, str]] = []

        def note(_connection: object, notice: Any) -> None:
            if notice.query == sql:  # not from the driver's own queries about types that are new to it
                notices.append((notice.message or "", notice.detail or ""))

        async def prepare() -> None:
            await self._connection.prepare(sql, name="")
            await asyncio.sleep(0)  # the driver passes notices on in the loop's next turn

        self._connection.add_log_listener(note)
        try:
            GREENLET.run(prepare())
        finally:
            self._connection.remove_log_listener(note)
        return Parsed(notices)


def make_wire(connection: Any, adapter: Any) -> Wire:
    return _Wire(connection, adapter)
