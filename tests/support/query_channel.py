"""Run discovery on a psycopg connection."""

from pgfresh.connections.psycopg import make_wire
from pgfresh.connections.session import complete
from pgfresh.queries.discovery import Versions, discover, tree_settings


def examine(connection, sql, types=(), declared=None, on_notices=None):
    return discovery(connection, sql, types, declared, on_notices).finding


def discovery(connection, sql, types=(), declared=None, on_notices=None):
    """`on_notices` may replace what the server said of each statement that it parsed."""
    wire = make_wire(connection)
    parse = wire.parse

    async def altered(*arguments):
        return on_notices(await parse(*arguments))

    async def run():
        async with wire.scratch(tree_settings()):
            return await discover(wire, sql, types, declared or {}, Versions())

    if on_notices:
        wire.parse = altered
    return complete(run())
