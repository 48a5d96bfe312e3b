"""A connection of a class that we do not know, such as a tracer's proxy."""

from db_triggers.freshness.rounds import Waiter
from pgfresh.core.context import tick
from pgfresh.queries.wires import Status, Wire


class UnknownWire(Wire):
    """Assumes the worst: that anything may have been sent, and committed, at any time. It sends nothing."""

    def __init__(self, waiter: Waiter) -> None:
        self.waiter = waiter

    def status(self) -> Status:
        return Status.IDLE

    def autocommit(self) -> bool:
        return True

    def isolation(self) -> str | None:
        return None

    def traffic(self) -> int:
        return tick()

    def conversions(self) -> int:
        return 0
