"""What the connection classes of both drivers share: they tell the cache of all that a connection does."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager, nullcontext
from importlib import import_module
from types import GenericAlias
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.guard import notice_statement
from pgfresh.connections.handles import Repeat
from pgfresh.connections.pools import LendingSession, PlainOrigin
from pgfresh.connections.wire import Effect, Status, Wire
from pgfresh.core import hit
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import UNUSABLE, RefusedError
from pgfresh.queries import learning, refusals
from pgfresh.queries.execution import Execution

if TYPE_CHECKING:
    from pgfresh.queries.cache import QueryCache, Replay

# A BEGIN that may choose an older snapshot is not among these, so that the state is read again after it.
_CONTROL = re.compile(
    r"""\s*(?: (?P<begin> (?:begin|start\s+transaction)
                          (?:\s+(?:isolation\s+level\s+read\s+committed|read\s+only))* )
             | (?P<commit> commit) | (?P<rollback> rollback) )? [\s;]*\Z""",
    re.IGNORECASE | re.VERBOSE,
)


class Origins:
    """The pools and addresses whose connections have the classes of one cache."""

    def __init__(self, cache: "QueryCache") -> None:
        self.cache = cache
        self._classes: dict[tuple[str, str], type] = {}
        self._by_address = WeakValueDictionary[Hashable, PlainOrigin]()
        self._followed: WeakSet[PlainOrigin] | None = WeakSet()

    def connection_class(self, driver: str, name: str) -> type[Any]:
        if (driver, name) not in self._classes:
            base = getattr(import_module(f"pgfresh.queries.plain.{driver}"), name)
            members = {"pgfresh_origins": self, "__module__": base.__module__}
            # As the driver's own, it takes a type of row: `psycopg_class[DictRow]`.
            made = type(name, (base,), members | {"__class_getitem__": classmethod(GenericAlias)})
            self._classes.setdefault((driver, name), made)
        return self._classes[driver, name]

    def at(self, address: Hashable) -> PlainOrigin:
        return self.follow(self._by_address.setdefault(address, PlainOrigin()))

    def follow(self, origin: PlainOrigin) -> PlainOrigin:
        if self._followed is not None and origin not in self._followed:
            self._followed.add(origin)
            self.cache.follow(origin)
        return origin

    def detach(self) -> None:
        followed, self._followed = self._followed, None
        for origin in followed or ():
            origin.feed = None


class PlainSession(LendingSession):
    """Callers take turns, so that nobody's write lands in a discovery, which is rolled back."""

    def __init__(self, wire: Wire, origins: Origins, address: Hashable) -> None:
        super().__init__(wire, origins.at(address))
        self._origins, self._cache = origins, origins.cache
        self.turn: object = None
        """The thread or task whose turn it is. What that sends goes straight to the driver."""
        self.is_being_set_up = False
        self.taken()

    def join(self, pool: PlainOrigin) -> None:
        self.origin = self._origins.follow(pool)
        pool.pooled.add(self)
        self.forget()

    def variant_for(self, manner: Hashable) -> Hashable:
        """Each pool may set its connections up with codecs of its own."""
        return manner, self.wire.conversions() and (self.origin, self.variant())

    def answer(self, run: Execution) -> Awaitable["Replay | None"]:
        """Every hit comes here, and most need no coroutine but the cache's own."""
        if self._cache.statements.known.glance(run.sql) is None or hit.current().load:
            return self._answer_slowly(run)
        return self._cache.answer(run)

    async def _answer_slowly(self, run: Execution) -> "Replay | None":
        if control := _CONTROL.match(run.sql):
            await self._control(run, control.lastgroup)
            return None
        await self._announce(run.sql)
        return await self._cache.answer(run)

    def note_change(self, sql: str) -> None:
        if not self.is_being_set_up:
            super().note_change(sql)

    async def pass_on(self, run: Execution, effect: Effect) -> None:
        """For what is never answered from memory."""
        if type(run.sql) is str and (control := _CONTROL.match(run.sql)):
            await self._control(run, control.lastgroup)
            return
        if run.gives_rows and effect is Effect.UNKNOWN:
            self._cache.note_uncached(run, refusals.OTHER_METHOD)
        await self._announce(str(run.sql))
        await self._cache.pass_through(run, effect)

    def end_turn(self) -> None:
        """A caller that is cancelled at every await, as anyio does it, can keep us from rolling back."""
        self.turn = None
        if self.wire.is_in_our_transaction:  # in which the application's next write would never be committed
            self.wire.is_in_our_transaction = False
            self.abort()

    def abort(self) -> None:
        """Closes the connection at once."""
        raise NotImplementedError

    def goes_unseen(self, sql: object = None) -> None:
        """Something is about to be sent that the cache is not even shown."""
        if sql and self.followed:
            self._cache.note_uncached(Execution(self, lambda: None, sql), refusals.OTHER_METHOD)
        if given := hit.note_read():
            given.miss_something()
        if load := enclosing_load():
            learning.tell_refusal(load, refusals.NOT_A_READ)

    async def _announce(self, sql: str) -> None:
        if load := enclosing_load():
            self.before_statement()
            await notice_statement(load, self, sql)

    async def _control(self, run: Execution, kind: str | None) -> None:
        """Begins or ends a transaction. With no `kind`, the statement is empty, as in a pool's check."""
        self.before_statement()
        is_plain = kind != "begin" or self.wire.isolation() is None
        await run.run(Effect.NOTHING if is_plain else Effect.UNKNOWN)
        if kind in ("commit", "rollback"):
            self.after_transaction(committed=kind == "commit")

    # For rechecks

    @asynccontextmanager
    async def lend(self, waiter: Waiter) -> AsyncIterator[Repeat]:
        if waiter is waiting.THREAD and self.wire.waiter is not waiting.THREAD:
            raise RefusedError(UNUSABLE)

        async def repeat(sql: str, parameters: Any, variant: Any) -> None:
            await self.in_turn(lambda: self._repeat(self.execution(sql, parameters, variant[0])), waiter)

        yield repeat

    async def _repeat(self, run: Execution) -> None:
        """It leaves the caller's transaction as it was, or the caller with none."""
        self.before_statement()
        was_idle, began = self.wire.status() is Status.IDLE, self.began
        try:
            async with nullcontext() if was_idle else self.wire.scratch():
                self.overlook_traffic()
                await self.answer(run)
        finally:
            if was_idle and not self.wire.autocommit() and not self.is_idle():
                await self.wire.rollback()
                self.after_transaction(committed=False)
            self.overlook_traffic()
            self.began = began

    async def in_turn(self, work: Callable[[], Coroutine[Any, Any, None]], waiter: Waiter) -> None:
        raise NotImplementedError

    def execution(self, sql: str, parameters: Any, manner: Any) -> Execution:
        """A run of a statement in the manner that was given to `variant_for`."""
        raise NotImplementedError
