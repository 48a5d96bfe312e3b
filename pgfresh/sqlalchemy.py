"""Caches a SQLAlchemy engine's queries, in one line: `pgfresh.sqlalchemy.attach(engine)`."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from pgfresh.extras import require_extra

require_extra("sqlalchemy", "pgfresh.sqlalchemy")

from sqlalchemy import Connection, Engine, MetaData

from db_triggers.errors import InputError, PgfreshError
from db_triggers.listener.api import Listener
from db_triggers.watches import models
from db_triggers.watches.installation import Installer
from db_triggers.watches.watch import Watch, install_command
from pgfresh.queries.cache import DEFAULT_MAX_BYTES, DEFAULT_TTL, QueryCache
from pgfresh.queries.sqlalchemy_dsn import EngineDsn
from pgfresh.queries.sqlalchemy_hooks import EngineHooks
from pgfresh.queries.sqlalchemy_keys import Scopes, keys_of

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["QueryCache", "attach", "declare", "install"]

logger = logging.getLogger("pgfresh")

_DRIVERS = ("psycopg", "psycopg2", "asyncpg")
# Stands in a comment on each watch that `install` made.
_MARK = "Installed by pgfresh.sqlalchemy: "
_attached: WeakSet[object] = WeakSet()


def attach(
    engine: "Engine | AsyncEngine",
    *,
    listener: Listener | str | Callable[[], str] | None = None,
    strict: bool = True,
    audit: float = 0.0,
    shadow: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    ttl: float = DEFAULT_TTL,
    pure: Mapping[str, Iterable[object]] | None = None,
) -> QueryCache:
    """Answers the engine's pure reads of watched tables from memory. It connects on first use.

    Args:
        engine: Sync or async, on psycopg 3, psycopg2 or asyncpg.
        listener: A listener to share, or the URL for a new one. By default it connects as the engine does.
        strict: If false, a unit of work saves its one round trip, and may miss other processes' writes
            for up to the listener's `max_staleness`.
        audit: The share of hits, from 0 to 1, that are checked against the database.
        shadow: Serve nothing from the cache, but count and check the hits that there would have been.
            It holds for the functions and pages of its listener too.
        max_bytes: Memory that the results may hold, by an estimate.
        ttl: Seconds that a result is kept at most.
        pure: Your own SQL functions whose results depend only on their arguments and on the listed
            tables, as in `{"tax_rate": ["taxes"]}`.
    """
    sync = getattr(engine, "sync_engine", engine)
    if not isinstance(sync, Engine):
        raise InputError(f"attach takes an Engine or an AsyncEngine, not {type(engine).__name__}.")
    dialect = sync.dialect
    if dialect.name != "postgresql" or dialect.driver not in _DRIVERS:
        raise InputError(
            f"This engine is {dialect.name}+{dialect.driver}. Use PostgreSQL with {', '.join(_DRIVERS)}."
        )
    if dialect in _attached:
        raise InputError("This engine already has a cache. Keep what attach returned, or detach it first.")

    options = {"strict": strict, "audit": audit, "max_bytes": max_bytes, "ttl": ttl, "pure": pure}
    return _EngineCache(sync, listener or EngineDsn(sync), shadow=shadow, **options)


class _EngineCache(QueryCache):
    def __init__(self, engine: Engine, listener: Any, **options: Any) -> None:
        super().__init__(listener, **options)
        self._dialect, self._hooks = engine.dialect, EngineHooks(engine, self)
        self._hooks.install()
        _attached.add(self._dialect)

    def detach(self) -> None:
        """Leaves the engine as it was, and closes the listener unless it was passed in."""
        if self._hooks.remove():
            _attached.discard(self._dialect)
            super().detach()


def declare(
    metadata: MetaData, *, exclude: Iterable[object] = (), scopes: Scopes | None = None
) -> list[Watch]:
    """Has Alembic's autogenerate keep a log watch on each table. Call it after the models are defined.

    Args:
        metadata: Such as `Base.metadata`.
        exclude: The names, tables or models that get no watch.
        scopes: The columns to use for a table, in place of its keys and unique columns, as in
            `{Product: ["id", Product.status]}`.
    """
    from db_triggers import alembic  # importing it extends Alembic, which only those who use that want

    keys = keys_of(metadata, exclude, scopes)
    alembic.declare_keys(metadata, keys)
    return [each.watch(table) for table, each in keys.items()]


def install(
    bind: Engine | Connection,
    metadata: MetaData,
    *,
    exclude: Iterable[object] = (),
    scopes: Scopes | None = None,
) -> list[Watch]:
    """Installs the watches of `declare` now, on each table that exists, and returns those that changed.

    Its own watches follow the models. Any other is mended if need be, and never replaced.
    With an async connection: `await connection.run_sync(install, metadata)`.
    """
    if not isinstance(bind, Engine | Connection):
        raise InputError(
            f"install takes an Engine or a Connection, not {type(bind).__name__}. "
            "With an async one, write: await connection.run_sync(install, metadata)"
        )
    keys = keys_of(metadata, exclude, scopes)
    with bind.connect() if isinstance(bind, Engine) else nullcontext(bind) as connection:
        installer = Installer.over_sqlalchemy(connection, committing=connection is not bind)
        outcome = models.follow(installer, keys, _MARK)
        families = dict(zip(keys, installer.inspect(list(keys)), strict=True))
    tables = {name: family[0] for name, family in families.items() if family}
    # An application that only failed to mend a watch can still start.
    if {t.table for t in tables.values() if not t.watch} & set(chain(*outcome.failures.values())):
        raise PgfreshError(" ".join(outcome.failure_lines()) + " Fix that, and install again.")
    for line in (*outcome.skipped, *outcome.failure_lines()):
        logger.warning("%s", line)
    for name, table in tables.items():
        if (watch := table.watch) and (watch.via != "log" or watch.where or watch.columns):
            logger.warning(
                "Queries over %s are not cached, as its watch is %r. To change that, run: %s",
                watch.table,
                watch,
                install_command(keys[name].watch(name, families[name])),
            )
    return outcome.installed
