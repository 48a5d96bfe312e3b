"""Keeps the rows of `iterator()` out of the cache, as whoever calls it wants to spare the memory."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import wraps
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from pgfresh.django.cursors import iterating


def mark_their_queries() -> None:
    """Each sends its query as it is asked for the first row."""
    plain, plain_async = QuerySet.iterator, QuerySet.aiterator

    @wraps(plain)
    def iterator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        return _marked(plain(*args, **kwargs))  # which checks its arguments at once

    @wraps(plain_async)
    async def aiterator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(plain_async(*args, **kwargs)) as rows:
            try:
                with _iterating():
                    first = await anext(rows)
            except StopAsyncIteration:
                return
            yield first
            async for row in rows:
                yield row

    QuerySet.iterator, QuerySet.aiterator = iterator, aiterator


def _marked(rows: Any) -> Iterator[Any]:
    with closing(rows):
        with _iterating():
            first = list(islice(rows, 1))
        yield from first
        yield from rows


@contextmanager
def _iterating() -> Iterator[None]:
    token = iterating.set(True)
    try:
        yield
    finally:
        iterating.reset(token)
