"""The pages of one database in this process, and what has been learnt about their keys. No I/O."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.usage import Usage
from pgfresh.core import hit
from pgfresh.core.audits import Auditor, is_shadowed
from pgfresh.core.memo import Memo
from pgfresh.core.reports import Report
from pgfresh.core.store import Entry, Store
from pgfresh.functions.results import FunctionStats
from pgfresh.functions.times import Times
from pgfresh.pages.attributes import Noise
from pgfresh.pages.page import Page
from pgfresh.pages.popularity import Popular
from pgfresh.pages.views import View
from pgfresh.values.sizes import size_of

# Of the query cache's `max_bytes`. Its results have whatever these leave.
SHARE_OF_PAGES, SHARE_OF_NOTES = 1 / 2, 1 / 16
BYTES_OF_AN_ENTRY = 400
NOTE_SECONDS = 3600.0
MAX_TIMES = 2000


@dataclass(slots=True)
class Note:
    about: Any
    worth: int = 0


class PageCache:
    def __init__(self, feed: Feed, results: Store[Any, Any], queries: Auditor) -> None:
        """It shares the bound of the query cache's `results`, and is audited as often as its `queries`."""
        self.feed, clock = feed, feed.freshness.clock
        self._results, self.queries = results, queries
        self.store, self.notes = (
            Popular(max_entries=2**31, max_bytes=math.ceil(results.max_bytes * share), ttl=ttl, clock=clock)
            for share, ttl in ((SHARE_OF_PAGES, math.inf), (SHARE_OF_NOTES, NOTE_SECONDS))
        )
        self.auditor = self.store.auditor = Auditor("pages", self.store)
        results.beside += [self.store, self.notes]
        self.memo: Memo[Any] = Memo(self.store, feed, (), name="any page", sizer=_size, naming="learnt")
        self.times = Times(MAX_TIMES, clock)
        self._usages = WeakKeyDictionary[View, Usage]()
        self.noise = Noise()

    @property
    def is_shadowed(self) -> bool:
        return is_shadowed(self.feed)

    def stats(self) -> FunctionStats:
        return self.store.function_stats()

    def usage(self, view: View, *, varies: bool) -> Usage:
        if (usage := self._usages.get(view)) is None or usage.varies != varies:
            usage = self._usages[view] = Usage(self.feed, varies=varies, learns=True)
        return usage

    def reports(self) -> list[Report]:
        return [view.report() for reference in self._usages.keyrefs() if (view := reference()) and view.calls]

    def clear(self) -> None:
        self.store.clear()
        self.notes.clear()

    async def quick_hit(self, key: Hashable, waiter: Waiter) -> Page | None:
        """For a page that needs one catch-up at most. `None` means that `memo` must decide."""
        entry, context = self.store.glance(key), hit.current()
        if entry is None or context.uncached or not entry.stamp.stands():
            return None
        for feed in entry.stamp.generations:
            freshness = feed.freshness
            if (
                freshness.caught_up < context.due(self.feed)
                and freshness.leased()
                and not freshness.distance.is_far
            ):
                await waiting.catch_up(feed, waiter)
        served = self.memo.peek(key)
        return served.value if served else None

    def recall(self, key: Hashable) -> Any:
        if (entry := self.notes.glance(key)) is None or entry.expires <= self.notes.clock():
            return None
        return entry.value.about

    def reward(self, page: Page, path: Iterable[Hashable]) -> None:
        """For a hit, and the notes that led to it."""
        self.store.reward(page)
        for entry in filter(None, map(self.notes.glance, path)):
            self.notes.reward(entry.value)

    def note(self, key: Hashable, about: object) -> None:
        entry = Entry(Note(about), self.notes.clock() + NOTE_SECONDS)
        entry.size = size_of(key, about) + BYTES_OF_AN_ENTRY
        self.notes.put(key, entry)

    def trim(self) -> None:
        self._results.trim()


def _size(key: Hashable, page: Page) -> int:
    return size_of(key, page) + BYTES_OF_AN_ENTRY
