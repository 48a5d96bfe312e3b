"""Keeps the tables that loads have read tracked from one load to the next. No I/O.

The listener forgets a table that nothing refers to, and until a result is stored no entry does.
"""

from collections.abc import Collection

from db_triggers.freshness.generations import TableState


class Holds:
    def __init__(self) -> None:
        self._until: dict[TableState, float] = {}

    def keep(self, tables: Collection[TableState], now: float, ttl: float) -> None:
        # For twice as long as an entry lives, so that most loads find nothing to do.
        if any(self._until.get(table, now) < now + ttl for table in tables):
            held = {table: until for table, until in self._until.items() if until > now}
            self._until = held | dict.fromkeys(tables, now + 2 * ttl)
