"""Ask the server for a statement's rewritten tree."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pgfresh.queries.discovery import sql, tree
from pgfresh.queries.discovery.findings import UnreadableError

VERSIONS = range(14, 20)
"""The major versions whose trees are known. A later one may give an old node a new meaning."""

TREE_SETTINGS = (
    "SET LOCAL debug_print_rewritten = off; SET LOCAL debug_pretty_print = off; "
    "SET LOCAL jit = off; SET LOCAL client_min_messages = log"
)
WITNESS = sql.read("witness")
_START_PRINTING = sql.read("start_printing")
_STOP_PRINTING = "SELECT pg_catalog.set_config('debug_print_rewritten', 'off', true)"


class Channel(Protocol):
    """The application's connection, after `TREE_SETTINGS`, in a transaction that will be rolled back."""

    async def parse(self, sql: str, types: Sequence[int]) -> list[tuple[str, str]]:
        """Parse without executing, and give each notice's message and detail. Type 0 is unknown."""

    async def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        """Run a query that has no parameters, and give every value as text."""


class Rewritten(NamedTuple):
    query: tree.Node
    utf8: bool
    """Whether the text constants in it are UTF-8."""


async def rewritten(channel: Channel, statement: str, types: Sequence[int] = ()) -> Rewritten:
    ((version, encoding, little_endian, _),) = await channel.rows(_START_PRINTING)
    if int(version or 0) // 10_000 not in VERSIONS:
        raise UnreadableError(f"it runs on a PostgreSQL later than {VERSIONS[-1]}")
    if little_endian != "true":
        raise UnreadableError("it runs on a big-endian server")
    notices = await channel.parse(statement, types)
    await channel.rows(_STOP_PRINTING)

    printed = [detail for message, detail in notices if message == "rewritten parse tree:"]
    if not printed:
        raise UnreadableError("its tree did not arrive, as a proxy or the driver drops notices")
    if len(printed) > 1:
        raise UnreadableError("it runs other statements while it is parsed")
    queries = tree.parse(printed[0])
    if not isinstance(queries, list) or len(queries) != 1 or not isinstance(queries[0], tree.Node):
        raise UnreadableError("it is not a plain SELECT")
    return Rewritten(queries[0], utf8=encoding == "UTF8")
