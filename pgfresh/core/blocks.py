"""`fresh()` and `uncached()`, which set the caller's context for a block or a function."""

import inspect
from collections.abc import Callable
from contextvars import Token
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast, overload

from db_triggers.errors import InputError
from pgfresh.core.hit import Context, Unit, context, current
from pgfresh.core.refusals import REQUESTED

F = TypeVar("F", bound=Callable[..., Any])


class Block:
    """For `with` and `async with`, and a decorator. Those of `contextlib` end before an async def runs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._entered: list[tuple[Token[Context | None], Unit | None]] = []

    def __enter__(self) -> None:
        outer = current()
        inner = outer.with_new_unit() if self._name == "fresh" else replace(outer, uncached=True)
        if inner.uncached and (load := outer.open_load()) and any(each.is_page for each in load.lineage()):
            load.refuse(REQUESTED)
        self._entered.append((context.set(inner), None if inner.unit is outer.unit else inner.unit))

    def __exit__(self, *_: object) -> None:
        token, unit = self._entered.pop()
        if unit:
            unit.open = False  # for tasks that were started inside and outlive it
        try:
            context.reset(token)
        except ValueError:
            raise InputError(
                f"{self._name}() ended in another context than it began in, so it did not cover the code "
                "between. Around a dependency's yield, it needs an async def."
            ) from None

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __call__(self, function: F) -> F:
        if not callable(function):
            raise InputError(f"{self._name}() takes no arguments. Use it in `with`, or as a decorator.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"{self._name}() cannot decorate a generator. Use `with` between its yields.")

        def call(*args: Any, **kwargs: Any) -> Any:
            with Block(self._name):
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with Block(self._name):
                return await function(*args, **kwargs)

        return cast(F, wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))


@overload
def fresh() -> Block: ...
@overload
def fresh(function: F, /) -> F: ...
def fresh(function: Any = None, /) -> Any:
    """Makes a block, or each call of a function, one unit of work.

    Inside it, cached results reflect every commit from before the block began, at the cost of one round
    trip. Enter it again after waiting for something that writes elsewhere, such as a lock in Redis.
    """
    return Block("fresh") if function is None else Block("fresh")(function)


@overload
def uncached() -> Block: ...
@overload
def uncached(function: F, /) -> F: ...
def uncached(function: Any = None, /) -> Any:
    """Sends every query and cached call in a block or a function to the database, and stores nothing."""
    return Block("uncached") if function is None else Block("uncached")(function)
