"""Run discovery on a psycopg connection."""

from pgfresh.connections.psycopg import make_wire
from pgfresh.connections.session import complete
from pgfresh.queries.discovery import TREE_SETTINGS, discover


def examine(connection, sql, types=(), declared=None, on_notices=None):
    """`on_notices` may replace what the server said of each statement that it parsed."""
    wire = make_wire(connection)
    parse = wire.parse

    async def altered(*arguments):
        return on_notices(await parse(*arguments))

    if on_notices:
        wire.parse = altered
    with connection.transaction(force_rollback=True):
        connection.execute(TREE_SETTINGS, prepare=False)
        return complete(discover(wire, sql, types, declared or {}))
