"""Runs an application's statement on the server, and takes its rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgfresh.connections.session import Session
from pgfresh.connections.state import State
from pgfresh.connections.wire import Effect
from pgfresh.core.store import Entry
from pgfresh.interruptions import raise_if_foreign, suppress_own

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

    async def run_in(self, state: State) -> bool:
        """Runs a pure read, and says whether it is sure to have run in that state."""
        session, wire, sure = self.session, self.session.wire, False
        if state.in_transaction or not state.pooled:
            await self.run(Effect.READ)
            return True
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
                sure = after.in_transaction and state.resembles(after) and not session.refusal(after)
        finally:
            if ours:
                with suppress_own():
                    await wire.rollback()
                session.after_transaction(committed=False)
        return sure
