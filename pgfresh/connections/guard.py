"""Keeps one call of a cached function to committed data, and its result to callers in the same state."""

import re
import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from importlib import import_module

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import TableState
from db_triggers.freshness.rounds import Waiter
from db_triggers.names import literal
from pgfresh.connections import settings
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Lender, Repeat, Translation
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.connections.state import State
from pgfresh.connections.usage import Standpoint, Usage, callers_orm_sessions, parts_of, with_answers
from pgfresh.connections.visits import NOT_YET, Visit, asking, judge_translation
from pgfresh.connections.wire import START
from pgfresh.core import refusals
from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.values.mapped import tables_behind

_SET_LATE = Refusal(
    "a hook may set its connection's role, search_path or settings only after the call has begun",
    "Pass it a session as connection=, or give vary= the tenant or role.",
)
_OTHER_STATE = Refusal(
    "its statements ran with another role, search_path or settings than the call began with",
    "Set them before the call, or give vary= whatever they depend on.",
)
_NOT_GIVEN = Refusal(
    "it passes a connection to another cached function, but was not given it as connection=",
    "Name that argument in connection=, or give vary= whatever decides its role, search_path and settings.",
)
_BYPASSED = Refusal(
    "it sends a statement through the driver's own connection", "Send it through SQLAlchemy or Django."
)
_NOT_FOLLOWED = Refusal("it uses an engine that is not attached", "Call pgfresh.sqlalchemy.attach() on it.")
_HOLDS_OBJECTS = Refusal(
    "its session already held objects, which it may have used without running a query",
    "Take the table names out of @cached, or call it after session.expire_all().",
)
_UNKEYED_OBJECTS = Refusal(
    "it uses a session that already held objects, and that is not one of its arguments",
    'Pass the session as an argument, or say where it is, as in connection="self.session".',
)
_WRITER_OPEN = Refusal(
    "an open transaction has written to its tables, and it may have read those uncommitted rows", passing=True
)

# These must come first in their transaction, and so ahead of any query of ours.
_SETS_UP = re.compile(START + r"(?:set|begin|start)\b", re.IGNORECASE)
# A connection that a function has just finished with is not in the middle of a statement.
_WRITERS = """SELECT EXISTS (
    SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database
    WHERE d.datname = pg_catalog.current_database() AND l.relation = ANY ('{{{oids}}}'::oid[])
      AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND l.pid IS NOT NULL
      AND (SELECT state FROM pg_catalog.pg_stat_get_activity(l.pid)) IS DISTINCT FROM 'active')"""
_VIEWS = "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relkind = 'v' AND relname IN ({names}))"


class Guard:
    """It completes the key, is told of the load's statements, and then approves the result or not."""

    def __init__(self, usage: Usage, connection: object, waiter: Waiter = waiting.ASYNCIO) -> None:
        """`connection` is what the function was given as such, if anything."""
        self._usage = usage
        self._connection = connection
        self._waiter = waiter
        self._tables: Sequence[TableState] = ()
        # What the key was made of.
        self._bare_key: Hashable = None
        self.key: Hashable = None
        self._given = Handle()
        self._keyed: set[Standpoint] = set()
        self._origins = usage.origins
        self._variables = usage.variables
        self._settings = len(settings.names)
        self._handles: Sequence[Handle] = ()  # which keep the objects in the key from being collected
        self._remembered: set[str] = set()
        self._set_up: set[str] = set()  # the statements with which hooks gave a connection its state
        # What the load has used.
        self._visits: dict[Session, Visit] = {}
        self._used: dict[Origin, bool] = {}
        self._holders: set[int] = set()
        self.in_transaction = False
        notice_engines()

    # Before a hit

    async def complete(self, key: Hashable, tables: Sequence[TableState]) -> Hashable:
        self._tables, self._bare_key, given = tables, key, None
        if self._connection is not None:
            given = self._given = self._usage.describe(self._connection)
            self._origins = self._origins or {}
            if not (self._usage.raw or self._usage.learns):
                self._remembered = {name for each in given.objects for name in tables_behind(each)}

        handles = self._handles = self._usage.handles(given, self._origins)
        states: dict[Session, State] = {}
        for handle in handles:
            if handle.unsent:
                raise RefusedError(refusals.WRITTEN)
            if handle.late and handle.borrow:
                with asking():
                    async with handle.borrow() as sessions:
                        for session in sessions:
                            states[session] = (await self._first_look(session, True)).states[0]
                            self._set_up.update(
                                session.origin.altered.get(session, ()) if session.origin else ()
                            )
                continue
            if handle.late and not self._usage.varies:
                with asking():
                    if not all(origin.prepare() for origin in handle.origins):
                        raise RefusedError(_SET_LATE)
                handle.sessions = [session for origin in handle.origins for session in origin.sessions()]
            for session in handle.sessions:
                visit = await self._first_look(session, self._may_ask(session))
                states[session] = visit.states[0]
                if handle is given:
                    self._visits[session] = visit
        self.in_transaction = any(not each.is_idle() for handle in handles for each in handle.sessions)
        self._keyed = {Standpoint.of(session.origin, state) for session, state in states.items()}
        self.key = self._usage.key(key, given, handles, states)
        return self.key

    async def _first_look(self, session: Session, may_ask: bool) -> Visit:
        if may_ask:
            session.notice_other_traffic()
        visit = Visit(session, self._usage.feed)
        await visit.look(self._tables, new_snapshot=visit.was_idle, may_ask=may_ask)
        return visit

    @property
    def state(self) -> Hashable:
        """What `complete` added to the key."""
        return parts_of(self.key)

    def _may_ask(self, session: Session) -> bool:
        """One that the caller merely inherited may be busy with another thread's or task's statement."""
        can_wait = session.wire.waiter is waiting.THREAD or self._waiter is not waiting.THREAD
        return can_wait and (session in self._given.sessions or session.is_callers())

    # During a load

    def lend(self, origin: Origin) -> AbstractAsyncContextManager[Repeat]:
        """A connection on which to run the function's statements again, in the state of its key."""
        if origin in self._given.origins and self._given.lend:
            return self._given.lend(origin, self._waiter)
        if not isinstance(origin, Lender):
            raise RefusedError(refusals.UNUSABLE)
        return origin.lend((self._origins or {}).get(origin, False), self._waiter)

    def has_lost_a_transaction(self) -> bool:
        held = [session for handle in self._handles for session in handle.sessions]
        return any(each.has_lost_its_transaction(was_open=self.in_transaction) for each in held)

    async def notice(self, load: Load, session: Session, sql: str, translation: Translation) -> None:
        if session.origin and session.origin not in self._given.origins:
            self._used.setdefault(session.origin, False)
        if load.spoiled:
            self._usage.learn(self._used)
            return
        if load.naming == "learnt" and not session.followed:
            raise RefusedError(_NOT_FOLLOWED)
        visit = self._visits.get(session)
        if visit is None or visit.checkout != session.checkout:
            visit = self._visits[session] = Visit(session, self._usage.feed)
        if self._usage.learns:
            self._require_keyed_objects(session)
        session.set_up_by = sql if sql in self._set_up and not visit.states else None
        if session.set_up_by:
            return
        if visit.is_due and (visit.was_idle or not _SETS_UP.match(sql)):
            await visit.look(self._tables, new_snapshot=visit.was_idle or bool(visit.states))
            if load.naming != "learnt":  # the query cache checks each of its statements
                await visit.note_position()
            visit.is_due = False
        if visit.states and (self._usage.keyed or self._connection is not None):
            load.note_inputs([Standpoint.of(session.origin, visit.states[0], translation)])
        if session.written:
            raise RefusedError(refusals.WRITTEN)
        if settings.changed_by(sql):
            self._require_vary_for_changed_state()
            visit.is_due, visit.was_idle = True, False

    def _require_vary_for_changed_state(self) -> None:
        if not self._usage.varies:
            self._usage.refusal = _OTHER_STATE
            raise RefusedError(_OTHER_STATE)

    def _require_keyed_objects(self, session: Session) -> None:
        holder, objects = session.objects()
        if holder in self._holders:
            return
        self._holders.add(holder)
        if {*map(id, objects)} - {id(each) for handle in self._handles for each in handle.objects}:
            knew = session.origin in self._given.origins or (self._origins or {}).get(session.origin)  # type: ignore[arg-type]
            self._usage.learn({session.origin: True} if session.origin else {})
            raise RefusedError(_UNKEYED_OBJECTS if knew else NOT_YET)

    # After a load

    async def approve(self, load: Load) -> Hashable:
        self._tables = [] if load.naming == "learnt" else list(load.tables)
        try:
            await self._look_again(load)
        finally:
            read = [each for each in list(load.inputs) if isinstance(each, Standpoint)]
            for origin in {each.origin for each in read} - {*self._given.origins}:
                if origin:  # if no statement showed it, an inner function used it, perhaps as the caller's
                    self._used.setdefault(origin, True)
            self._usage.learn(self._used)
            answers = self._usage.learn_answers(list(load.inputs))
            variables = self._usage.learn_variables(list(load.inputs))
        for session, visit in self._visits.items():
            # With vary=, that may be a hook which sets the tenant before each statement.
            is_excused = load.varies and session.origin and session.origin.sets_state_late()
            if load.naming == "learnt" and visit.was_bypassed() and not is_excused:
                raise RefusedError(_BYPASSED)
        if self._visits and self._tables:
            await self._judge_tables(load, read)
        elif load.naming == "named":  # it may have read them over a connection that we cannot see
            oids = ",".join(str(oid) for table in self._tables for oid in table.verdict.oids)
            await self._rule_out(_WRITERS.format(oids=oids), _WRITER_OPEN)
        if not self._usage.keyed:
            return self.key
        parts = parts_of(key := with_answers(self.key, answers, load))
        if (
            len(settings.names) != self._settings
            or (read and parts is None)
            or not answers <= (parts or set())
            or not variables <= self._variables
        ):
            raise RefusedError(NOT_YET)
        for standpoint in read:
            self._judge_standpoint(standpoint)
        # What used no session is the same for every caller, so a hit need not look at any.
        return key if read or parts or self._origins or self._connection is not None else self._bare_key

    async def _look_again(self, load: Load) -> None:
        """Any statement may have written, or changed the state, with no sign of it in its text."""
        if self._connection is not None:
            self._given = self._usage.describe(self._connection)
            if self._given.unsent:
                raise RefusedError(refusals.WRITTEN)
        if self._usage.learns and any(handle.unsent for handle in callers_orm_sessions()):
            raise RefusedError(refusals.WRITTEN)  # for its caller to commit
        held = [session for session, visit in self._visits.items() if visit.checkout == session.checkout]
        for session in dict.fromkeys([*held, *self._given.sessions]):
            if session.origin in self._used:
                self._used[session.origin] = True
            if session.written or self._may_ask(session):
                await self._look_last(load, session)
        if self._given.is_pool and self._given.borrow and not self._visits:
            with asking():
                async with self._given.borrow() as [session]:
                    await self._look_last(load, session)

    async def _look_last(self, load: Load, session: Session) -> None:
        visit = self._visits.setdefault(session, Visit(session, self._usage.feed))
        last = await visit.look(self._tables, new_snapshot=True)
        if self._tables:
            await visit.note_position()
        first = visit.states[0]
        if session.origin and len(visit.states) == 1:  # no statement showed, so this is all that we have
            session.origin.handed_out(last)
        if visit.is_due:
            load.note_inputs([Standpoint.of(session.origin, first, self._given.translation)])
        if Standpoint.of(None, first) != Standpoint.of(None, last):
            if len(settings.names) != self._settings:
                raise RefusedError(NOT_YET)
            self._require_vary_for_changed_state()
        elif first.isolation == last.isolation and not (visit.was_tainted or session.followed):
            session.tainted = False  # the load set nothing, so the state will outlast its transaction

    async def _judge_tables(self, load: Load, read: Sequence[Standpoint]) -> None:
        ours = self._usage.feed.freshness.server
        visits = [visit for visit in self._visits.values() if visit.states]
        here = [visit for visit in visits if ours and visit.states[0].server.database == ours.database]
        # It may read other databases besides, for which its TTL has to answer.
        if not here or any(visit.session in self._given.sessions for visit in visits if visit not in here):
            raise RefusedError(refusals.OTHER_SERVER)
        for visit in here:
            visit.judge(load, self._tables)
        for standpoint in read:
            judge_translation(standpoint.translation, self._tables)

        # An ORM does not refresh the objects that it holds, and those of a view may come from any table.
        if self._remembered & {
            r.partition(".")[2] for table in self._tables for r in table.verdict.relations
        }:
            raise RefusedError(_HOLDS_OBJECTS)
        if unsure := self._remembered - self._usage.not_views:
            await self._rule_out(_VIEWS.format(names=", ".join(map(literal, unsure))), _HOLDS_OBJECTS)
            self._usage.not_views |= unsure

        tables = ours, *[table.fingerprint for table in self._tables]
        if load.naming == "named" and tables != self._usage.searched:
            found = await waiting.ask(self._usage.feed, settings.catalog_query(self._tables), self._waiter)
            if found is None:
                raise RefusedError(NOT_YET)
            settings.note_catalog(found)
            self._usage.searched = tables

    async def _rule_out(self, question: str, refusal: Refusal) -> None:
        if await waiting.ask(self._usage.feed, question, self._waiter) != "false":
            raise RefusedError(refusal)

    def _judge_standpoint(self, read: Standpoint) -> None:
        """The key must stand for the state that a statement ran in, also if an inner function ran it."""
        origin, given, varies = read.origin, self._given, self._usage.varies
        is_given = origin in given.origins
        is_readable = is_given and given.borrow is not None
        if varies and not is_readable:
            return
        if origin and not is_given and (refusal := origin.refusal()):
            raise RefusedError(refusal)
        if is_given and not varies and not read.translation <= given.translation:
            raise RefusedError(_OTHER_STATE)
        if read._replace(translation=NO_TRANSLATION) in self._keyed:
            return
        if origin is None:  # a bare connection, which may have come from the given pool
            if not any(read._replace(origin=pool).is_initial() for pool in given.origins):
                raise RefusedError(_NOT_GIVEN)
        elif origin.sets_state_late():
            with asking():
                raise RefusedError(NOT_YET if is_readable or origin.prepare() else _SET_LATE)
        elif not read.is_initial():
            raise RefusedError(NOT_YET)


def notice_engines() -> None:
    """Has SQLAlchemy report its statements to `notice_statement`, if the application uses it."""
    if sys.modules.get("sqlalchemy"):
        import_module("pgfresh.connections.factories").notice_sqlalchemy()


async def notice_statement(
    load: Load, session: Session, sql: str, translation: Translation = NO_TRANSLATION
) -> None:
    """Call this just before a statement that is part of a load is sent, or answered from memory."""
    if guard := next((each.guard for each in load.lineage() if isinstance(each.guard, Guard)), None):
        settings.note_statement(sql)
        try:
            await guard.notice(load, session, sql, translation)
        except RefusedError as error:
            load.refuse(error.refusal)
