"""Lets synchronous code run our coroutines, also inside the greenlets of SQLAlchemy's async engines."""

import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from synchronous code. It can suspend only in a greenlet of SQLAlchemy's."""
    try:
        suspended = coroutine.send(None)
        from sqlalchemy.util import await_only

        while True:
            try:
                await_only(_pass_up(suspended))
            except BaseException as error:
                suspended = coroutine.throw(error)
            else:
                suspended = coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result


@types.coroutine
def _pass_up(future: object) -> Generator[object, None, None]:
    """Gives the task what the coroutine is waiting for."""
    yield future
