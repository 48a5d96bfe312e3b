"""The tables that a name, a SQLAlchemy table or model, or a Django model stands for."""

import sys
from typing import Any

from db_triggers.errors import InputError
from db_triggers.names import TableName
from pgfresh.values.kinds import ancestry


def tables_of(named: object) -> list[TableName]:
    """A model has several if it inherits from one with a table of its own."""
    if isinstance(named, str):
        return [TableName.parse(named)]
    if "sqlalchemy.TableClause" in ancestry(type(named)):
        return [_sqlalchemy_table(named)]
    if isinstance(named, type):
        if "django.Model" in ancestry(named):
            return _django_tables(named)
        if "sqlalchemy" in sys.modules and (mapper := sys.modules["sqlalchemy"].inspect(named, False)):
            # A query for a base class also reads the tables of the subclasses that its rows belong to.
            return [_sqlalchemy_table(table) for m in mapper.self_and_descendants for table in m.tables]
    raise InputError(
        f"{named!r} is not a table name, a SQLAlchemy table or model, or a Django model. "
        'Name each table in an argument of its own, as in @cached(listener, "products", "prices").'
    )


def _sqlalchemy_table(table: Any) -> TableName:
    def as_sent(name: Any) -> str:
        """SQLAlchemy quotes a name that needs it, unless told not to."""
        return TableName.parse(name).name if getattr(name, "quote", None) is False else str.__str__(name)

    return TableName(as_sent(table.schema) if table.schema else None, as_sent(table.name))


def _django_tables(model: Any) -> list[TableName]:
    options = [base._meta for base in model.__mro__ if "_meta" in vars(base)]  # noqa: SLF001  Django's public API
    names = [option.db_table for option in options if not option.abstract]
    if not names:
        raise InputError(f"{model.__name__} is abstract, and has no table. Name the models that extend it.")
    # Django only puts quotes around the whole, so `shop"."products` is how people name a schema.
    return [TableName.parse(name if name[0] == name[-1] == '"' else f'"{name}"') for name in names]
