"""A cache that also answers for a text that means the same as one it has seen."""

import copy
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from db_triggers.errors import InputError
from db_triggers.freshness.waiting import Feed
from db_triggers.watches.watch import Watch
from pgfresh.core.calls import Call
from pgfresh.core.hit import current
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.store import Entry, Store
from pgfresh.values.copies import Keeper, isolate, share
from pgfresh.values.keys import UnkeyableError, freeze_argument
from retrieval.pins import Pin
from retrieval.search.neighbours import Neighbours
from retrieval.search.wording import interchangeable

T = TypeVar("T")

# Gives `None` if there is no model, or it fails, or it cannot read the text.
Embed = Callable[[str], Awaitable[NDArray[np.float32] | None]]

# Models read only the beginning of a long text, so long texts must match exactly.
MAX_SIMILAR_CHARACTERS = 1000


class Key(NamedTuple):
    partition: Hashable
    text: str


class SemanticStore:
    """One bounded store for every partition. Any change to `tables` outdates all that it fetched."""

    def __init__(
        self,
        store: Store[Key, Any],
        feed: Feed,
        tables: Sequence[Watch],
        embed: Embed,
        *,
        threshold: float,
    ) -> None:
        self._memo = _memo(store, feed, tables, share)  # search's own values are immutable
        self._tables = tables
        self._embed = embed
        self._threshold = threshold
        self._index = Neighbours[Key](store.max_entries, store.__contains__)

    def following(self, *more: Watch) -> Self:
        """The same store, for a user's values, which are copied and may be read from more tables."""
        wider: Self = copy.copy(self)
        wider._memo = _memo(self._memo.store, self._memo.feed, [*self._tables, *more], isolate)
        return wider

    async def fetch(self, call: Call[T]) -> T:
        """`call.key` is a `Key`."""
        key, memo, vector = call.key, self._memo, None
        assert isinstance(key, Key)
        entry: Entry[T] | None = await memo.find(call)
        usable = not (current().uncached or memo.refusal(memo.tables))
        if entry is None and usable and len(key.text) <= MAX_SIMILAR_CHARACTERS:
            vector = await self._embed(key.text)
            if vector is not None and (other := self.similar(key, vector)):
                entry = await memo.find(replace(call, key=other))
        if entry is not None:
            return entry.read()
        value: T = await memo.fetch(call)
        if vector is not None and key in memo.store:
            self._index.add(key, vector)
        return value

    def similar(self, key: Key, vector: NDArray[np.float32]) -> Key | None:
        for _, other in self._index.near(vector, self._threshold):
            entry = self._memo.store.find(other) if other.partition == key.partition else None
            if entry and not entry.stamp.outdated() and interchangeable(key.text, other.text):
                return other
        return None


def _memo(store: Store[Key, Any], feed: Feed, tables: Sequence[Watch], keeper: Keeper) -> Memo[Any]:
    return Memo(store, feed, tables, name="the semantic cache", keeper=keeper)


class SemanticCache:
    """Caches anything derived from the knowledge base, by the meaning of a text."""

    def __init__(self, store: SemanticStore | None, name: str, pin: Pin | None = None) -> None:
        self._store = store
        self._name = name
        self._pin = pin

    async def get_or_load(self, text: str, load: Callable[[], Awaitable[T]], scope: Hashable = None) -> T:
        """The value for `text` or a rewording of it, else what `load` gives. Scopes never share values."""
        if not isinstance(text, str):
            raise InputError(f"text must be a string, not {type(text).__name__}.")
        if self._pin:
            self._pin.guard_enclosing_caches()
        if self._store is None:  # caching is off
            return await load()
        try:
            partition = freeze_argument(scope, "scope")
        except UnkeyableError:
            if not isinstance(scope, Hashable):
                raise InputError(f"scope must be hashable, and a {type(scope).__name__} is not.") from None
            partition = object, scope  # by identity, which holds as the key keeps it alive

        def load_under_pin(running: Load) -> Awaitable[T]:
            if self._pin:
                running.keyed_by = self._pin
            return load()

        return await self._store.fetch(Call(Key((self._name, self._pin, partition), text), load_under_pin))
