"""A store in which a flood of things that are asked for once cannot push out those that are popular."""

from collections import deque
from collections.abc import Hashable
from typing import Any

from pgfresh.core.store import Entry
from pgfresh.functions.results import Results

# Of its bytes. This gives each newcomer time for a first use.
SHARE_OF_NEWCOMERS = 1 / 4


class Popular(Results):
    """Each value has a `worth`, which its uses raise. The one that is worth least is evicted.

    Newcomers start from the worth of the last to go, so what was popular long ago is overtaken in time.
    """

    def __init__(self, **bounds: Any) -> None:
        super().__init__(**bounds)
        self._floor = self._bytes_of_newcomers = 0
        self._newcomers = deque[tuple[Hashable, int]]()

    def reward(self, value: Any) -> None:
        value.worth = max(value.worth, self._floor) + 1

    def _enrol(self, key: Hashable, entry: Entry[Any], replaced: Entry[Any] | None) -> None:
        entry.value.worth = max(self._floor, replaced.value.worth if replaced else 0)
        self._newcomers.append((key, entry.size))
        self._bytes_of_newcomers += entry.size
        while self._bytes_of_newcomers > SHARE_OF_NEWCOMERS * self.max_bytes:
            oldest, size = self._newcomers.popleft()
            self._bytes_of_newcomers -= size
            if grown := self._entries.get(oldest):
                super()._enrol(oldest, grown, None)

    def _rank(self, entry: Entry[Any]) -> Any:
        return entry.value.worth, entry.used

    def _evict(self, key: Hashable) -> None:
        self._floor = max(self._floor, self._entries[key].value.worth)
        super()._evict(key)
