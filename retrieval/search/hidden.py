"""Tells whether a search is incomplete: whether a document that waits for a sync could have answered it.

A hidden document's text as of the last sync is judged by the proof that keeps cached searches. Text that no
sync has read cannot be judged, so it counts only against a search that has no good answer.
"""

from typing import NamedTuple

from retrieval.filters import Restriction
from retrieval.outcome import SearchOutcome
from retrieval.repo.backlog import MAX_PASSAGES, MAX_ROWS, Backlog, read_backlog
from retrieval.repo.changes import read_changes
from retrieval.repo.engine import Executor
from retrieval.repo.search import Corpus
from retrieval.request import Request
from retrieval.search import proof


class Hidden(NamedTuple):
    could_place: bool = False
    """A hidden document could have been among the results."""
    has_unread_text: bool = False

    def could_answer(self, *, answered: bool) -> bool:
        return self.could_place or (self.has_unread_text and not answered)


async def before_gathering(executor: Executor, request: Request, corpus: Corpus) -> Backlog:
    """Asked before as well as after, since a worker may finish a row while the search is passing it over."""
    if all(state == "current" for state in corpus.sources.values()):
        return Backlog()
    return await read_backlog(executor, request.restriction, request.pin)


async def after_gathering(
    executor: Executor, request: Request, corpus: Corpus, before: Backlog, basis: proof.Basis
) -> Hidden:
    if not corpus.sources:
        return Hidden()
    backlog = before | await read_backlog(executor, request.restriction, request.pin)
    could_place = backlog.is_large
    if not could_place and (missed := backlog.entities - basis.members):
        changes = await read_changes(executor, missed, (), max_rows=2 * (MAX_PASSAGES + MAX_ROWS))
        could_place = changes is None or not proof.unaffected([basis], set(), changes.visible)[0]
    return Hidden(could_place, backlog.has_unread_text)


async def whole_backlog(executor: Executor) -> Backlog:
    """Every caller's together. A review must read it before the changed entities, or could miss a sync."""
    return await read_backlog(executor, Restriction(), None)


def stays_complete(outcome: SearchOutcome, whole: Backlog) -> bool:
    """What the proof of a cached search needs besides showing that no changed entity could enter it."""
    return not whole.is_large and not (outcome.weak and whole)
