"""Ask the server for a statement's rewritten tree."""

from collections.abc import Sequence
from typing import Protocol

from pgfresh.queries.discovery import tree
from pgfresh.queries.discovery.findings import UnreadableError

# The server writes each tree to its log too, unless the role may keep it from that.
SILENCE = "DO $$ BEGIN SET LOCAL log_min_messages = fatal; EXCEPTION WHEN insufficient_privilege THEN END $$"
SILENT_LEVELS = ("fatal", "panic")
# Not with set_config(), which would make RDS Proxy pin the session.
_PRINT = "SET LOCAL debug_print_rewritten = on"
_STOP_PRINTING = "SET LOCAL debug_print_rewritten = off"
_PREPARE = (
    # Parsing waits behind an exclusive lock. The statement itself may wait, but not on our account.
    "SET LOCAL lock_timeout = '50ms'; SET LOCAL debug_pretty_print = off; SET LOCAL jit = off; "
    # Taking a new lock makes the backend catch up with any DDL that the listener has heard of.
    "SELECT FROM pg_catalog.pg_database LIMIT 0; "
    f"SET LOCAL client_min_messages = log; {_PRINT}"
)


def tree_settings(*, runs_plpgsql: bool = True) -> str:
    """The commands that must begin discovery's transaction."""
    return f"{SILENCE}; {_PREPARE}" if runs_plpgsql else _PREPARE


class Channel(Protocol):
    """The application's connection, after `tree_settings`, in a transaction that will be rolled back."""

    async def parse(self, sql: str, types: Sequence[int]) -> list[tuple[str, str]]:
        """Parse without executing, and give each notice's message and detail. Type 0 is unknown."""

    async def run(self, sql: str) -> None:
        """Run a command."""

    async def rows_after(self, command: str, sql: str) -> list[tuple[str | None, ...]]:
        """As `run` and then `rows`."""

    async def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        """Run a query that has no parameters, and give every value as text."""


class Printer:
    """Has the server print the trees that are wanted, and not those of our own queries."""

    def __init__(self, channel: Channel) -> None:
        self.printed = 0
        """The characters in them."""
        self._channel = channel
        self._is_on = True

    async def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        was_on, self._is_on = self._is_on, False
        return await (self._channel.rows_after(_STOP_PRINTING, sql) if was_on else self._channel.rows(sql))

    async def rewritten(self, statement: str, types: Sequence[int] = ()) -> tree.Node:
        if not self._is_on:
            await self._channel.run(_PRINT)
            self._is_on = True
        notices = await self._channel.parse(statement, types)
        printed = [detail for message, detail in notices if message == "rewritten parse tree:"]
        self.printed += sum(map(len, printed))
        if not printed:
            raise UnreadableError("its tree did not arrive, as a proxy or the driver drops notices")
        if len(printed) > 1:
            raise UnreadableError("it runs other statements while it is parsed")
        queries = tree.parse(printed[0])
        if not isinstance(queries, list) or len(queries) != 1 or not isinstance(queries[0], tree.Node):
            raise UnreadableError("it is not a plain SELECT")
        return queries[0]
