"""Django's aliases and connections, as the caches know them."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.db.backends.signals import connection_created

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.handles import Repeat
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Wire
from pgfresh.core.refusals import Refusal

MIGRATING = Refusal("it runs during migrate")

# Code from these packages gives every connection the same state.
_NEUTRAL = ("django.", "pgfresh.", "ddtrace.", "opentelemetry.", "sentry_sdk.")


def is_standby(connection: Any) -> bool:
    """The server announces this at login, so a replica is known with no round trip."""
    return bool(connection.info.parameter_status("in_hot_standby") == "on")


class DjangoSession(Session):
    def __init__(self, connection: Any, wire: Wire, origin: Origin) -> None:
        super().__init__(wire, origin)
        self.connection = connection
        self.turn = threading.RLock()
        """Threads may share a connection. One's write must not land in another's discovery."""
        self.never: Refusal | None = None
        """Why nothing at all is cached on this connection."""
        self._came_with_its_own_loaders = False

    def was_set_up(self) -> None:
        """A pool repeats the set-up for each user."""
        if not self._came_with_its_own_loaders:
            super().was_set_up()
        self.taken()

    def released(self) -> None:
        self._came_with_its_own_loaders = self.variant() is not None
        super().released()


def session_of(wrapper: Any) -> DjangoSession | None:
    """That of a `DatabaseWrapper`'s present connection, if its queries are followed."""
    session: DjangoSession | None = (
        wrapper.pgfresh_hooks.session() if "pgfresh_hooks" in vars(wrapper) else None
    )
    return session


class AliasOrigin(Origin):
    def __init__(self, alias: str) -> None:
        super().__init__()
        self._alias = alias
        self._hooks_cursors: bool | None = None

    def sessions(self) -> list[Session]:
        """An async function's queries run in another thread. Any other uses its own thread's connection."""
        own = None if _is_async() else session_of(connections[self._alias])
        if own is None:
            return super().sessions()
        own.user = threading.get_ident()
        return [own]

    def sets_state_late(self, held: Sequence[Session] = ()) -> bool:
        if self._hooks_cursors is None:
            backend = type(connections[self._alias])
            self._hooks_cursors = _any_foreign([backend.cursor, backend._cursor, backend.create_cursor])  # noqa: SLF001
        if self._hooks_cursors:
            return True
        receivers = connection_created._live_receivers  # noqa: SLF001 - nothing public lists them
        return not held and (self.uneven or _any_foreign(receivers(type(connections[self._alias]))[0]))

    @asynccontextmanager
    async def lend(self, shares: bool, waiter: Waiter) -> AsyncIterator[Repeat]:
        async def repeat(sql: str, parameters: Any, _variant: object) -> None:
            if waiter is waiting.ASYNCIO:
                await sync_to_async(self._repeat)(sql, parameters)
            else:
                self._repeat(sql, parameters)

        yield repeat

    def _repeat(self, sql: str, parameters: Any) -> None:
        wrapper = connections[self._alias]
        wrapper.validate_no_broken_transaction()
        savepoint = nullcontext() if wrapper.get_autocommit() else transaction.atomic(self._alias)
        with savepoint, wrapper.cursor() as cursor, wrapper.wrap_database_errors:
            cursor.cursor.execute(sql, parameters)  # beneath any execute_wrapper, which has shaped it already

    def prepare(self) -> bool:
        if _is_async():
            return False
        connections[self._alias].cursor().close()
        return True


def _any_foreign(functions: list[Any]) -> bool:
    return not all(str(getattr(function, "__module__", "")).startswith(_NEUTRAL) for function in functions)


def _is_async() -> bool:
    return asyncio._get_running_loop() is not None  # noqa: SLF001 - the public one raises, which is slow
