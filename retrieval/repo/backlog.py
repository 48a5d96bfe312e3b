"""Reads which documents the sources are hiding from one caller until a sync."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import text

from retrieval.filters import Restriction
from retrieval.pins import Pin
from retrieval.repo import sql
from retrieval.repo.engine import Executor
from retrieval.repo.visibility import PUBLISHED, admitting, may_admit

# With more than this hidden, search assumes that some of it could have answered, and reads none of it.
MAX_ROWS = 128
MAX_PASSAGES = 1000


@dataclass(frozen=True, slots=True)
class Backlog:
    """It leaves out rows that were deleted or unpublished, since no sync will bring those back."""

    entities: frozenset[int] = frozenset()
    """The hidden ones that the caller could be shown before. Their text as of the last sync is known."""
    has_unread_text: bool = False
    """Some text is new, or new to this caller, and might say anything."""
    is_large: bool = False
    """It is past the limits, and so was not read to its end."""

    def __bool__(self) -> bool:
        return bool(self.entities) or self.has_unread_text or self.is_large

    def __or__(self, other: "Backlog") -> "Backlog":
        return Backlog(
            self.entities | other.entities,
            self.has_unread_text or other.has_unread_text,
            self.is_large or other.is_large,
        )


async def read_backlog(executor: Executor, restriction: Restriction, pin: Pin | None) -> Backlog:
    """`restriction` includes the pin."""
    parameters: dict[str, Any] = {"pinned": pin is not None, "limit": MAX_ROWS + 1}
    statement = sql.read("backlog").format(
        was_shown=" AND ".join([PUBLISHED, *admitting(restriction, parameters)]),
        may_be_shown=may_admit(restriction, pin, parameters),
    )
    rows = (await executor.execute(text(statement), parameters)).all()
    return Backlog(
        entities=frozenset(row.id for row in rows if row.id is not None),
        has_unread_text=any(row.id is None or row.change == "text" for row in rows),
        is_large=len(rows) > MAX_ROWS or sum(row.passages for row in rows) > MAX_PASSAGES,
    )
