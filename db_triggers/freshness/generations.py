"""Generations and the lease: what this process has heard, and until when it can be sure. No I/O.

The generation counts the changes heard. Each table remembers the generation of its last change, so
what was read at generation g still holds if nothing that it depends on changed after g.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from db_triggers import fork
from db_triggers.freshness.activity import Activity
from db_triggers.freshness.changes import Change
from db_triggers.freshness.distance import Distance
from db_triggers.freshness.replicas import Replicas
from db_triggers.freshness.rounds import Shortcut, Signal, new_signal
from db_triggers.freshness.server import SERVER_COLUMNS, Server
from db_triggers.freshness.tables import UNCHECKED, TableState
from db_triggers.freshness.witness import Witness
from db_triggers.names import TableName
from db_triggers.threads import OsLock, system_clock
from db_triggers.watches.catalog import Verdict, demanding
from db_triggers.watches.watch import Watch

__all__ = ["SERVER_COLUMNS", "UNCHECKED", "Freshness", "Server", "TableState", "Witness", "flush_all"]

Clock = Callable[[], float]

# Gives the next moment: a number from one counter, so that moments order the events of all threads.
tick = itertools.count(1).__next__

NOT_STARTED = "The listener has not connected yet."
PAUSED = "The cache is paused for this database. To end that, run: pgfresh resume"

_instances: weakref.WeakValueDictionary[int, "Freshness"] = weakref.WeakValueDictionary()


class Freshness:
    """Written by the listener's thread, read by every other."""

    def __init__(self, *, max_staleness: float, clock: Clock = system_clock) -> None:
        self.max_staleness = max_staleness
        self.clock = clock
        self.generation = 0
        self.lease = float("-inf")
        self.server: Server | None = None
        self.outage: str | None = NOT_STARTED
        self.paused = False
        """As the last heartbeat found. The listener then goes on, but grants no lease."""
        self.answered = -math.inf  # when the last answered heartbeat was sent
        self.caught_up = tick()  # as yet there is nothing that could be stale
        """The moment at which the latest finished catch-up began."""
        self.questions: list[Witness] = []  # for the next heartbeat to ask, once
        self._other_servers: set[Server] = set()
        # These are weak: a table is tracked for as long as a cache or an entry holds its state.
        self._tables = weakref.WeakValueDictionary[TableName, TableState]()
        self._by_relation = weakref.WeakValueDictionary[str | int, weakref.WeakSet[TableState]]()
        self._witnesses = weakref.WeakValueDictionary[str, Witness]()
        self._additions = 0
        self.new_witnesses = weakref.WeakSet[Witness]()  # not asked yet over this link
        self.exact_witnesses = weakref.WeakSet[Witness]()
        self.doubted = weakref.WeakSet[TableState]()
        self.activity = Activity()
        self.by_hand = TableState(TableName(None, "everything"))
        """Changes when someone says that everything has, which may include more than the database."""
        self.replicas = Replicas()
        self.distance = Distance()
        self.shortcut: Shortcut | None = None  # set while a link is open
        self._lock = OsLock()
        _instances[id(self)] = self
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = OsLock()
        self.activity.after_fork()
        self.disconnected(NOT_STARTED)

    # What readers ask

    def track(self, table: TableName | Watch) -> TableState:
        """Has the listener check the table and note its changes, until the caller drops the result.

        A table that is given as a `Watch` is trusted only while the installed one covers that.
        """
        name = TableName.parse(table.table) if isinstance(table, Watch) else table
        with self._lock:
            state = self._tables.get(name)
            if state is None:
                state = self._tables[name] = TableState(name)
                self._additions += 1
            if isinstance(table, Watch) and state.needed is None:
                state.needed, state.verdict = table, demanding(state.verdict, table)
                self._bump(state, None)
            return state

    @property
    def tables(self) -> list[TableState]:
        with self._lock:
            return list(self._tables.values())

    @property
    def roster(self) -> tuple[int, int]:
        """Changes whenever `tables` does, and costs the same however many there are."""
        return self._additions, len(self._tables)

    def track_witness(
        self, sql: str, *, outdates: bool = False, exact: bool = False, kind: type[Witness] = Witness
    ) -> Witness:
        """Has the listener repeat a SELECT of one text value, until the caller drops the result."""
        with self._lock:
            witness = self._witnesses.get(sql)
            if witness is None:
                witness = self._witnesses[sql] = kind(sql)
                self.new_witnesses.add(witness)
            witness.outdates |= outdates
            witness.exact |= exact
            if exact:
                self.exact_witnesses.add(witness)
            return witness

    def ask_again(self, witness: Witness) -> None:
        """Has the very next heartbeat repeat the witness, even if it is not due."""
        with self._lock:
            self.new_witnesses.add(witness)

    @property
    def witnesses(self) -> list[Witness]:
        with self._lock:
            return list(self._witnesses.values())

    def leased(self) -> bool:
        return self.clock() < self.lease

    @property
    def idle(self) -> bool:
        """Whether it holds no lease only because nobody has needed one."""
        return self.outage is None and self.clock() < self.activity.idle_until

    def wake(self, patience: float) -> float:
        """Ends idleness. Returns how much longer a caller should wait for the lease, if that is positive."""
        with self._lock:
            now = self.clock()
            self.activity.idle_until = min(self.activity.idle_until, now + patience)
            return self.activity.idle_until - now

    def problem(self, table: TableState | None = None) -> str | None:
        """Why hits cannot be served just now, in general or for one table."""
        if self.paused and not self.outage:
            return PAUSED
        if not (self.leased() or self.idle):
            return self.outage or f"The database has not answered a heartbeat for {self.max_staleness:g} s."
        return table.problem if table else None

    def unchanged(self, table: TableState, scope: str | None, generation: int) -> bool:
        with self._lock:
            return not table.in_doubt and table.last_change(scope) <= generation

    def last_change(self, table: TableState, scope: str | None) -> int:
        """Under the lock, or the parts of a joint scope could be read in the middle of one write."""
        with self._lock:
            return table.last_change(scope)

    @contextmanager
    def awaiting(self, tables: Collection[TableState], generation: int) -> Iterator[Signal]:
        """A signal that is set once one of the tables has changed after `generation`."""
        signal = new_signal()
        with self._lock:
            if any(table.changed_at > generation for table in tables):
                signal.set_result(None)
            for table in tables:
                table.awaited.add(signal)
        try:
            with self.activity.waiting():
                yield signal
        finally:
            with self._lock:
                for table in tables:
                    table.awaited.discard(signal)

    def changed_scopes(self, table: TableState, generation: int) -> list[str] | None:
        """The scope values written after `generation`, or `None` if that could be any."""
        with self._lock:
            return table.changed_scopes(generation)

    def caught_up_to(self, moment: int) -> None:
        with self._lock:
            self.caught_up = max(self.caught_up, moment)
        self.activity.note()

    def reconnects_for(self, primary: Server) -> bool:
        """Whether a session's server may have taken the place of the listener's. If so, hits stop at once.

        Each server counts once, since it may as well be an unrelated one with a database of the same name.
        """
        with self._lock:
            ours = self.server
            if not ours or primary == ours or primary.database != ours.database or self.outage:
                return False
            if primary in self._other_servers:
                return False
            self._other_servers.add(primary)
            self.disconnected("A session has reached another server. The listener is connecting again.")
        return True

    # What the listener reports

    def connected(self, server: Server) -> None:
        """A new link is open. Earlier writes went unheard, and it may hear less than the last one did."""
        for table in self.tables:
            self.judged(table, UNCHECKED, None)
        self.trust(list(self.doubted))
        self.replicas.forget_primary()
        self.server = server
        self.outage = None

    def reconnected(self) -> None:
        """A new link carries on from the last. The log has what happened meanwhile, but NOTIFY does not."""
        self._outdate("notify")
        self.outage = None

    def fall_idle(self) -> None:
        with self._lock:
            self.activity.idle_until, self.lease = math.inf, -math.inf

    def disconnected(self, reason: str) -> None:
        self.lease = self.answered = -math.inf
        self.outage = reason
        self.shortcut = None
        with self._lock:
            for witness in self._witnesses.values():
                witness.value = None
                self.new_witnesses.add(witness)
        self.flush()

    def renew(self, sent_at: float) -> None:
        """A heartbeat's answer proves only that commits before it was *sent* have been heard."""
        with self._lock:
            if self.outage is None:
                self.lease = -math.inf if self.paused else sent_at + self.max_staleness
                self.answered, self.activity.idle_until = sent_at, -math.inf

    def set_paused(self, paused: bool) -> None:
        """Either way the caches are emptied, as whoever pauses them may not trust what they hold."""
        with self._lock:
            self.paused, self.lease = paused, -math.inf
            self.changed(None)

    def changed(self, change: Change | None) -> None:
        """`None` means that anything may have changed."""
        with self._lock:
            if change is None:
                self._bump(self.by_hand, None)
                self.flush()
                return
            for table in self._by_relation.get(change.table, ()):
                scoped = list(table.verdict.scope_types) == [change.column]
                self._bump(table, change.value if scoped else None, written=True)

    def logged(self, relation: int, scopes: Collection[str]) -> None:
        """Takes what the change log has for one relation."""
        with self._lock:
            for table in self._by_relation.get(relation, ()):
                for scope in table.scopes_in_log(scopes):
                    self._bump(table, scope, written=True)

    def witnessed(self, witness: Witness, answer: str | None) -> None:
        with self._lock:
            earlier = witness.value
            for outdated in witness.hear(answer):
                self._bump(outdated, None)
            self.new_witnesses.discard(witness)
            # Results may be stored before an exact witness has first answered, so that answer outdates them.
            if witness.outdates and earlier != answer and (earlier is not None or witness.exact):
                self.flush()

    def log_lost(self) -> None:
        """Some of the log's rows went unread."""
        self._outdate("log")

    def doubt(self, tables: Collection[TableState]) -> None:
        """Their catalog entries may have changed, and the lease cannot wait for them to be examined."""
        with self._lock:
            for table in tables:
                table.in_doubt = True
                self.doubted.add(table)
            self.generation += bool(tables)  # so that every hit looks at its tables again

    def trust(self, tables: Collection[TableState]) -> None:
        with self._lock:
            for table in tables:
                table.in_doubt = False
                self.doubted.discard(table)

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
            relations: list[str | int] = [*verdict.relations, *verdict.oids]
            table.groups = [self._by_relation.setdefault(r, weakref.WeakSet()) for r in relations]
            for group in table.groups:
                group.add(table)

    def flush(self) -> None:
        with self._lock:
            for table in self._tables.values():
                self._bump(table, None)

    def _outdate(self, way: str) -> None:
        with self._lock:
            for table in self._tables.values():
                if way in table.verdict.ways:
                    self._bump(table, None)

    def _bump(self, table: TableState, scope: str | None, *, written: bool = False) -> None:
        self.generation += 1
        table.note_change(scope, self.generation, written=written)


def flush_all() -> None:
    for reference in _instances.valuerefs():  # a snapshot, as other threads may add to it
        if freshness := reference():
            freshness.changed(None)
