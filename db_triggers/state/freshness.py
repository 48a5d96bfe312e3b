"""Generations and the lease: what this process has heard, and until when it can be sure. No I/O.

The generation counts the changes heard. Each table remembers the generation of its last change, so
what was read at generation g still holds if nothing that it depends on changed after g.
"""

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from db_triggers import fork
from db_triggers.names import TableName
from db_triggers.state.changes import Change, scope_value
from db_triggers.watches.catalog import Verdict, demanding
from db_triggers.watches.watch import Watch

Clock = Callable[[], float]
# time.monotonic stands still while Linux is suspended, which would stretch a lease.
system_clock: Clock = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)

MAX_SCOPES = 4096
UNCHECKED = Verdict("Its triggers have not been checked yet.")
NOT_STARTED = "The listener has not connected yet."

_instances: weakref.WeakValueDictionary[int, "Freshness"] = weakref.WeakValueDictionary()


class Server(NamedTuple):
    """Tells servers apart. A standby shares its primary's system identifier, but not its start time."""

    database: str
    started: str


SERVER_COLUMNS = (
    "pg_catalog.current_database()::text, extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text"
)


class TableState:
    """One table's verdict, and the generations at which it last changed."""

    def __init__(self, name: TableName) -> None:
        self.name = name
        self.needed: Watch | None = None  # what the installed watch must cover
        self.verdict = UNCHECKED
        self.fingerprint: bytes | None = None
        self.changed_at = 0
        self.flushed_at = 0  # the last change that may have touched any scope
        self.scopes: OrderedDict[str, int] = OrderedDict()  # oldest first
        self.groups: list[weakref.WeakSet[TableState]] = []  # keeps its part of the relation index alive

    def scopes_of(self, pins: Mapping[str, Collection[object]]) -> list[str] | None:
        """The scopes of the rows in which each column has one of its values, or `None` for any scope."""
        verdict = self.verdict
        column = verdict.watch.scope if verdict.watch else None
        if column is None or column not in pins:
            return None
        spelled = [scope_value(verdict.scope_type, value) for value in pins[column]]
        scopes = [scope for scope in spelled if scope is not None]
        return scopes if len(scopes) == len(spelled) else None


class Freshness:
    """Written by the listener's thread, read by every other."""

    def __init__(self, *, max_staleness: float, clock: Clock = system_clock) -> None:
        self.max_staleness = max_staleness
        self.clock = clock
        self.generation = 0
        self.lease = float("-inf")
        self.server: Server | None = None
        self.outage: str | None = NOT_STARTED
        # Both are weak: a table is tracked for as long as a cache or an entry holds its state.
        self._tables = weakref.WeakValueDictionary[TableName, TableState]()
        self._by_relation = weakref.WeakValueDictionary[str, weakref.WeakSet[TableState]]()
        self._lock = threading.Lock()
        _instances[id(self)] = self
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self.disconnected(NOT_STARTED)
        for table in self.tables:  # the parent's listener may have been half way through `judged`
            self.judged(table, UNCHECKED, None)

    # What readers ask

    def track(self, table: TableName | Watch) -> TableState:
        """Has the listener check the table and note its changes, until the caller drops the result.

        A table that is given as a `Watch` is trusted only while the installed one covers that.
        """
        name = TableName.parse(table.table) if isinstance(table, Watch) else table
        with self._lock:
            state = self._tables.setdefault(name, TableState(name))
            if isinstance(table, Watch) and state.needed is None:
                state.needed, state.verdict = table, demanding(state.verdict, table)
                self._bump(state, None)
            return state

    @property
    def tables(self) -> list[TableState]:
        with self._lock:
            return list(self._tables.values())

    def leased(self) -> bool:
        return self.clock() < self.lease

    def doubt(self, table: TableState | None = None) -> str | None:
        """Why hits cannot be served just now, in general or for one table."""
        if not self.leased():
            return self.outage or f"The database has not answered a heartbeat for {self.max_staleness:g} s."
        return table.verdict.problem if table else None

    def unchanged(self, table: TableState, scope: str | None, generation: int) -> bool:
        with self._lock:
            if scope is None:
                return table.changed_at <= generation
            return max(table.flushed_at, table.scopes.get(scope, 0)) <= generation

    def changed_scopes(self, table: TableState, generation: int) -> list[str] | None:
        """The scope values written after `generation`, or `None` if that could be any."""
        with self._lock:
            if table.flushed_at > generation:
                return None
            changed = []
            for scope in reversed(table.scopes):
                if table.scopes[scope] <= generation:
                    break
                changed.append(scope)
            return changed

    # What the listener reports

    def connected(self, server: Server) -> None:
        """A new link is open. Whatever was written before it went unheard."""
        self.flush()
        self.server = server
        self.outage = None

    def disconnected(self, reason: str) -> None:
        self.lease = float("-inf")
        self.outage = reason
        self.flush()

    def renew(self, sent_at: float) -> None:
        """A heartbeat's answer proves only that commits before it was *sent* have been heard."""
        self.lease = sent_at + self.max_staleness

    def changed(self, change: Change | None) -> None:
        """`None` means that anything may have changed."""
        if change is None:
            self.flush()
            return
        with self._lock:
            for table in self._by_relation.get(change.table, ()):
                watch = table.verdict.watch
                scoped = watch is not None and change.column == watch.scope
                self._bump(table, change.value if scoped else None)

    def suspects(self, fingerprints: Mapping[TableState, bytes | None]) -> list[TableState]:
        """The tables that are new or whose catalog changed. They are bypassed until judged."""
        suspects = [
            table
            for table, fingerprint in fingerprints.items()
            if table.verdict is UNCHECKED or table.fingerprint != fingerprint
        ]
        for table in suspects:
            self.judged(table, UNCHECKED, None)
        return suspects

    def judged(self, table: TableState, verdict: Verdict, fingerprint: bytes | None) -> None:
        with self._lock:
            table.verdict, table.fingerprint = demanding(verdict, table.needed), fingerprint
            self._bump(table, None)
            for group in table.groups:
                group.discard(table)
            table.groups = [self._by_relation.setdefault(r, weakref.WeakSet()) for r in verdict.relations]
            for group in table.groups:
                group.add(table)

    def flush(self) -> None:
        with self._lock:
            for table in self._tables.values():
                self._bump(table, None)

    def _bump(self, table: TableState, scope: str | None) -> None:
        self.generation += 1
        table.changed_at = self.generation
        if scope is None:
            table.flushed_at = self.generation
            table.scopes.clear()
            return
        table.scopes[scope] = self.generation
        table.scopes.move_to_end(scope)
        if len(table.scopes) > MAX_SCOPES:
            # Forgetting a scope is safe once everything that old counts as changed.
            _, table.flushed_at = table.scopes.popitem(last=False)


def flush_all() -> None:
    for reference in _instances.valuerefs():  # a snapshot, as other threads may add to it
        if freshness := reference():
            freshness.flush()
