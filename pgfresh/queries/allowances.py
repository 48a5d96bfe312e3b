"""Limits what examining statements may cost: round trips in a request, and bytes in the server's log."""

from collections.abc import Hashable
from typing import NamedTuple

from pgfresh.core import hit


class Rate(NamedTuple):
    burst: int
    per_second: int


LOG_FOR_A_PROCESS = Rate(4_000_000, 16_000)
# For statements made of the same words, such as chains of OR of every length. They must not use up the rest.
LOG_FOR_A_FAMILY = Rate(400_000, 1_000)


def may_examine(round_trips: int) -> bool:
    """Whether the caller's unit of work would stay within twice the round trips that it makes uncached.

    A unit may always examine one statement, or those of short requests would never be cached.
    """
    unit = hit.current().open_unit()
    return unit is None or not unit.has_examined or unit.spare_trips >= round_trips


def spend(round_trips: int, *, examining: bool = False) -> None:
    if unit := hit.current().open_unit():
        unit.spare_trips -= round_trips
        unit.has_examined |= examining


class LogAllowance:
    """The trees that the server may still write to its log. The last one may overdraw it."""

    def __init__(self) -> None:
        self._repaid_at: dict[Hashable, float] = {}

    def allows(self, family: Hashable, now: float) -> bool:
        return all(
            self._repaid_at.get(key, now) - now < rate.burst / rate.per_second
            for key, rate in _accounts(family)
        )

    def spend(self, family: Hashable, size: int, now: float) -> None:
        owed = {key: time for key, time in self._repaid_at.items() if time > now}
        self._repaid_at = owed | {
            key: owed.get(key, now) + size / rate.per_second for key, rate in _accounts(family)
        }


def _accounts(family: Hashable) -> list[tuple[Hashable, Rate]]:
    return [(None, LOG_FOR_A_PROCESS), (family, LOG_FOR_A_FAMILY)]
