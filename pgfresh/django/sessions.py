"""One of Django's connections, as the query cache follows it."""

import logging
import threading
from collections.abc import Callable, Hashable
from typing import Any

from db_triggers.names import literal
from pgfresh.core import context as units
from pgfresh.core.advice import warn_once
from pgfresh.core.loads import Load, enclosing_load
from pgfresh.queries import learning, refusals
from pgfresh.queries.cache import QueryCache
from pgfresh.queries.discovery import Uncacheable
from pgfresh.queries.interruptions import suppress_own
from pgfresh.queries.session import Effect, Session
from pgfresh.queries.wires import Status, wire_for

logger = logging.getLogger("pgfresh.queries")

MIGRATING = Uncacheable("it runs during migrate")


def is_standby(connection: Any) -> bool:
    """The server announces this at login, so a replica is known with no round trip and no listener."""
    return bool(connection.info.parameter_status("in_hot_standby") == "on")


class DjangoSession(Session):
    def __init__(self, connection: Any, cache: QueryCache) -> None:
        super().__init__(wire_for(connection), cache.planner.epoch)
        self.connection = connection
        self.cache = cache
        self.thread = threading.get_ident()
        """The one that Django lets use the connection. It changes as a pool hands the connection on."""
        self.turn = threading.RLock()
        """Threads may share a connection. One's write must not land in another's discovery."""
        self.refusal = refusals.STANDBY if is_standby(connection) else None
        """Why nothing at all is cached on this connection."""
        self._number = units.tick()
        self._common_conversions = 0
        self._came_with_its_own = False

    def variant(self) -> Hashable:
        """A connection that converts values in a way of its own shares no results."""
        conversions = self.wire.conversions()
        return None if conversions == self._common_conversions else (self._number, conversions)

    def was_set_up(self) -> None:
        """The loaders so far are those that every connection gets. A pool repeats this for each user."""
        if not self._came_with_its_own:
            self._common_conversions = self.wire.conversions()

    def released(self) -> None:
        self._came_with_its_own = self.variant() is not None
        super().released()

    def pass_on(self, run: Callable[[], Any], sql: object, refusal: Uncacheable) -> Any:
        """Runs what the cache is not even asked about."""
        logger.debug("uncached, as %s: %s", refusal.reason, sql if isinstance(sql, str) else "(not text)")
        if outer := enclosing_load():
            learning.tell_refusal(outer, refusal)
            # Naming a function's tables vouches neither for a replica's rows nor for uncommitted ones.
            if self.refusal or self.written:
                outer.spoil()
        on_standby = self.refusal is refusals.STANDBY
        with self.turn:
            self.vet(outer)
            return self.cache.pass_through(self, run, Effect.READ if on_standby else Effect.UNKNOWN)

    def vet(self, outer: Load | None) -> None:
        """A table that a function names with no schema must be the same one here as for the listener."""
        if outer is None or outer.naming != "named" or outer.spoiled or outer.feed is not self.cache.feed:
            return
        oids = tuple((table.name, table.verdict.oid) for table in list(outer.tables) if not table.name.schema)
        if not oids or self.approved(oids):
            return
        lookups = ", ".join(
            f"pg_catalog.to_regclass({literal(name.sql)})::pg_catalog.int8" for name, _ in oids
        )
        found = None
        self.notice_other_traffic()
        if self.wire.status() is not Status.UNUSABLE:
            with suppress_own():  # a lost connection, which the statement will report
                [found] = self.wire.rows(f"SELECT {lookups}")
                self.overlook_traffic()
        if found == tuple(str(oid) for _, oid in oids):
            self.approve(oids)
            return
        outer.spoil()
        if found:
            warn_once(
                f"Not caching {outer.name}: its search_path finds other tables than the listener's. "
                "Name no table, and let them be learnt."
            )

    def settled(self) -> Hashable | None:
        """A thread keeps its connections, so one that `@cached` does not even use must not hinder it."""
        if self.refusal is refusals.STANDBY:
            return self.refusal  # whatever is read over it is never stored
        if self.refusal:
            return None
        if self.thread == threading.get_ident() and self.wire.status() is not Status.UNUSABLE:
            with self.turn:
                self.notice_other_traffic()
                if not self.written and self.known_state() is None:
                    with suppress_own():  # a lost connection, which its next statement will report
                        self.read_state(self.cache.settings)
        return super().settled()
