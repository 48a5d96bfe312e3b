"""After a write, finds the cached searches that it provably left alone."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from db_triggers import fork
from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Signal, new_signal
from pgfresh.core.calls import Checks
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.refusals import RefusedError
from pgfresh.core.store import Entry
from retrieval.repo.changes import Changes, read_changes
from retrieval.schema import WATCHES
from retrieval.search import hidden, proof
from retrieval.search.pipeline import Result
from retrieval.search.reading import Reader

# Past these, searching again is cheaper than the proof.
MAX_ENTITIES = 128
MAX_PASSAGES = 2000
# More comparisons than this would hold up the event loop for over some ten milliseconds.
INLINE_COMPARISONS = 2000
PATIENCE = 2.0


class Written(NamedTuple):
    entities: set[int]
    vectors: set[str]


class Cohort(NamedTuple):
    """Entries that were last known to be right at the same generation."""

    entries: list[Entry[Result]]
    written: Written


class Reviewer:
    """Judges all entries together, so that each changed entity is read once a process."""

    def __init__(self, memo: Memo[Result]) -> None:
        self._memo = memo
        # By the moment at which an entry was loaded: the generation up to which it was proved right, or
        # `None` if it may be wrong.
        self._proved: dict[int, int | None] = {}
        self._after_fork()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self._under_way: Signal | None = None

    async def clears(self, reader: Reader, guard: Checks, entry: Entry[Result], load: Load) -> bool:
        """Whether an outdated entry is proved right for every change heard so far."""
        needed = self._memo.feed.freshness.generation
        # Twice, as a review that is under way may have begun before the change that we heard.
        for _ in range(2):
            if (right_at := self._right_at(entry)) is None or right_at >= needed:
                break
            with self._lock:
                theirs = self._under_way
                signal = self._under_way = theirs or new_signal()
            if theirs is not None:
                await waiting.ASYNCIO.wait(theirs, PATIENCE)
                continue
            try:
                await self._review(reader, guard, load)
            finally:
                self._under_way = None
                signal.set_result(None)
            break
        return (right_at := self._right_at(entry)) is not None and right_at >= needed

    def _right_at(self, entry: Entry[Result]) -> int | None:
        """The last generation at which it is known to have been right, or `None` if no proof can follow."""
        if entry.stamp.heard is not self._memo.feed.freshness or entry.value.basis is None:
            return None
        return self._proved.get(entry.loaded, entry.stamp.generation)

    async def _review(self, reader: Reader, guard: Checks, load: Load) -> None:
        # Read first. Changes after it may show in what follows, and will be judged again next time.
        generation = self._memo.feed.freshness.generation
        stored = list(self._memo.store.snapshot().values())
        proved: dict[int, int | None] = dict.fromkeys(entry.loaded for entry in stored)
        if cohorts := self._cohorts(stored):
            entities = set[int]().union(*(cohort.written.entities for cohort in cohorts))
            vectors = set[str]().union(*(cohort.written.vectors for cohort in cohorts))
            async with reader.open() as executor:
                backlog = await hidden.whole_backlog(executor)
                changes = await read_changes(executor, entities, vectors, max_rows=MAX_PASSAGES)
            try:  # the other entries' callers will rely on this caller's session
                await guard.approve(load)
            except RefusedError:
                return
            if load.spoiled:
                return

            entries = [entry for cohort in cohorts for entry in cohort.entries]
            if changes is None or len(changes.changed) > MAX_ENTITIES:
                verdicts = [False] * len(entries)
            elif len(entries) * len(changes.visible) <= INLINE_COMPARISONS:
                verdicts = _judge(cohorts, changes)
            else:
                verdicts = await asyncio.to_thread(_judge, cohorts, changes)
            for entry, unaffected in zip(entries, verdicts, strict=True):
                if unaffected and hidden.stays_complete(entry.value.outcome, backlog):
                    proved[entry.loaded] = generation
        self._proved = proved

    def _cohorts(self, stored: Sequence[Entry[Result]]) -> list[Cohort]:
        by_generation = defaultdict(list)
        for entry in stored:
            if (right_at := self._right_at(entry)) is not None:
                by_generation[right_at].append(entry)
        since = {generation: self._written_since(generation) for generation in by_generation}
        return [
            Cohort(by_generation[generation], written) for generation, written in since.items() if written
        ]

    def _written_since(self, generation: int) -> Written | None:
        """`None` if the notifications do not say which entities, or name too many."""
        written = Written(set(), set())
        for expected, table in zip(WATCHES, self._memo.tables, strict=True):
            scopes = self._memo.feed.freshness.changed_scopes(table, generation)
            installed = table.verdict.watch
            if scopes is None or installed is None or installed.scope != expected.scope:
                return None
            try:
                if expected.scope == "content_hash":
                    written.vectors.update(str(UUID(scope)) for scope in scopes)
                else:
                    written.entities.update(_bigint(scope) for scope in scopes)
            except ValueError:  # not from our triggers
                return None
        small = len(written.entities) <= MAX_ENTITIES and len(written.vectors) <= MAX_PASSAGES
        return written if small else None


def _bigint(text: str) -> int:
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError(text)
    return number


def _judge(cohorts: Sequence[Cohort], changes: Changes) -> list[bool]:
    verdicts = []
    for entries, written in cohorts:
        changed = changes.changed if written.vectors else written.entities
        bases = [entry.value.basis for entry in entries if entry.value.basis]
        proved = proof.unaffected(bases, changed, [e for e in changes.visible if e.id in changed])
        # Vectors mean that pgvector has arrived, which changes how everything is scored.
        verdicts += [
            ok and (b.had_pgvector or not written.vectors) for ok, b in zip(proved, bases, strict=True)
        ]
    return verdicts
