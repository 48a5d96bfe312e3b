"""Reads a stretch of one document, under the same rules of visibility as search."""

from typing import Any

from sqlalchemy import text

from retrieval.attributes import read_attributes
from retrieval.filters import Restriction
from retrieval.outcome import Excerpt, Passage
from retrieval.repo import sql
from retrieval.repo.engine import Executor
from retrieval.repo.visibility import visible


async def read_excerpt(
    executor: Executor, key: str, restriction: Restriction, *, around: int | None, offset: int, limit: int
) -> Excerpt | None:
    parameters: dict[str, Any] = {"key": key, "around": around, "offset": offset, "limit": limit}
    statement = text(sql.read("excerpt").format(visible=visible(restriction, parameters)))
    rows = (await executor.execute(statement, parameters)).all()
    if not rows:
        return None
    first = rows[0]
    passages = [
        Passage(heading=row.heading, content=row.content, position=row.position, page=row.page)
        for row in rows
        if row.position is not None
    ]
    return Excerpt(
        entity_id=first.id,
        key=key,
        title=first.title,
        entity_type=first.entity_type,
        source=first.source,
        attributes=read_attributes(first.attributes),
        passages=tuple(passages[:limit]),
        next_offset=first.skipped + limit if len(passages) > limit else None,
    )
