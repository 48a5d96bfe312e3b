"""psycopg 3's connections and pools."""

from typing import Any

from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from pgfresh.drivers.base import Driver, Rows


class _Connection(Driver):
    def idle(self, handle: Any) -> bool:
        return bool(handle.pgconn.transaction_status == TransactionStatus.IDLE)

    async def ask(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        with handle.cursor(row_factory=tuple_row) as cursor:
            rows: Rows = cursor.execute(sql).fetchall()
        if idle:
            handle.rollback()
        return rows


class _AsyncConnection(_Connection):
    async def ask(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        async with handle.cursor(row_factory=tuple_row) as cursor:
            rows: Rows = await (await cursor.execute(sql)).fetchall()
        if idle:
            await handle.rollback()
        return rows


class _Pool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        with handle.connection() as connection:
            return await _Connection().ask(connection, sql)


class _AsyncPool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        async with handle.connection() as connection:
            return await _AsyncConnection().ask(connection, sql)


DRIVERS = {
    "Connection": _Connection(),
    "AsyncConnection": _AsyncConnection(),
    "ConnectionPool": _Pool(),
    "AsyncConnectionPool": _AsyncPool(),
}
