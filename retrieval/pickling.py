"""Lets a dataclass gain fields and still open what an earlier release pickled."""

from dataclasses import MISSING, fields
from typing import Any, TypeVar

C = TypeVar("C", bound=type)


def opens_older_pickles(cls: C) -> C:
    """For a frozen dataclass with slots, which is pickled as a list. New fields go last, with defaults."""

    def restore(self: Any, values: list[Any]) -> None:
        for place, field in enumerate(fields(self)):
            if place < len(values):
                value = values[place]
            else:
                value = field.default if field.default_factory is MISSING else field.default_factory()
            object.__setattr__(self, field.name, value)

    cls.__setstate__ = restore  # type: ignore[attr-defined]
    return cls
