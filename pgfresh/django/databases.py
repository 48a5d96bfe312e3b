"""A query cache for each PostgreSQL alias in `DATABASES`, and a listener for each that is no replica."""

import threading
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.utils import load_backend

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from db_triggers.freshness.tables import TableState
from db_triggers.listener.api import Listener
from db_triggers.names import TableName
from pgfresh.connections.usage import Standpoint
from pgfresh.core.refusals import Refusal, warn_once
from pgfresh.django.options import Options, read_options
from pgfresh.django.sessions import AliasOrigin
from pgfresh.django.tables import reasons_by_name
from pgfresh.queries import refusals
from pgfresh.queries.cache import QueryCache

INSTALL = "Run: manage.py pgfresh install"

_databases: dict[str, "Database"] = {}
_finding_primary = threading.Lock()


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
        self._own_listener = _Listener(self.listener_url)
        self.origin = AliasOrigin(alias)
        self._listening_to: tuple[object, ...] | None = None
        self._found_primary: str | None = None
        self.configure()

    def configure(self) -> None:
        options = current_options()
        primary = _declared_primary(self.alias) or self._found_primary
        self.primary = database_named(primary) if primary and self.alias not in options.listeners else None
        self._own_listener.feed.freshness.max_staleness = options.max_staleness
        chosen = options.databases is None or self.alias in options.databases
        self.enabled = chosen and connections[self.alias].vendor == "postgresql"
        self.cache = _Cache(self)

    @property
    def listener(self) -> Listener:
        return self.primary.listener if self.primary else self._own_listener

    def find_primary(self) -> None:
        """For an alias that turns out to be a standby. A wrong guess is found out, and gets no hits."""
        with _finding_primary:
            has_listened = self.listener.feed.freshness.server is not None
            if self.primary or has_listened or self.alias in current_options().listeners:
                return
            others = (database_named(alias) for alias in _namesakes(self.alias))
            self.primary = next((other for other in others if not other.primary), None)
            if self.primary:
                self._found_primary = self.primary.alias
                self.cache.start_anew()

    def likeness(self) -> Hashable:
        """The same for the replicas of one primary whose connections are in one state."""
        if self.primary is None:
            return self.alias
        held = self.origin.sessions()
        state = held[0].known_state() if held else self.origin.initial
        if state is None or len(held) > 1 or self.origin.sets_state_late(held):
            return self.alias
        is_ours = state.is_heard_by(self.listener.feed.freshness)
        return (self.primary, Standpoint.of(None, state)) if is_ours else self.alias

    def listener_url(self) -> str | Dsn:
        """Asked for each new connection, as tests rename the database and some backends renew passwords."""
        if self.primary:  # a function may have been given this alias's own listener before that was known
            return self.primary.listener_url()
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
        self._own_listener.feed.rest()
        self._listening_to = None


class _Cache(QueryCache):
    def __init__(self, database: Database) -> None:
        self._database = database
        self.start_anew()

    def start_anew(self) -> None:
        """With the listener that its alias has now. The object stays, as the application may hold it."""
        options = current_options()
        super().__init__(
            self._database.listener,
            strict=options.strict,
            audit=options.audit,
            shadow=options.shadow,
            max_bytes=options.max_bytes,
            ttl=options.ttl,
            pure=options.pure,
        )
        self.follow(self._database.origin)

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


def _declared_primary(alias: str) -> str | None:
    """Django has no setting for it but the one that makes a replica mirror its primary in tests."""

    def declared(name: str) -> str | None:
        mirrored = connections.settings[name]["TEST"].get("MIRROR")
        return current_options().replicas.get(name) or (mirrored if mirrored in _namesakes(name) else None)

    primary = declared(alias)
    return primary if primary and not declared(primary) else None


def _namesakes(alias: str) -> list[str]:
    """The other PostgreSQL aliases whose database has the same name, the default first."""
    name = connections.settings[alias]["NAME"]
    found = [other for other, each in connections.settings.items() if other != alias and each["NAME"] == name]
    found.sort(key=lambda other: other != DEFAULT_DB_ALIAS)
    return [other for other in found if connections[other].vendor == "postgresql"]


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
