"""A trigger, described as data."""

import json
import shlex
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal
from uuid import UUID

from db_triggers.errors import InputError
from db_triggers.names import TableName

Value = str | int | bool | UUID | None
Via = Literal["notify", "log"]


@dataclass(frozen=True, init=False)
class Watch:
    """Which writes to a table are reported, and how.

    Args:
        table: The name as SQL reads it, such as `products` or `shop."Order Items"`.
        where: Report only rows that match before or after the write. Maps each column to a
            value, a list of values, or `None` for NULL.
        columns: Report an UPDATE only if it changes one of these, a `where` column or a scope.
        scope: A column whose value goes with the report, for `cached(..., scope=)`. The log takes several.
        via: `"notify"`, or `"log"` for the change log, which suits busy tables and poolers.

    With `where` or `columns`, a watch covers only functions that read within them.
    """

    table: str
    where: Mapping[str, tuple[str | None, ...]]
    columns: tuple[str, ...]
    scope: str | tuple[str, ...] | None
    via: Via

    def __init__(
        self,
        table: str,
        *,
        where: Mapping[str, Value | Iterable[Value]] | None = None,
        columns: Iterable[str] | None = None,
        scope: str | Iterable[str] | None = None,
        via: Via = "notify",
    ) -> None:
        if via not in ("notify", "log"):
            raise InputError(f"`via` is 'notify' or 'log', not {via!r}.")
        scopes = _scopes(scope)
        if len(scopes) > 1 and via != "log":
            raise InputError("A notification carries one scope. For several, add --via log or via='log'.")
        if where is not None and not isinstance(where, Mapping):
            raise InputError("`where` maps columns to values, as in where={'status': 'published'}.")
        if isinstance(columns, str):
            raise InputError(f"`columns` takes a list of names, as in columns=[{columns!r}].")
        tests = {_column(column): _values(column, values) for column, values in (where or {}).items()}
        object.__setattr__(self, "table", str(TableName.parse(table)))
        object.__setattr__(self, "where", MappingProxyType(dict(sorted(tests.items()))))
        object.__setattr__(self, "columns", tuple(sorted({_column(column) for column in columns or ()})))
        object.__setattr__(self, "scope", scopes if len(scopes) > 1 else next(iter(scopes), None))
        object.__setattr__(self, "via", via)

    def __hash__(self) -> int:
        return hash((self.table, encode_filter(self)))

    def __repr__(self) -> str:
        return f"Watch({source_arguments(self)})"

    def __reduce__(self) -> tuple[object, ...]:
        return decode_filter, (self.table, encode_filter(self))


def _column(name: str) -> str:
    if not isinstance(name, str) or not name or "\x00" in name:
        raise InputError(f"{name!r} is not a column name. Spell it as the table does, without quotes.")
    return name


def _scopes(given: str | Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    columns = tuple(dict.fromkeys(map(_column, names)))
    return tuple(sorted(columns)) if isinstance(given, Set) else columns


def scope_columns(watch: Watch) -> tuple[str, ...]:
    return (watch.scope,) if isinstance(watch.scope, str) else watch.scope or ()


def _values(column: str, given: Value | Iterable[Value]) -> tuple[str | None, ...]:
    values: list[Any]
    values = [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else list(given)
    if not values or not all(isinstance(value, Value) and "\x00" not in str(value) for value in values):
        raise InputError(
            f"Cannot filter {column} on {given!r}. Use a string, an integer, a boolean, a UUID or None, "
            "or a list of them."
        )
    return tuple(sorted({_text(value) for value in values}, key=lambda text: (text is None, text)))


def _text(value: Value) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return str.__str__(value)  # the value of a string enum, not its name
    return str(value).lower()


def source_arguments(watch: Watch) -> str:
    """The watch as the arguments of a Python call."""
    return repr(watch.table) + "".join(f", {name}={value!r}" for name, value in _options(watch).items())


def _options(watch: Watch) -> dict[str, object]:
    options = {
        "where": {column: list(values) for column, values in watch.where.items()},
        "columns": list(watch.columns),
        "scope": watch.scope,
        "via": watch.via if watch.via != "notify" else None,
    }
    return {name: value for name, value in options.items() if value}


def encode_filter(watch: Watch) -> str:
    """The trigger's record of its own watch, kept as one of its arguments."""
    return json.dumps(_options(watch))


def decode_filter(table: str, encoded: str) -> Watch:
    return Watch(table, **json.loads(encoded))


def on_table(watch: Watch, table: TableName) -> Watch:
    return Watch(str(table), where=watch.where, columns=watch.columns, scope=watch.scope, via=watch.via)


def compared_columns(watch: Watch) -> list[str]:
    """The columns whose change makes an UPDATE notify. Empty means the whole row."""
    if not watch.columns:
        return []
    return sorted({*watch.columns, *watch.where, *scope_columns(watch)})


def covers(watch: Watch, other: Watch) -> bool:
    """Whether `watch` notifies for every write that `other` does."""
    rows = all(
        column in other.where and set(other.where[column]) <= set(values)
        for column, values in watch.where.items()
    )
    columns = not watch.columns or (
        bool(other.columns) and set(compared_columns(other)) <= set(compared_columns(watch))
    )
    return rows and columns


def install_command(watch: Watch) -> str:
    words = ["pgfresh", "install", watch.table]
    for column, values in watch.where.items():
        for value in values:
            words += ["--where", f"{column} IS NULL" if value is None else f"{column}={value}"]
    if watch.columns:
        words += ["--columns", ",".join(watch.columns)]
    if watch.via != "notify":
        words += ["--via", watch.via]
    for column in scope_columns(watch):
        words += ["--scope", column]
    return shlex.join(words)
