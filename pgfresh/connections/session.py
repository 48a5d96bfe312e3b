"""What is known of one application connection."""

import asyncio
import math
import sys
import threading
import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable
from operator import attrgetter
from typing import Any, TypeVar
from weakref import ref

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import tick
from db_triggers.names import TableName
from db_triggers.threads import system_clock
from pgfresh.connections import settings
from pgfresh.connections.origins import Origin, in_use, used
from pgfresh.connections.state import State, read_state, report_server
from pgfresh.connections.wire import Effect, Status, Wire
from pgfresh.core import hit, refusals
from pgfresh.core.refusals import Refusal
from pgfresh.interruptions import suppress_own

T = TypeVar("T")

MAX_TABLE_NAMES = 16
# Hits send nothing, so a busy session would look idle. Its state is read again, which keeps it alive, after
# this share of the server's limit. Proxies have limits that we cannot read, hence the seconds.
SILENT_SHARE, MAX_SILENCE = 1 / 20, 30.0
_value_of = attrgetter("value")  # every hit asks, and this runs no Python code
READ_COMMITTED = ("read committed", "read uncommitted")


class Session:
    """Like its connection, it serves one caller at a time.

    If a query cache follows its origin, it is told what each statement did. Otherwise it only sees that
    something was sent, and then forgets the state.
    """

    def __init__(self, wire: Wire, origin: Origin | None = None) -> None:
        self.wire = wire
        self.origin = origin
        self.checkout = 0  # grows each time that the connection is given back
        self.untouched = False  # whether it is still in the state in which its origin handed it out
        self.user: object = None
        self.began = 0
        """When the application's transaction began. The server may have none open, as hits send nothing."""
        self.written = False
        self.rested = 0  # how many reads in a row were of statements that seldom hit
        self.set_up_by: str | None = None
        """The statement at hand, if a hook sends it, so that it is no part of the function under way."""
        self.bypasses = 0  # how often something was sent through the driver itself
        self._identified = False
        self._state: State | None = None
        self._tables: tuple[TableName, ...] = ()
        self.bar: tuple[Refusal, float | None] | None = None
        """Why its queries cannot be served: until a time, or else to the end of its transaction."""
        # Whether the transaction ran anything that is not known to be harmless.
        self.tainted = self._may_have_written = wire.status() is not Status.IDLE
        self._traffic = wire.traffic(), wire.status()
        self._sent_at = system_clock()
        self._idle_limits = math.inf, math.inf
        self._number = tick()
        self._common_conversions = 0

    @property
    def followed(self) -> bool:
        return self.origin is not None and self.origin.feed is not None

    def _epoch(self) -> Hashable:
        """Another value whenever the catalog, the configuration or the server is known to have changed."""
        if (origin := self.origin) is None or origin.feed is None:
            return None
        return origin.feed.freshness.server, *map(_value_of, origin.witnesses)

    def variant(self) -> Hashable:
        """A connection that converts values in a way of its own shares no results."""
        conversions = self.wire.conversions()
        return None if conversions == self._common_conversions else (self._number, conversions)

    def objects(self) -> tuple[int, list[object]]:
        """The id of the ORM's session above it, and the objects that this holds."""
        return 0, []

    def is_idle(self) -> bool:
        return self.wire.KNOWN and self.wire.status() is Status.IDLE

    def has_lost_its_transaction(self, *, was_open: bool) -> bool:
        try:
            return self.wire.status() is Status.UNUSABLE and (was_open or not self.wire.autocommit())
        except ReferenceError:  # its owner has dropped the connection already
            return True

    def may_have_timed_out(self) -> bool:
        return system_clock() - self._sent_at > (1 - SILENT_SHARE) * self._idle_limits[0]

    def is_callers(self) -> bool:
        """Whether this thread or task is the one that last ran a statement on it."""
        return self.user == self._caller()

    def _caller(self) -> object:
        if self.wire.waiter is waiting.THREAD:
            return threading.get_ident()
        try:
            return id(asyncio.current_task())
        except RuntimeError:  # a thread that works for the task
            return None

    # What hooks report

    def was_set_up(self) -> None:
        """The loaders that it has by now are those that every connection of its origin gets."""
        self._common_conversions = self.wire.conversions()

    def taken(self) -> None:
        """Its origin has just handed it out."""
        self.notice_other_traffic()
        self.untouched = True

    def before_statement(self) -> None:
        self.notice_other_traffic()
        if not self.began or (self.wire.autocommit() and self._traffic[1] is Status.IDLE):
            self.began = tick()
        self.user = self._caller()
        if (ref(self), self.checkout) not in used.get():
            used.set(tuple((ref(each), each.checkout) for each in [*in_use(), self]))

    def note_change(self, sql: str) -> None:
        """Tells its origin if the statement plainly changes the state. Every statement comes here."""
        may_set = "set" in sql[:24].lower() or "set_config" in sql or sql.startswith("/*")
        if may_set and self.origin and (change := settings.changed_by(sql)):
            self.origin.altered.setdefault(self, set()).add(sql)
            self.origin.uneven |= change == "session"

    def run(self, statement: Callable[[], T], effect: Effect) -> T:
        try:
            result = statement()
        except BaseException:
            self.ran(Effect.UNKNOWN)
            raise
        self.ran(effect)
        return result

    def ran(self, effect: Effect) -> None:
        self.overlook_traffic()
        if effect is Effect.NOTHING:
            return
        if self.followed:
            hit.current().saw(tick())
        if effect is Effect.COMMIT:
            hit.committed()
        if effect is not Effect.READ:
            self._state, self.untouched = None, False
            self.tainted = self._may_have_written = True
            self.written = self.followed and (self.written or effect is Effect.WRITE)
        if self.wire.status() is Status.IDLE:
            self._left_transaction()

    def ping(self, ping: Callable[[], T]) -> T:
        self.notice_other_traffic()
        return self.run(ping, Effect.NOTHING)

    def end_transaction(self, end: Callable[[], T], *, commits: bool) -> T:
        self.notice_other_traffic()
        try:
            return end()
        finally:
            self.after_transaction(committed=commits)

    def after_transaction(self, *, committed: bool) -> None:
        self.overlook_traffic()
        self.began = 0
        if self.wire.status() is Status.OPEN:  # in autocommit mode, a driver may not end what BEGIN began
            return
        self._may_have_written &= committed
        self._left_transaction()

    def released(self) -> None:
        """The connection went back to its pool, or was closed."""
        self.notice_other_traffic()
        if self.origin:
            self.origin.altered.pop(self, None)
        self.checkout += 1
        self.began = 0

    def forget(self) -> None:
        self._state = None

    def has_other_traffic(self) -> bool:
        return self.wire.traffic() != self._traffic[0]

    def notice_other_traffic(self) -> None:
        """Whatever was sent through the driver itself, such as a COPY, may have done anything."""
        count, status = traffic = self.wire.traffic(), self.wire.status()
        if traffic == self._traffic:
            return
        if count == self._traffic[0] and status is Status.IDLE and not self.followed:
            self.after_transaction(committed=True)
        else:
            self.bypasses += count != self._traffic[0]
            self.ran(Effect.UNKNOWN)

    def overlook_traffic(self) -> None:
        """Vouches for what was sent since the last `notice_other_traffic`."""
        traffic = self.wire.traffic(), self.wire.status()
        if traffic != self._traffic:
            self._traffic, self._sent_at = traffic, system_clock()

    def _left_transaction(self) -> None:
        if self._may_have_written and self.followed:
            hit.committed()
        # SET LOCAL ends with the transaction, and a rollback undoes SET too.
        if self.tainted or (
            self._state and self._state.pooled and self._state.in_transaction and self.followed
        ):
            self._state = None
        self.tainted = self._may_have_written = self.written = False
        if self.bar and self.bar[1] is None:
            self.bar = None

    # What caches ask

    def known_state(self, tables: Iterable[TableName] = ()) -> State | None:
        """With the oids of `tables`, and all the settings that are known to matter."""
        state = self._state
        if state is None or state.epoch != self._epoch():
            return None
        if (self.wire.traffic(), self.wire.status()) != self._traffic:
            return None
        limit = self._idle_limits[self._traffic[1] is Status.OPEN]
        if system_clock() - self._sent_at > min(SILENT_SHARE * limit, MAX_SILENCE):
            return None
        if len(state.settings) != len(settings.names) or (tables and not state.oids.keys() >= set(tables)):
            return None
        # No listener would hear that a standby was promoted, or has reloaded its configuration.
        feed = state.standby and self.origin and self.origin.feed
        if feed and system_clock() - state.read_time > feed.freshness.max_staleness:
            return None
        if state.pooled and self.followed:
            # Outside a transaction any of the pooler's sessions may answer, so one that did lately will do.
            unit = hit.current().open_unit()
            lately = unit.began if unit else self.began or sys.maxsize
            if state.in_transaction != (self.wire.status() is Status.OPEN):
                return None
            if not state.in_transaction and state.read_at <= lately:
                return None
        return state

    async def read_state(self, tables: Iterable[TableName] = ()) -> State:
        self._state = None
        # Earlier names are asked for again, so that functions which take turns do not undo each other's work.
        self._tables = tuple(dict.fromkeys([*self._tables[-MAX_TABLE_NAMES:], *tables]))
        self._state = await self.ask_state()
        return self._state

    async def identify_server(self) -> None:
        """Call this before a write, which after a failover may go to a server that nobody listens to."""
        if not self._identified and self.wire.KNOWN and self.wire.status() is not Status.UNUSABLE:
            with suppress_own():  # the write will report what is wrong
                await self.read_state()

    async def ask_state(self) -> State:
        """As `read_state`, but the answer is not remembered."""
        origin = self.origin
        state = await read_state(self.wire, self._tables, self._epoch())
        self.overlook_traffic()
        self.written = self._may_have_written = self.written or state.written
        self._identified, self._idle_limits = True, state.idle_limits
        if origin and not state.standby:
            origin.server = state.server
        if origin and origin.feed:
            report_server(state, origin.feed)
        return state

    def refusal(self, state: State, *, new_snapshot: bool = False) -> Refusal | None:
        """Why the session may not see what every other one does, which is all that was committed.

        `new_snapshot` says that its transaction began after the load did, so that a fixed one does no harm.
        """
        if self.written:
            return refusals.WRITTEN
        if state.balanced:
            return refusals.LOAD_BALANCED
        # Only a statement can give a transaction another level than the driver's, and that taints it.
        level = state.isolation if self.tainted else self.wire.isolation() or state.default_isolation
        return None if new_snapshot or level in READ_COMMITTED else refusals.FIXED_SNAPSHOT


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from synchronous code. It can suspend only in a greenlet of SQLAlchemy's."""
    try:
        suspended = coroutine.send(None)
        from sqlalchemy.util import await_only

        while True:
            try:
                await_only(_pass_up(suspended))
            except BaseException as error:
                suspended = coroutine.throw(error)
            else:
                suspended = coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result


@types.coroutine
def _pass_up(future: object) -> Generator[object, None, None]:
    """Gives the task what the coroutine is waiting for."""
    yield future
