"""Stands in for a cursor whose rows are already in memory."""

from collections.abc import Iterator
from itertools import islice
from typing import Any


class Replay:
    """What it does not answer itself, such as `close`, goes to the real cursor."""

    __slots__ = ("_cursor", "_rows", "description", "rowcount")

    def __init__(self, cursor: Any, description: Any, rows: list[Any]) -> None:
        self.description = description
        self.rowcount = len(rows)
        self._cursor = cursor
        self._rows = iter(rows)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self._rows, size or self._cursor.arraysize))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._cursor.close()

    def __iter__(self) -> Iterator[Any]:
        return self._rows

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)
