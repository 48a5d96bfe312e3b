"""The cache of one database's queries, as a hook at the cursor sees it. It knows no ORM."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener
from db_triggers.names import TableName
from pgfresh.core import context as units
from pgfresh.core.hit import HitTest
from pgfresh.core.loads import enclosing_load
from pgfresh.core.memo import Memo
from pgfresh.core.store import SizedStats, Store
from pgfresh.queries import learning, refusals
from pgfresh.queries.discovery import first_look
from pgfresh.queries.lookup import Lookup
from pgfresh.queries.plans import Plan, Planner
from pgfresh.queries.replay import Replay
from pgfresh.queries.session import Effect, Session
from pgfresh.queries.statements import StatementReport, Statements
from pgfresh.tables import tables_of
from pgfresh.values.copies import isolate
from pgfresh.values.sizes import size_of

DEFAULT_MAX_BYTES = 128 * 2**20
DEFAULT_TTL = 600.0
MAX_PLANS = 20_000
MAX_PLAN_BYTES = 64 * 2**20

_WRITE = re.compile(r"\s*(?:insert|update|delete|merge)\b", re.IGNORECASE)
_COMMIT = re.compile(r"\b(?:commit|end)\b", re.IGNORECASE)
_SAVEPOINT = re.compile(r"\s*(?:savepoint|release)\b", re.IGNORECASE)


class QueryStats(SizedStats):
    audited: int
    """The hits that were checked against the database."""
    mismatches: int
    """Those of them that turned out to be wrong."""


class QueryCache:
    """The arguments are those of `pgfresh.sqlalchemy.attach`."""

    def __init__(
        self,
        listener: Listener,
        *,
        strict: bool = True,
        audit: float = 0.0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        ttl: float = DEFAULT_TTL,
        pure: Mapping[str, Iterable[object]] | None = None,
    ) -> None:
        if not isinstance(audit, int | float) or not 0 <= audit <= 1:
            raise InputError(f"audit is the share of hits to check, from 0 to 1, not {audit!r}.")
        self.listener = listener
        self.feed = listener.feed
        self.strict = strict
        self.audit = audit
        self._audited = self._mismatches = 0
        freshness = self.feed.freshness
        self.store: Store[Hashable, Any] = Store(
            max_entries=2**31, max_bytes=max_bytes, ttl=ttl, clock=freshness.clock
        )
        # The key holds the session's state, which is all that row security can depend on.
        self.memo = Memo(self.store, self.feed, (), name="a query", varies=True, keeper=isolate, sizer=_size)
        self.planner = Planner(self.feed, _declared({} if pure is None else pure))
        self.plans: Store[Hashable, Plan] = Store(
            max_entries=MAX_PLANS, max_bytes=MAX_PLAN_BYTES, ttl=math.inf, clock=freshness.clock
        )
        self.statements = Statements(freshness.clock)
        self.settings: tuple[str, ...] = ()
        """Every setting that some statement reads by name."""
        self.horizon = units.horizon_of(self.feed)
        self.horizon.strict = strict
        # A lookup applies the rule of units and tells the enclosing load by itself, so no context hinders it.
        self.peek = HitTest(self.store, freshness, self.horizon, lambda: None).as_function()

    def execute(
        self,
        session: Session,
        sql: object,
        parameters: Any,
        cursor: Any,
        run: Callable[[], object],
        variant: Hashable = None,
    ) -> Replay | None:
        """Answers a statement from memory, or calls `run` to execute it on `cursor`.

        Args:
            variant: Whatever else decides how this cursor turns rows into Python values.

        Returns:
            What to read the rows from, or `None` to read them from `cursor`.
        """
        if type(sql) is not str:
            self.pass_through(session, run)
            return None
        statement = self.statements.find(sql)
        if statement is None:
            if (effect := _effect(sql)) is not None:
                self.pass_through(session, run, effect)
                # After COMMIT AND CHAIN, or COMMIT and BEGIN together, the connection's status shows no end.
                if effect is Effect.UNKNOWN and _COMMIT.search(sql):
                    units.committed()
                return None
            outer = enclosing_load()
            statement = self.statements.admit(sql, at_once=outer is not None and outer.naming is not None)
        return Lookup(self, session, sql, statement, cursor, run).answer(parameters, variant)

    def pass_through(self, session: Session, run: Callable[[], Any], effect: Effect = Effect.UNKNOWN) -> Any:
        """For whatever is never cached, such as a write, a batch or a server-side cursor."""
        session.before_statement()
        if effect is not Effect.NOTHING and (outer := enclosing_load()):
            learning.tell_refusal(outer, refusals.NOT_A_READ)
        return session.run(run, effect)

    def count_audit(self, *, mismatch: bool) -> None:
        self._audited += 1
        self._mismatches += mismatch

    def stats(self) -> QueryStats:
        return QueryStats(**self.store.sized_stats(), audited=self._audited, mismatches=self._mismatches)

    def report(self, limit: int = 20) -> list[StatementReport]:
        """The busiest statements, with the reason and the remedy for each that ran uncached."""
        return self.statements.busiest(limit)

    def clear(self) -> None:
        self.store.clear()

    def detach(self) -> None:
        """From now on statements go unseen, so what cached functions learnt from them no longer holds."""
        self.store.clear()
        self.feed.freshness.flush()


def _effect(sql: str) -> Effect | None:
    """`None` for a statement that may be a pure read."""
    if _WRITE.match(sql):
        return Effect.WRITE
    kind = first_look(sql)
    if kind == "read":
        return None
    return Effect.NOTHING if kind == "transaction" and _SAVEPOINT.match(sql) else Effect.UNKNOWN


def _size(key: tuple[Any, ...], rows: object) -> int:
    return size_of(key[-1], rows)  # the rest of the key is shared by all of a statement's entries


def _declared(pure: Mapping[str, Iterable[object]]) -> dict[str, list[TableName]]:
    if not isinstance(pure, Mapping) or not all(
        isinstance(name, str) and isinstance(tables, list | tuple | set) for name, tables in pure.items()
    ):
        raise InputError('pure maps functions to the tables that they read, as in {"tax": ["tax_rates"]}.')
    return {name: [found for table in tables for found in tables_of(table)] for name, tables in pure.items()}
