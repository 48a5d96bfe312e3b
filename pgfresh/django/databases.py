"""One listener and one query cache for each PostgreSQL alias in `DATABASES`."""

from dataclasses import replace
from functools import cache
from typing import Any

from django.db import connections
from django.db.utils import load_backend

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from db_triggers.freshness.tables import TableState
from db_triggers.listener.api import Listener
from db_triggers.names import TableName
from pgfresh.core.refusals import Refusal, warn_once
from pgfresh.django.options import Options, read_options
from pgfresh.django.sessions import AliasOrigin
from pgfresh.django.tables import reasons_by_name
from pgfresh.queries import refusals
from pgfresh.queries.cache import QueryCache

INSTALL = "Run: manage.py pgfresh install"

_databases: dict[str, "Database"] = {}


class _Listener(Listener):
    def _warning(self, table: TableState) -> str | None:
        """A table with no watch is worth a warning only if `migrate` should have given it one."""
        if table.verdict.watch or table.name.schema is None:  # only `@cached` names a table with no schema
            return table.verdict.problem
        if table.verdict.oid and reasons_by_name(current_options()).get(table.name.name, "") is None:
            return f"It has no watch. {INSTALL}"
        return None


class Database:
    """It exists for an alias of any vendor, so that `@cached` works, uncached, on SQLite too."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.listener = _Listener(self.listener_url)
        self.origin = AliasOrigin(alias)
        self._listening_to: tuple[object, ...] | None = None
        self.configure()

    def configure(self) -> None:
        options = current_options()
        self.listener.feed.freshness.max_staleness = options.max_staleness
        chosen = options.databases is None or self.alias in options.databases
        self.enabled = chosen and connections[self.alias].vendor == "postgresql"
        self.cache = _Cache(
            self,
            strict=options.strict,
            audit=options.audit,
            shadow=options.shadow,
            max_bytes=options.max_bytes,
            ttl=options.ttl,
            pure=options.pure,
        )
        self.cache.follow(self.origin)

    def listener_url(self) -> str | Dsn:
        """Asked for each new connection, as tests rename the database and some backends renew passwords."""
        self._listening_to = self._address()
        url = current_options().listeners.get(self.alias)
        if url is None:
            configured = dict(connections.settings[self.alias])  # a copy, as some backends write to it
            return dsn_of(load_backend(configured["ENGINE"]).DatabaseWrapper(configured, self.alias))
        return url if isinstance(url, str) else url()

    def _address(self) -> tuple[object, ...]:
        return tuple(connections.settings[self.alias][key] for key in ("NAME", "HOST", "PORT"))

    def follow_settings(self) -> None:
        """Leaves a database that the alias no longer names."""
        if self._listening_to not in (None, self._address()):
            self.disconnect()

    def disconnect(self) -> None:
        """The listener connects again when it is next needed."""
        self.listener.feed.rest()
        self._listening_to = None


class _Cache(QueryCache):
    def __init__(self, database: Database, **options: Any) -> None:
        super().__init__(database.listener, **options)
        self._database = database

    def detach(self) -> None:
        self._database.enabled = False
        self._database.disconnect()

    def _unwatched(self, table: TableName) -> Refusal:
        reasons = reasons_by_name(current_options())
        if table.name not in reasons:  # no model's, so `migrate` will never watch it
            return refusals.unwatched(table)
        if left_out := reasons[table.name]:
            remedy = "The PGFRESH setting chooses the models that are cached."
            return Refusal(f"it reads {table}, which is left out ({left_out})", remedy)
        return replace(refusals.unwatched(table), remedy=INSTALL)


def database_named(alias: str) -> Database:
    if alias not in _databases:
        if alias not in connections.settings:
            raise InputError(f"DATABASES has no alias {alias!r}. It has: {', '.join(connections.settings)}.")
        _databases.setdefault(alias, Database(alias))  # of two threads' objects, both go on with the first
    return _databases[alias]


def disconnect_all() -> None:
    for database in list(_databases.values()):
        database.disconnect()


@cache
def current_options() -> Options:
    """A mistake in the setting turns caching off, since servers do not run the check that reports it."""
    try:
        return read_options()
    except InputError as error:
        warn_once(f"Not caching any query: {error}")
        return Options(databases=())


def on_setting_changed(setting: str, **_: object) -> None:
    if setting == "PGFRESH":
        current_options.cache_clear()
        for database in list(_databases.values()):
            database.disconnect()
            database.cache.auditor.withdraw_from(database.cache.listener.feed)
            database.configure()


def dsn_of(wrapper: Any) -> Dsn:
    """What Django would connect with, less the arguments that only its driver knows."""
    role = wrapper.settings_dict["OPTIONS"].get("assume_role")
    return replace(Dsn.of(wrapper.get_connection_params()), role=role)
