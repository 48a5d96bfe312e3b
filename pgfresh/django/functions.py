"""`@cached` for Django, which finds its listener and its tables by itself."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from django.db import DEFAULT_DB_ALIAS, connections

from db_triggers.errors import InputError
from pgfresh.django.databases import database_named
from pgfresh.functions import decorator
from pgfresh.functions.decorator import CachedFunction

P = ParamSpec("P")
R = TypeVar("R")


@overload
def cached(  # type: ignore[overload-overlap]  # a model is callable too
    *tables: str | type, using: str = ..., **options: Any
) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...


@overload
def cached(function: Callable[P, R], /) -> CachedFunction[P, R]: ...


def cached(*tables: Any, using: str = DEFAULT_DB_ALIAS, **options: Any) -> Any:
    """Caches a sync or async function until a row that its queries read changes. Parentheses are optional.

    Args:
        tables: Models or table names, only for a function whose queries cannot be followed.
        using: The database that holds those tables.
        options: Those of `pgfresh.cached`, such as `ttl`, `ignore` and `vary`.
    """
    if len(tables) == 1 and not isinstance(tables[0], str) and not inspect.isclass(tables[0]):
        return cached(using=using, **options)(tables[0])
    database, theirs = database_named(using), options.pop("bypass", None)
    decorator.require_plain_function("bypass", theirs)
    # Such a backend sets the search_path only as a query starts, so a call with no query cannot see it.
    if hasattr(connections[using], "schema_name") and not options.get("vary"):
        raise InputError("With a schema for each tenant, @cached needs vary=lambda: connection.schema_name.")

    def bypass() -> object:
        return not database.enabled or (theirs is not None and theirs())

    return decorator.cached(database.listener, *tables, bypass=bypass, **options)
