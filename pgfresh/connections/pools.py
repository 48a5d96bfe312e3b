"""Where a plain driver's connections come from, and how a recheck borrows one."""

from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from weakref import WeakSet

from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.handles import Handle, Repeat
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.core import hit
from pgfresh.core.refusals import UNUSABLE, RefusedError


class LendingSession(Session):
    """That of a plain driver's connection whose class is a query cache's."""

    def lend(self, waiter: Waiter) -> AbstractAsyncContextManager[Repeat]:
        raise NotImplementedError

    def spare(self) -> AbstractAsyncContextManager["LendingSession"]:
        """A connection of its pool. Raises `RefusedError` if none is free."""
        raise NotImplementedError


class PlainOrigin(Origin):
    """A driver's pool, or an address that the application connects to with none."""

    def __init__(self, *, has_hook: bool = False) -> None:
        super().__init__()
        self._has_hook = has_hook
        self.pooled = WeakSet[LendingSession]()
        """They lead to the pool, which this must not keep alive."""

    def sets_state_late(self, held: Sequence[Session] = ()) -> bool:
        return (self._has_hook or self.uneven) and not held

    @asynccontextmanager
    async def lend(self, shares: bool, waiter: Waiter) -> AsyncIterator[Repeat]:
        held = [each for each in self.sessions() if shares and each.is_callers()]
        async with AsyncExitStack() as stack:
            if held and isinstance(held[0], LendingSession):
                session = held[0]
            elif member := next(iter(self.pooled), None):
                # A recheck allows only reads, and the pool's hooks may send anything.
                token = hit.context.set(replace(hit.current(), load=None))
                try:
                    session = await stack.enter_async_context(member.spare())
                finally:
                    hit.context.reset(token)
            else:
                raise RefusedError(UNUSABLE)
            yield await stack.enter_async_context(session.lend(waiter))


def handle_of(session: Session, variant: Hashable = None) -> Handle:
    handle = Handle([session], variant=(variant, session.variant()))
    if session.origin and isinstance(session, LendingSession):
        handle.origins, handle.lend = [session.origin], lambda _, waiter: session.lend(waiter)
    return handle
