"""Connections whose every statement a query cache sees, so that `@cached` need not ask about them."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Protocol
from weakref import ref


class Followed(Protocol):
    checkout: int
    """Grows each time that the connection is given back."""

    def settled(self) -> Hashable | None:
        """Its session's state, if that is known and it sees what any other session would."""

    def approve(self, question: Hashable) -> None:
        """Notes that a probe went well. That holds until a statement may have changed the answer."""

    def approved(self, question: Hashable) -> bool: ...


_in_use: ContextVar[tuple[tuple[ref[Followed], int], ...]] = ContextVar("pgfresh_in_use", default=())


def note_use(connection: Followed) -> None:
    if (ref(connection), connection.checkout) not in _in_use.get():
        _in_use.set(tuple((ref(each), each.checkout) for each in [*in_use(), connection]))


def in_use() -> list[Followed]:
    """Those that this thread or task has used and not yet given back."""
    found = [(reference(), checkout) for reference, checkout in _in_use.get()]
    return [connection for connection, checkout in found if connection and connection.checkout == checkout]
