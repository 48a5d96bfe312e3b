"""What the services of one process share: for each database a listener, and caches for each configuration."""

import atexit
import threading
from collections.abc import Callable, Hashable

from db_triggers import fork
from db_triggers.dsn import Dsn
from db_triggers.listener.api import Listener
from pgfresh.core.store import Store
from retrieval.repo.gaps import GapRecorder
from retrieval.search.searcher import Searcher

MAX_SEARCHERS = 64


class Shared:
    def __init__(self) -> None:
        self._listeners: dict[Hashable, Listener] = {}
        self._gaps: dict[Hashable, GapRecorder] = {}
        self._searchers: Store[Hashable, Searcher] = Store(max_entries=MAX_SEARCHERS, ttl=float("inf"))
        self._after_fork()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def listener(self, url: str, max_staleness: float) -> Listener:
        with self._lock:
            if (url, max_staleness) not in self._listeners:
                self._listeners[url, max_staleness] = Listener(url, max_staleness=max_staleness)
            return self._listeners[url, max_staleness]

    def gaps(self, url: str) -> GapRecorder:
        with self._lock:
            if url not in self._gaps:
                self._gaps[url] = GapRecorder(Dsn.parse(url))
            return self._gaps[url]

    def searcher(self, key: Hashable, make: Callable[[], Searcher]) -> Searcher:
        with self._lock:
            searcher = self._searchers.get(key)
            if searcher is None:
                self._searchers.set(key, searcher := make())
            return searcher

    def close(self) -> None:
        with self._lock:
            self._searchers.clear()
            for resources in (self._listeners, self._gaps):
                while resources:
                    resources.popitem()[1].close()


shared = Shared()
atexit.register(shared.close)
