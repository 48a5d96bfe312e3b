"""`@cached`: any function over any watched table."""

import inspect
import keyword
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener
from db_triggers.names import TableName
from pgfresh.connections.guard import notice_engines
from pgfresh.connections.usage import Usage
from pgfresh.core.memo import Memo
from pgfresh.core.reports import Report
from pgfresh.functions.live import follow
from pgfresh.functions.results import FunctionStats, Results
from pgfresh.functions.wrapper import build_wrapper, function_name, parameters_of
from pgfresh.tables import tables_of
from pgfresh.values.copies import copy_with, isolate
from pgfresh.values.keys import UnkeyableError
from pgfresh.values.sizes import size_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class CachedFunction(Protocol[P, R_co]):
    """A cached function, as a type checker sees it."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def stats(self) -> FunctionStats: ...

    def report(self) -> Report: ...

    def clear(self) -> None: ...

    def forget(self, *args: P.args, **kwargs: P.kwargs) -> None: ...

    def live(self, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[Any]: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(
        self: "CachedFunction[Concatenate[Any, Q], R]", instance: object, owner: type | None = None, /
    ) -> "CachedFunction[Q, R]": ...


def cached(
    listener: Listener,
    *tables: object,
    ttl: float = 60,
    max_entries: int = 512,
    max_bytes: int = 256 * 2**20,
    connection: str | None = None,
    ignore: str | Iterable[str] = (),
    scope: str | None = None,
    vary: Callable[[], object] | None = None,
    strict: bool = False,
    bypass: Callable[[], object] | None = None,
    copy: bool | Callable[[Any], Any] = True,
    shadow: bool = False,
) -> Callable[[Callable[P, R]], CachedFunction[P, R]]:
    """Caches a sync or async function until one of `tables` changes.

    Args:
        listener: Hears the database that the function reads.
        tables: Every table or view that it reads: a name, a SQLAlchemy table or model, or a Django model.
            Each table needs a watch: `pgfresh install TABLE`. With none, they are learnt from the
            statements that it runs on attached engines.
        ttl: Seconds that an entry lives at most.
        max_entries: Entries kept; the least recently used goes first.
        max_bytes: Memory that the entries may hold, by an estimate.
        connection: The argument that holds its SQLAlchemy, asyncpg or psycopg connection, or a path such as
            `self.session`. Its session's state takes its place in the key, and only committed data is cached.
        ignore: Other arguments to leave out of the key, such as `self`. A request cannot be left out.
        scope: A watch's scope column, and the argument of that name: writes with other values are ignored.
            It holds for every table, unless it is `id`, which means the first's, or written `table.column`.
        vary: Returns what else the result depends on, such as a tenant in a global. It takes the place of
            the context variables and thread-locals that pgfresh finds in the function's code.
        strict: Catch up with the database before each hit, for one round trip and no staleness at all.
        bypass: Returns true to skip the cache for this call.
        copy: Whether each caller gets its own copy of a mutable result, or the function that makes it.
        shadow: Serve nothing from the cache, but count and check the hits that there would have been.
    """
    if not isinstance(listener, Listener):
        raise InputError(f"Expected a Listener, not {type(listener).__name__}. Make one: Listener(dsn).")
    feed = listener.feed
    if scope and not tables:
        raise InputError(
            "scope= needs named tables. If you name none, pgfresh finds the rows that matter itself."
        )
    require_plain_function("vary", vary)
    require_plain_function("bypass", bypass)
    names = list(dict.fromkeys(name for table in tables for name in tables_of(table)))
    scope, unscoped = _parse_scope(scope, names) if scope else (None, [])
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    holder, *attributes = _parse_path(connection) if connection else [None]
    unkeyed = [*ignored, holder] if holder and not attributes else ignored
    keeper = copy_with(copy) if callable(copy) else isolate if copy else copy_with(None)

    def decorate(function: Callable[P, R]) -> CachedFunction[P, R]:
        _check(function, unkeyed, holder, scope)
        notice_engines()
        name, clock = function_name(function), feed.freshness.clock
        results = Results(
            name=name, shadow=shadow, max_entries=max_entries, max_bytes=max_bytes, ttl=ttl, clock=clock
        )
        memo = Memo(
            results,
            feed,
            names,
            name=name,
            varies=bool(vary),
            keeper=keeper,
            sizer=size_of,
            unscoped=unscoped,
            naming="named" if tables else "learnt",
            auditor=results.auditor,
        )
        wrapper, identify = build_wrapper(
            function,
            memo,
            Usage(feed, varies=bool(vary), learns=not tables),
            strict=strict,
            unkeyed=unkeyed,
            ignored=ignored,
            connection=connection,
            scope=scope,
            vary=vary,
            bypass=bypass,
        )

        def forget(*args: Any, **kwargs: Any) -> None:
            with suppress(UnkeyableError):  # then it was never stored
                results.forget(identify(*args, **kwargs)[0])

        def live(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
            if connection or identify(*args, **kwargs)[1] is not None:
                raise InputError(
                    f"{memo.name} takes a connection, which live() would hold for as long as it runs. "
                    "Have the function open its own."
                )
            call = partial(wrapper, *args, **kwargs)
            return follow(memo, call, is_async=inspect.iscoroutinefunction(function))

        vars(wrapper).update(stats=results.function_stats, report=memo.report, clear=results.clear)
        vars(wrapper).update(forget=forget, live=live)
        return cast(CachedFunction[P, R], wrapper)

    return decorate


def require_plain_function(option: str, value: object) -> None:
    if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
        raise InputError(f"{option}= takes a plain function with no arguments, not {value!r}.")


def _parse_path(connection: str) -> list[str]:
    """An argument's name, and the attributes that lead from it to the connection."""
    path = connection.split(".") if isinstance(connection, str) else [""]
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in path):
        raise InputError('connection= takes a name, as in connection="session" or connection="self.session".')
    return path


def _parse_scope(scope: str, tables: list[TableName]) -> tuple[str, list[TableName]]:
    """The column, and the tables whose column of that name is another thing."""
    if not isinstance(scope, str):
        raise InputError(f'scope= takes one name, as in scope="shop_id", not {scope!r}.')
    table, _, column = scope.rpartition(".")
    if not table and column != "id":
        return column, []
    # A product's id is not its category's, though both watches may be scoped by "id".
    meant = TableName.parse(table) if table else tables[0]
    if meant not in tables:
        raise InputError(f"The scope's table, {meant}, is not among those named. Spell it as they do.")
    return column, [name for name in tables if name != meant]


def _check(function: Callable[..., Any], unkeyed: list[str], holder: str | None, scope: str | None) -> None:
    if isinstance(function, staticmethod | classmethod | property) or not callable(function):
        raise InputError(f"@cached takes a function. Put it below @{type(function).__name__}.")
    name = function_name(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{name} is a generator, which can be read only once. Return a list instead.")
    parameters = [parameter.name for parameter in parameters_of(function)]
    for argument in (*unkeyed, holder, scope):
        if argument is not None and argument not in parameters:
            raise InputError(f"{name} has no argument {argument!r}. It has: {', '.join(parameters)}.")
    if scope in unkeyed:
        raise InputError(f"The scope, {scope!r}, must be part of the key. Take it out of ignore=.")
