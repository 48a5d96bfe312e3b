"""psycopg2, which writes values into the statement and has no way to send a bare Parse."""

import datetime
import operator
import re
import secrets
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

from psycopg.postgres import types as builtin_types
from psycopg2 import extensions, extras

from db_triggers.freshness import waiting
from db_triggers.routes import Route
from db_triggers.tracers import unwrapped
from pgfresh.connections import settings
from pgfresh.connections.handles import Handle, session_of
from pgfresh.connections.wire import (
    Binding,
    Notice,
    Row,
    Status,
    UnknownAdapterError,
    Wire,
    as_text,
    number_type,
)
from pgfresh.core.refusals import Refusal, RefusedError

_STATUSES = {
    extensions.TRANSACTION_STATUS_IDLE: Status.IDLE,
    extensions.TRANSACTION_STATUS_INTRANS: Status.OPEN,
}
_LEVELS = {
    extensions.ISOLATION_LEVEL_READ_UNCOMMITTED: "read uncommitted",
    extensions.ISOLATION_LEVEL_READ_COMMITTED: "read committed",
    extensions.ISOLATION_LEVEL_REPEATABLE_READ: "repeatable read",
    extensions.ISOLATION_LEVEL_SERIALIZABLE: "serializable",
}
_SENDING = ("execute", "executemany", "callproc", "copy_from", "copy_to", "copy_expert")
_CASTS: list[tuple[Any, str]] = [
    (bool, "bool"),
    (UUID, "uuid"),
    (extras.Inet, "inet"),
    (datetime.timedelta, "interval"),
    (bytes | bytearray | memoryview | extensions.Binary, "bytea"),
]
# Stands for the oid of an extension's type, which the driver too names in the statement.
_HSTORE = -1
# The driver gives a notice as one text, in the language of the server's messages.
_NOTICE = re.compile(r"[^:\n]*:\s+(?P<message>[^\n]*)\n[^:\n]*:\s+(?P<detail>.*)", re.DOTALL)
_UTILITY_TREE = re.compile(r"\(\s*\{QUERY\s+:commandType\s+[56]\b")


_traffic = weakref.WeakKeyDictionary[object, int]()


def _count(connection: object, sent: int = 1) -> None:
    _traffic[connection] = _traffic.get(connection, 0) + sent


@lru_cache(maxsize=64)
def _counting(base: type) -> Any:
    """A cursor class that counts what its cursors send, as a plain connection cannot be observed."""

    def counted(method: Callable[..., Any]) -> Callable[..., Any]:
        def send(cursor: Any, /, *args: Any, **kwargs: Any) -> Any:
            _count(cursor.connection)
            settings.note_statement(args and args[0])
            return method(cursor, *args, **kwargs)

        return send

    if hasattr(base, "pgfresh_counts"):
        return base
    methods = {name: counted(getattr(base, name)) for name in _SENDING}
    return type(base.__name__, (base,), methods | {"pgfresh_counts": True})


class _Observed(extensions.connection):
    """A connection whose cursors all count, whatever their class and however early they are made."""

    def cursor(self, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        factory = cursor_factory or getattr(self, "cursor_factory", None) or extensions.cursor
        return super().cursor(
            name, _counting(factory) if isinstance(factory, type) else factory, *args, **kwargs
        )

    def reset(self) -> None:
        _count(self)
        super().reset()


@lru_cache(maxsize=64)
def _observed(base: type) -> type:
    # Ours comes last, so that it sees the cursor class that the application's own connection picks.
    bases = (_Observed,) if issubclass(_Observed, base) else (base, _Observed)
    return type(base.__name__, bases, {"__module__": base.__module__})  # after which Datadog names its spans


def connect_observed(connect: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `psycopg2.connect`, or something that takes its arguments."""
    factory: Any = kwargs.get("connection_factory") or extensions.connection
    if extensions.connection in getattr(factory, "__mro__", ()):  # it may also be a function
        kwargs["connection_factory"] = _observed(factory)
    return connect(*args, **kwargs)


class _Wire(Wire):
    EMPTY_PARAMETERS_ARE_NONE = True
    waiter = waiting.THREAD

    def __init__(self, connection: Any) -> None:
        self._connection: Any = weakref.proxy(connection)
        self._key = weakref.ref(connection)
        self._factory = connection.cursor_factory = _counting(connection.cursor_factory or extensions.cursor)
        self._casters = list(connection.string_types.values())
        self._conversions = 0

    def status(self) -> Status:
        if self._connection.closed or self._connection.cursor_factory is not self._factory:
            return Status.UNUSABLE
        return _STATUSES.get(self._connection.get_transaction_status(), Status.UNUSABLE)

    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)

    def isolation(self) -> str | None:
        return _LEVELS.get(self._connection.isolation_level)

    def backend_pid(self) -> int:
        return int(self._connection.get_backend_pid())

    def route(self) -> Route:
        return Route.of_libpq(self._connection.info)

    def fileno(self) -> int:
        return int(self._connection.fileno())

    def traffic(self) -> int:
        connection = self._key()
        return 0 if connection is None else _traffic.get(connection, 0)

    def conversions(self) -> int:
        casters = list(self._connection.string_types.values())
        # By identity, as two casters of one type are equal.
        if len(casters) != len(self._casters) or not all(map(operator.is_, casters, self._casters)):
            self._casters = casters
            self._conversions += 1
        return self._conversions

    def binding(self, cursor: Any) -> Binding:
        return Binding.CLIENT

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        return [_literal_type(value) for value in values]

    async def rows(self, sql: str) -> list[Row]:
        idle = self.status() is Status.IDLE
        try:
            with self._connection.cursor(cursor_factory=_counting(extensions.cursor)) as cursor:
                cursor.execute(sql)
                return [as_text(row) for row in cursor]
        finally:
            if idle and not self._connection.closed:
                self._end_drivers_transaction()

    async def run(self, sql: str) -> None:
        with self._connection.cursor(cursor_factory=_counting(extensions.cursor)) as cursor:
            cursor.execute(sql)

    async def parse(self, sql: str, types: Sequence[int]) -> list[Notice]:
        if self._connection.server_version < 150_000:  # whose PREPARE prints no tree
            raise RefusedError(Refusal("caching queries on psycopg2 needs PostgreSQL 15 or later"))
        name = f"pgfresh_{secrets.token_hex(8)}"
        declared = f"({', '.join(map(_type_name, types))})" if types else ""
        theirs, self._connection.notices = self._connection.notices, []
        try:
            await self.run(f"PREPARE {name}{declared} AS {sql}\n; DEALLOCATE {name}")
        finally:
            texts, self._connection.notices = self._connection.notices, theirs
        notices = [(found["message"], found["detail"]) for text in texts if (found := _NOTICE.match(text))]
        return [notice for notice in notices if not _UTILITY_TREE.match(notice[1])]

    async def begin(self, commands: str = "") -> None:
        if self.autocommit():
            await super().begin(commands)
        elif commands:  # the driver begins with the next command
            await self.run(commands)

    async def rollback(self) -> None:
        if self.autocommit():
            await super().rollback()
        else:
            self._end_drivers_transaction()

    def _end_drivers_transaction(self) -> None:
        if not self.autocommit():
            _count(self._key(), 2)  # its BEGIN and ROLLBACK were round trips of our making
            self._connection.rollback()


def _literal_type(value: object) -> int:
    if value is None:
        return 0
    adapter = type(adapted := unwrapped(extensions.adapt(value)))
    if adapter is extensions.AsIs or not adapter.__module__.startswith(("psycopg2", "django.db.backends.")):
        raise UnknownAdapterError
    if isinstance(value, tuple):  # a list of values in the statement, which no parameter can stand for
        raise UnknownAdapterError
    if isinstance(adapted, extras.HstoreAdapter):
        return _HSTORE
    if isinstance(adapted, extras.RangeAdapter) and adapted.name:  # one of numbers has no name, and no type
        if (info := builtin_types.get(adapted.name)) is None:
            raise UnknownAdapterError
        return info.oid
    if isinstance(value, list):
        elements = [_literal_type(element) or builtin_types["text"].oid for element in value]
        if _HSTORE in elements:
            raise UnknownAdapterError
        return builtin_types[max(elements)].array_oid if elements else 0
    if number := number_type(value):
        return number
    if isinstance(value, datetime.datetime | datetime.time):
        name = "timestamp" if isinstance(value, datetime.datetime) else "time"
        return builtin_types[name + "tz" * (value.tzinfo is not None)].oid
    if isinstance(value, datetime.date):
        return builtin_types["date"].oid
    return next((builtin_types[name].oid for kind, name in _CASTS if isinstance(value, kind)), 0)


def _type_name(oid: int) -> str:
    if not oid:
        return "pg_catalog.unknown"
    if oid == _HSTORE:
        return "hstore"
    info = builtin_types[oid]
    return f'pg_catalog."{info.name}"' + "[]" * (oid == info.array_oid)


def make_wire(connection: Any, _adapter: object = None) -> Wire:
    return _Wire(connection)


def _connection(connection: Any) -> Handle:
    session = session_of(connection, make_wire)
    if not isinstance(connection, _Observed):  # what a cursor with a class of its own sends goes unseen
        session.forget()
    return Handle([session], variant=(connection.cursor_factory, session.variant()))


HANDLES = {"connection": _connection}
