"""asyncpg under SQLAlchemy, whose adapter holds the transaction's settings."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from pgfresh.drivers.sqlalchemy import GREENLET
from pgfresh.queries.discovery import Parsed
from pgfresh.queries.wires import Binding, Status, Wire, as_text

_copies = WeakKeyDictionary[object, int]()


@cache
def _counting(base: type) -> type:
    """A connection class that counts COPY FROM, which the driver's own count of queries leaves out."""

    def counted(method: Callable[..., Any]) -> Callable[..., Any]:
        async def copy(connection: object, *args: Any, **kwargs: Any) -> Any:
            _copies[connection] += 1
            return await method(connection, *args, **kwargs)

        return copy

    copying = ("copy_to_table", "copy_records_to_table", "copy_from_query")
    return type(base.__name__, (base,), {"__slots__": (), **{n: counted(getattr(base, n)) for n in copying}})


class _Wire(Wire):
    waiter = GREENLET

    def __init__(self, connection: Any, adapter: Any) -> None:
        self._connection = connection
        self._adapter = adapter
        self._protocol = connection._protocol  # noqa: SLF001 - it alone counts prepared statements' runs
        if connection not in _copies:
            _copies[connection] = 0
            connection.__class__ = _counting(connection.__class__)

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
        return int(self._protocol.queries_count) + _copies[self._connection]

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
