"""Runs an application's statement on the server, and takes its rows."""

import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from db_triggers.freshness.replicas import Position
from pgfresh.connections.session import Session
from pgfresh.connections.state import State
from pgfresh.connections.wire import Effect
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import UNUSABLE, Refusal, RefusedError
from pgfresh.core.store import Entry
from pgfresh.interruptions import raise_if_foreign, suppress_own
from pgfresh.queries import allowances
from pgfresh.queries.plans import Query

# A larger result is left in the cursor, from which the application may want a few rows at a time.
MAX_ROWS = 20_000


class Fetched(NamedTuple):
    description: Any
    rows: list[Any]
    entry: Entry[Any] | None = None
    """The one that they came from, if they are a hit."""


@dataclass(slots=True)
class Execution:
    """One run of a statement on a DB-API cursor. Another kind of driver overrides `run` and `fetch`."""

    session: Session
    send: Callable[[], Any]
    sql: Any = None
    parameters: Any = None
    cursor: Any = None
    variant: Hashable = None
    """Whatever else decides how the cursor turns rows into Python values."""
    started: float = 0.0
    """In shadow mode, when the cache was asked for it."""
    was_hit: bool = False
    gives_rows: bool = True
    """False if the driver's method returns none, whatever the statement."""
    refusal: Refusal | None = None
    """Why its rows cannot be kept, whatever the statement."""
    lagged: bool = False
    """Set once it has run on a standby that may have lacked a change to its rows."""

    def mark(self) -> int:
        """The same for equal parameters, and seldom for others."""
        given = self.parameters
        try:
            return hash(tuple(given.values() if isinstance(given, dict) else given or ()))
        except (TypeError, ValueError):
            return 0

    async def run(self, effect: Effect) -> Any:
        return self.session.run(self.send, effect)

    async def fetch(self) -> Fetched | None:
        """The result of `run`, unless it is to stay in the cursor."""
        description = self.cursor.description  # psycopg builds it anew whenever it is asked
        if description is None or not 0 <= self.cursor.rowcount <= MAX_ROWS:
            return None
        try:
            return Fetched(description, self.session.wire.plain_rows(self.cursor.fetchall()))
        except Exception as error:  # a value that cannot be loaded, in a row that the caller may never fetch
            raise_if_foreign(error)
            self.cursor.scroll(0, "absolute")
            return None

    async def run_in(self, query: Query) -> bool:
        """Runs a pure read, and says whether its rows are sure to be those that the query's key stands for.

        If it may have run in another state, that spoils the load under way. Whoever stores rows that only
        `lagged` must store them as outdated.
        """
        state = query.state
        needed = await self._position_reached(query) if state.standby else None
        after = await self._run_in(state)
        # A standby that crashes starts again from further back, and a pooler would hide that.
        fell_back = needed and after and after is not state and not _reaches(after, needed)
        self.lagged = state.standby and bool(fell_back or not needed)
        if load := enclosing_load():
            if state.standby:
                load.note_standby()
            if after is None:
                load.spoil()
        return after is not None and not self.lagged

    async def _position_reached(self, query: Query) -> Position | None:
        """The primary's position after the last change to the query's rows, if the standby has reached it."""
        session = self.session
        if session.origin is None or (feed := session.origin.feed) is None:
            return None
        freshness, generation = feed.freshness, query.plan.last_change(query.values)
        if freshness.replicas.needed(generation) is None:
            signal = feed.request_round()  # which reads it
            if signal and not freshness.distance.delay(freshness.clock()):
                await session.wire.waiter.wait(signal, freshness.max_staleness)
        needed = freshness.replicas.needed(generation)
        if needed is None or _reaches(query.state, needed):
            return needed
        with suppress(RefusedError):
            state = await read_state_before_statement(session)
            if query.state.resembles(state) and _reaches(state, needed):
                return needed
        return None

    async def _run_in(self, state: State) -> State | None:
        """Gives the session's state afterwards, if it is sure to have run in one like `state`."""
        session, wire, sure = self.session, self.session.wire, None
        if state.in_transaction or not state.pooled:
            await self.run(Effect.READ)
            return state
        # Any of a pooler's sessions may answer, so its state is read again in the same transaction.
        ours = wire.autocommit()
        try:
            if ours:
                with suppress_own():  # a lost connection, which the statement will report
                    await wire.begin()
                session.overlook_traffic()
            await self.run(Effect.READ)
            with suppress_own():
                after = await (session.ask_state() if ours else session.read_state())
                if after.in_transaction and state.resembles(after) and not session.refusal(after):
                    sure = after
        finally:
            if ours:
                with suppress_own():
                    await wire.rollback()
                session.after_transaction(committed=False)
        return sure


class AwaitedExecution(Execution):
    """For a plain driver, whose `send` may give an awaitable."""

    __slots__ = ("result",)

    async def run(self, effect: Effect) -> None:
        if type(self.sql) is str:
            self.session.note_change(self.sql)
        try:
            sent = self.send()
            self.result = await sent if inspect.isawaitable(sent) else sent
        except BaseException:
            self.session.ran(Effect.UNKNOWN)
            raise
        self.session.ran(effect)


def _reaches(state: State, needed: Position) -> bool:
    return state.position is not None and state.position.reaches(needed)


async def read_state_before_statement(session: Session) -> State:
    status, traffic = session.wire.status(), session.wire.traffic()
    try:
        return await session.read_state()
    except Exception as error:
        if session.wire.status() is not status:
            # Our query met what the statement would have, which now could report only the aftermath.
            session.run(partial(session.wire.fail, error), Effect.UNKNOWN)
        raise_if_foreign(error)
        raise RefusedError(UNUSABLE) from None
    finally:
        allowances.spend(session.wire.traffic() - traffic)
