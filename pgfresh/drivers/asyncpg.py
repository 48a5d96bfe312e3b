"""asyncpg's connections and pools."""

from typing import Any

from pgfresh.drivers.base import Driver, Rows


class _Pool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        return [await handle.fetchrow(sql)]


class _Connection(_Pool):
    def idle(self, handle: Any) -> bool:
        return not handle.is_in_transaction()


DRIVERS = {"Connection": _Connection(), "PoolConnectionProxy": _Connection(), "Pool": _Pool()}
