"""What is known of one application connection: its session's state, and what its transaction has done."""

import enum
import json
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from db_triggers.freshness.generations import SERVER_COLUMNS, Server
from db_triggers.names import literal
from pgfresh.core import context as units
from pgfresh.drivers.followed import note_use
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Uncacheable
from pgfresh.queries.wires import Status, Wire

T = TypeVar("T")

MAX_APPROVALS = 1024

# These decide what a statement's text means, so each combination is examined by itself.
_MEANING = (
    "standard_conforming_strings search_path row_security transform_null_equals array_nulls backslash_quote"
).split()
# These decide only what its values and results look like.
_LOOKS = """
    TimeZone DateStyle IntervalStyle extra_float_digits bytea_output client_encoding lc_monetary
    default_text_search_config lc_numeric lc_time xmloption xmlbinary timezone_abbreviations
    quote_all_identifiers gin_fuzzy_search_limit
""".split()
_TEMPORARY_NAMES = """
    SELECT relname::text FROM pg_catalog.pg_class
    WHERE relnamespace OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema()
    UNION SELECT typname::text FROM pg_catalog.pg_type
    WHERE typnamespace OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema() ORDER BY 1
"""
_READ_COMMITTED = ("read committed", "read uncommitted")


class Effect(enum.Enum):
    """What a statement may have done to its session."""

    NOTHING = enum.auto()  # a savepoint, whose reply tells the application nothing
    READ = enum.auto()
    UNKNOWN = enum.auto()
    WRITE = enum.auto()


class State(NamedTuple):
    """A session's state, as one query found it."""

    meaning: str
    looks: str
    settings: Mapping[str, str | None]
    """Others, which some statement or policy reads by name."""
    standard_strings: bool
    isolation: str
    default_isolation: str
    server: Server | None
    """`None` on a standby."""
    pooled: bool
    """Behind a pooler, the next transaction may run in another session."""
    has_timeout: bool
    """Whether it limits how long a statement may run or wait for a lock."""
    in_transaction: bool
    read_at: int
    epoch: Hashable

    def resembles(self, other: "State") -> bool:
        same = self.meaning == other.meaning and self.looks == other.looks and self.server == other.server
        return same and all(other.settings.get(name, ...) == value for name, value in self.settings.items())


@lru_cache(maxsize=16)
def _state_sql(settings: tuple[str, ...]) -> str:
    def values(names: Sequence[str]) -> str:
        calls = ", ".join(f"pg_catalog.current_setting({literal(name)}, true)" for name in names)
        return f"ARRAY[{calls}]::pg_catalog.text[]"

    return f"""SELECT pg_catalog.json_build_array(
        {values(_MEANING)}, CURRENT_USER, SESSION_USER, pg_catalog.current_schemas(false),
        {values(_LOOKS)}, {values(settings)},
        {values(["transaction_isolation", "default_transaction_isolation"])},
        {values(["statement_timeout", "lock_timeout"])},
        pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL,
        pg_catalog.pg_my_temp_schema()::pg_catalog.int8,
        pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS})::pg_catalog.text"""


class Session:
    """Follows everything that is sent over one connection. Like the connection, it serves one caller."""

    def __init__(self, wire: Wire, epoch: Callable[[], Hashable]) -> None:
        """`epoch` gives another value whenever the catalog or the server's configuration has changed."""
        self.wire = wire
        self._epoch = epoch
        self.checkout = 0
        self.began = 0
        """When the application's transaction began. The server may have none open, as hits send nothing."""
        self.written = False
        self.rested = 0
        """How many reads in a row were of statements that seldom hit."""
        self._state: State | None = None
        self._approved: set[Hashable] = set()
        self._bar: tuple[Uncacheable, float | None] | None = None
        # Whether the transaction ran anything that is not known to be harmless.
        self._tainted = self._may_have_written = wire.status() is not Status.IDLE
        self._traffic = wire.traffic()

    # What the hooks report

    def before_statement(self) -> None:
        self.notice_other_traffic()
        if not self.began or (self.wire.autocommit() and self.wire.status() is Status.IDLE):
            self.began = units.tick()
        note_use(self)

    def run(self, statement: Callable[[], T], effect: Effect) -> T:
        try:
            result = statement()
        except BaseException:
            self._after(Effect.UNKNOWN)
            raise
        self._after(effect)
        return result

    def _after(self, effect: Effect) -> None:
        self._traffic = self.wire.traffic()
        if effect is Effect.NOTHING:
            return
        units.saw(units.tick())
        if effect is not Effect.READ:
            self._state = None
            self._approved.clear()
            self._tainted = self._may_have_written = True
            self.written |= effect is Effect.WRITE
        if self.wire.status() is Status.IDLE:
            self._left_transaction()

    def after_transaction(self, *, committed: bool) -> None:
        """Call `notice_other_traffic` before the commit or rollback, and this after it."""
        self._traffic = self.wire.traffic()
        self.began = 0
        if self.wire.status() is Status.OPEN:  # in autocommit mode, a driver may not end what BEGIN began
            return
        self._may_have_written &= committed
        self._left_transaction()

    def released(self) -> None:
        """The connection went back to its pool, or was closed."""
        self.notice_other_traffic()
        self.checkout += 1
        self.began = 0

    def abandon(self) -> None:
        """The hooks are gone, so nothing more can be known."""
        self._state = None
        self._approved.clear()
        self.checkout += 1

    def notice_other_traffic(self) -> None:
        """Whatever was sent through the driver itself, such as a COPY, may have done anything."""
        if self.wire.traffic() != self._traffic:
            self._after(Effect.UNKNOWN)

    def overlook_traffic(self) -> None:
        """Vouches for what was sent since the last `notice_other_traffic`, such as a ping."""
        self._traffic = self.wire.traffic()

    def _left_transaction(self) -> None:
        if self._may_have_written:
            units.committed()
        # SET LOCAL ends with the transaction, and a rollback undoes SET too.
        if self._tainted or (self._state and self._state.pooled and self._state.in_transaction):
            self._state = None
        if self._state is None or self._state.pooled:
            self._approved.clear()
        self._tainted = self._may_have_written = self.written = False
        if self._bar and self._bar[1] is None:
            self._bar = None

    # What the cache asks

    def bar(self, refusal: Uncacheable, *, until: float | None) -> None:
        """Remembers why the session cannot be served, until a time or else to the end of its transaction."""
        self._bar = refusal, until

    def barred(self, now: float) -> Uncacheable | None:
        if self._bar and (self._bar[1] is None or now < self._bar[1]):
            return self._bar[0]
        return None if self.wire.isolation() in (None, *_READ_COMMITTED) else refusals.FIXED_SNAPSHOT

    def known_state(self) -> State | None:
        state = self._state
        if state is None or state.epoch != self._epoch() or self.wire.traffic() != self._traffic:
            return None
        if state.pooled:
            # Outside a transaction any of the pooler's sessions may answer, so one that did lately will do.
            unit = units.current_unit()
            recent = state.in_transaction or state.read_at > (
                unit.began if unit else self.began or sys.maxsize
            )
            if not recent or state.in_transaction != (self.wire.status() is Status.OPEN):
                return None
        return state

    def read_state(self, settings: tuple[str, ...]) -> State:
        self._state = None
        self._state = self.ask_state(settings)
        return self._state

    def ask_state(self, settings: tuple[str, ...]) -> State:
        """As `read_state`, but the answer is not remembered."""
        epoch, read_at, in_transaction = self._epoch(), units.tick(), self.wire.status() is Status.OPEN
        [(answer,)] = self.wire.rows(_state_sql(settings))
        *configured, written, temporary, pid, standby, database, started = json.loads(answer or "")
        meaning, *names, looks, values, isolation, timeouts = configured
        # A temporary table hides a real one of the same name.
        hidden = self.wire.rows(_TEMPORARY_NAMES) if temporary else []
        self.overlook_traffic()
        self.written = self._may_have_written = self.written or written
        return State(
            meaning=sys.intern(json.dumps([meaning, names, hidden])),
            looks=sys.intern(json.dumps(looks)),
            settings=dict(zip(settings, values, strict=True)),
            standard_strings=meaning[0] == "on",
            isolation=isolation[0],
            default_isolation=isolation[1],
            server=None if standby else Server(database, started),
            pooled=pid != self.wire.backend_pid(),
            has_timeout=timeouts != ["0", "0"],
            in_transaction=in_transaction,
            read_at=read_at,
            epoch=epoch,
        )

    def reads_committed(self, state: State) -> bool:
        """Whether each statement gets a new snapshot."""
        # Only a statement can give a transaction another level than the driver's, and that taints it.
        if self._tainted:
            return state.isolation in _READ_COMMITTED
        return (self.wire.isolation() or state.default_isolation) in _READ_COMMITTED

    # What `@cached` asks, as of any `Followed` connection

    def approve(self, question: Hashable) -> None:
        if len(self._approved) >= MAX_APPROVALS:
            self._approved.clear()
        self._approved.add((question, self.wire.isolation(), self._epoch()))

    def approved(self, question: Hashable) -> bool:
        quiet = self.wire.traffic() == self._traffic
        return quiet and (question, self.wire.isolation(), self._epoch()) in self._approved

    def settled(self) -> Hashable | None:
        state = self.known_state()
        if state is None or state.server is None or self.written or not self.reads_committed(state):
            return None
        return (
            (state.meaning, state.looks, state.server) if self.wire.status() is not Status.UNUSABLE else None
        )
