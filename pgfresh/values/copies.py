"""Keeps a caller who changes a result from changing it for the next caller.

How a result is copied is decided once, when it is stored. The cheapest way that is sound wins: what cannot
change is shared, a tree of plain containers and objects is rebuilt, and anything else is pickled.
"""

from collections.abc import Callable
from typing import Any

from pgfresh.interruptions import raise_if_signalled
from pgfresh.values import pickling, rebuilding
from pgfresh.values.kinds import ATOMS, UncopyableError, attributes, refuse_lazy
from pgfresh.values.rebuilding import Copy

__all__ = ["Copy", "Keeper", "UncopyableError", "copy_with", "isolate", "share"]

# Takes a fresh result, and gives the value to store with the function that makes each hit's result from it.
Keeper = Callable[[Any], tuple[Any, Copy | None]]


def share(value: Any) -> tuple[Any, None]:
    return value, None


def isolate(value: Any) -> tuple[Any, Copy | None]:
    """Gives every caller a result that shares nothing mutable with any other's."""
    try:
        try:
            copy = rebuilding.plan(value)
        except rebuilding.NotATreeError:
            return pickling.keep(value), pickling.Pickled.load
        return (value, None) if copy is None else (copy(value), copy)
    except UncopyableError:
        raise
    except Exception as error:  # an object's own methods may raise anything
        raise_if_signalled(error)
        raise UncopyableError(
            f"its result, a {type(value).__name__}, cannot be copied ({type(error).__name__}). "
            "Return plain data, or pass copy=False if callers never change it."
        ) from None


def copy_with(function: Copy | None) -> Keeper:
    """Leaves the copying to the application's function, or does without. Lazy results are still refused."""

    def keep(value: Any) -> tuple[Any, Copy | None]:
        _refuse_lazy_parts(value)
        return (value if function is None else function(value)), function

    return keep


def _refuse_lazy_parts(value: Any) -> None:
    """Looks into containers and dataclasses. Other objects may lead to the whole application."""
    waiting, seen = [value], set()
    while waiting:
        part = waiting.pop()
        if type(part) in ATOMS or id(part) in seen:
            continue
        seen.add(id(part))
        refuse_lazy(part)
        if issubclass(type(part), dict):
            waiting += dict.values(part)
        elif issubclass(type(part), list | tuple):
            waiting += part
        elif hasattr(type(part), "__dataclass_fields__"):
            waiting += [field for held in attributes(part) for field in held.values()]
