"""One cached function's entries, and how its rechecks have fared. No I/O."""

from collections.abc import Hashable
from typing import Any

from pgfresh.connections.usage import arguments_of
from pgfresh.core.audits import Auditor, AuditStats
from pgfresh.core.store import SizedStats, Store

# A recheck that saves a run pays for this many that do not.
EARNED, FULL_CREDIT = 16, 32
# With no credit left, one chance in this many is still taken, in case things have changed.
TRY_ONE_IN = 16


class FunctionStats(SizedStats, AuditStats):
    rechecks: int
    """How often an entry in doubt had its statements asked again."""
    saved: int
    """Those at which they gave the same rows, so that the function did not run. They count as hits."""


class Results(Store[Hashable, Any]):
    rechecks = saved = _passed_up = 0
    _credit = FULL_CREDIT

    def __init__(self, *, name: str = "a function", shadow: bool = False, **bounds: Any) -> None:
        super().__init__(**bounds)
        self.auditor = Auditor(f"calls of {name}", self, shadow=shadow)

    def function_stats(self) -> FunctionStats:
        audits = self.auditor.stats()
        return FunctionStats(**self.sized_stats(), **audits, rechecks=self.rechecks, saved=self.saved)

    def may_recheck(self) -> bool:
        self._passed_up += self._credit == 0
        return self._credit > 0 or self._passed_up % TRY_ONE_IN == 0

    def count_recheck(self, *, saved: bool) -> None:
        with self._lock:
            self.rechecks += 1
            self.saved += saved
            self._credit = min(self._credit + EARNED, FULL_CREDIT) if saved else max(self._credit - 1, 0)

    def forget(self, arguments: Hashable) -> None:
        """Drops their entry for each session's state. No load that is under way will be stored."""
        with self._lock:
            self.clears += 1
            for key in [key for key in self._entries if arguments_of(key) == arguments]:
                self._remove(key)
