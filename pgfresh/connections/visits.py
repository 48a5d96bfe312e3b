"""The sessions that one load has used, and whether they showed it the tables that the listener hears."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from db_triggers.errors import first_line
from db_triggers.freshness.generations import TableState
from db_triggers.freshness.replicas import Position
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.handles import Translation
from pgfresh.connections.session import Session
from pgfresh.connections.state import State, learn_primary, report_server
from pgfresh.connections.wire import Status
from pgfresh.core import refusals
from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.interruptions import raise_if_foreign

logger = logging.getLogger("pgfresh")

NOT_YET = Refusal("pgfresh has only just learnt which connections and tables it uses", passing=True)
_OTHER_TABLES = Refusal(
    "its search_path or schema_translate_map finds other tables than the listener's",
    "Take the table names out of @cached so that pgfresh finds them, or give each with its schema.",
)


class Visit:
    """One session, as one call has seen it."""

    def __init__(self, session: Session, feed: Feed) -> None:
        self.session = session
        self.checkout = session.checkout
        self.was_idle = session.is_idle()
        self.was_tainted = session.tainted
        self.is_due = True
        """Whether it is to be looked at before its next statement."""
        self.states: list[State] = []
        """Before the load's first statement, after each that set something, and at the end."""
        self._bypasses = session.bypasses
        self._feed = feed
        self._seen_earlier = feed.freshness.replicas.replayed
        self._positions: list[Position | None] = []
        self._has_just_asked = False

    def was_bypassed(self) -> bool:
        return self.session.bypasses != self._bypasses

    async def look(self, tables: Sequence[TableState], *, new_snapshot: bool, may_ask: bool = True) -> State:
        """Notes the session's state. Raises `RefusedError` unless it sees what every other session does."""
        session, names = self.session, [table.name for table in tables if table.name.schema is None]
        if may_ask:
            session.notice_other_traffic()
        if session.written:
            raise RefusedError(refusals.WRITTEN)
        state = session.known_state(names)
        if session.wire.status() is Status.UNUSABLE or not (state or may_ask):
            raise RefusedError(refusals.UNUSABLE)
        self._has_just_asked = state is None
        with asking():
            state = state or await session.read_state(names)
        report_server(state, feed := (session.origin and session.origin.feed) or self._feed)
        if may_ask:
            await learn_primary(state, feed, session.wire.waiter)
        if session.origin and session.untouched:
            session.origin.handed_out(state)
        self.states.append(state)
        if refusal := session.refusal(state, new_snapshot=new_snapshot):
            raise RefusedError(refusal)
        return state

    async def note_position(self) -> None:
        """On a standby, notes how far it has replayed. Call it right after `look`."""
        if (state := self.states[-1]).standby:
            with asking():
                state = state if self._has_just_asked else await self.session.read_state()
            report_server(state, self._feed)
            self._positions.append(state.position if state.server == self.states[0].server else None)

    def judge(self, load: Load, tables: Sequence[TableState]) -> None:
        """For a session in the listener's database, after the load."""
        unqualified = {table.name: table.verdict.oid for table in tables if table.name.schema is None}
        if any(not state.standby and state.server != self._feed.freshness.server for state in self.states):
            raise RefusedError(refusals.OTHER_SERVER)
        if not unqualified.keys() <= self.states[-1].oids.keys():
            raise RefusedError(NOT_YET)
        if any(
            state.oids.get(name, oid) != oid for name, oid in unqualified.items() for state in self.states
        ):
            raise RefusedError(_OTHER_TABLES)
        if self.states[0].standby:
            load.note_standby()
            self._judge_standby(load, tables)

    def _judge_standby(self, load: Load, tables: Sequence[TableState]) -> None:
        """Its position before the load is the proof. That after it is lower only if the standby crashed."""
        freshness = self._feed.freshness
        changes = [
            freshness.last_change(d.table, d.scope) for d in list(load.dependencies) if d.table in tables
        ]
        needed = freshness.replicas.needed(max(changes, default=0))
        if (first := self.states[0].position) is None:
            raise RefusedError(refusals.NO_POSITION)
        if freshness.replicas.follows_primary(first) is False:
            raise RefusedError(refusals.OTHER_PRIMARY)
        earlier = self._seen_earlier.get(self.states[0].server.instance)
        # If no statement showed, the position was not read just before the first.
        positions = [earlier, *self._positions] if self.is_due else [*self._positions]
        if not (needed and positions and all(each and each.reaches(needed) for each in positions)):
            self._feed.request_round()  # which reads the position that the standby has to reach
            raise RefusedError(refusals.LAGGING if earlier else NOT_YET)  # its first sight proves nothing


def judge_translation(translation: Translation, tables: Collection[TableState]) -> None:
    """A table that is moved to another schema must be among those named, there too."""
    relations, schemas = {name for table in tables for name in table.verdict.relations}, dict(translation)
    for table in tables:
        if (moved := schemas.get(table.name.schema)) and f"{moved}.{table.name.name}" not in relations:
            raise RefusedError(_OTHER_TABLES)


@contextmanager
def asking() -> Iterator[None]:
    """Turns the failure of a query of ours into a refusal. The function's own will meet the same error."""
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        raise_if_foreign(error)
        logger.debug("A connection could not be asked for its state: %s", first_line(error))
        raise RefusedError(refusals.UNUSABLE) from None
