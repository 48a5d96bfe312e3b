"""The columns that each table of a SQLAlchemy `MetaData` is looked up by. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Column, MetaData, Table, UniqueConstraint, inspect
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import CompileError

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.models import SCOPE_TYPES, Keys, can_scope
from pgfresh.tables import tables_of

Scopes = Mapping[Any, Iterable[object]]

_DIALECT = postgresql.dialect()  # type: ignore[no-untyped-call]


def keys_of(metadata: MetaData, exclude: Iterable[object], scopes: Scopes | None) -> dict[TableName, Keys]:
    if not isinstance(metadata, MetaData):
        raise InputError(f"Expected a MetaData, such as Base.metadata, not {metadata!r:.60}.")
    tables = {tables_of(table)[0]: table for table in metadata.tables.values()}
    left_out = {
        name for each in ([exclude] if isinstance(exclude, str) else exclude) for name in tables_of(each)
    }
    if unknown := sorted(map(str, left_out - tables.keys())):
        raise InputError(f"exclude names {', '.join(unknown)}, which the metadata does not have.")
    watched = {
        name: table
        for name, table in tables.items()
        if name not in left_out and not getattr(table, "is_view", False)
    }
    keys = {name: _implied(table) for name, table in watched.items()}

    if not isinstance(scopes, Mapping | None):
        raise InputError('scopes maps tables to columns, as in scopes={"products": ["id", "shop_id"]}.')
    for named, columns in (scopes or {}).items():
        name = _own_table(named)
        if name not in watched:
            cause = "gets no watch" if name in tables else "the metadata does not have"
            raise InputError(f"scopes names {name}, which {cause}.")
        if not isinstance(columns, list | tuple):
            raise InputError(f'The scopes of {name} must be a list of columns, such as ["id"].')
        keys[name] = Keys(chosen=[_chosen(watched[name], column) for column in columns])
    return keys


def _implied(table: Table) -> Keys:
    unique: list[list[Any]] = [
        [*each.columns] for each in table.constraints if isinstance(each, UniqueConstraint)
    ]
    unique += [[*index.expressions] for index in table.indexes if index.unique]
    alone = {parts[0] for parts in unique if len(parts) == 1}
    return Keys(
        primary=[str(column.name) for column in table.primary_key],
        unique=[str(column.name) for column in table.columns if column in alone and not column.foreign_keys],
        foreign=[str(column.name) for column in table.columns if column.foreign_keys],
    ).only({column.name for column in table.columns if _can_scope(column)}.__contains__)


def _own_table(named: object) -> TableName:
    """A model may span several tables, and its scopes are for the one that it declares."""
    mapper: Any = inspect(named, raiseerr=False) if isinstance(named, type) else None
    return tables_of(getattr(mapper, "local_table", named))[0]


def _chosen(table: Table, named: object) -> str:
    """Takes a column, its name, or a model's attribute."""
    if isinstance(named, str):
        found = [column for column in table.columns if column.name == named]
    else:
        given = getattr(named, "expression", None)
        found = [
            column for column in table.columns if isinstance(given, Column) and given.shares_lineage(column)
        ]
    if not found:
        names = ", ".join(column.name for column in table.columns)
        raise InputError(f"scopes names {named!s:.60}, which is no column of {table}. It has: {names}.")
    column = found[0]
    if not _can_scope(column):
        raise InputError(
            f"scopes names {column}, whose type is {column.type!r}. A scope must be {SCOPE_TYPES}."
        )
    return str(column.name)


def _can_scope(column: Column[Any]) -> bool:
    try:
        return can_scope(column.type.compile(_DIALECT))
    except CompileError:  # such as a reflected type that SQLAlchemy does not know
        return False
