"""Stage 5: an evidence result, a no-evidence result, or an already-seen result. No I/O."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID
from weakref import WeakKeyDictionary

from retrieval.cache import TtlCache
from retrieval.outcome import Evidence, SearchOutcome, Step
from retrieval.pipeline.evidence import Block
from retrieval.pipeline.packing import pack
from retrieval.schema import content_hash, passage_text

NO_EVIDENCE = "The knowledge base has nothing relevant to this query."
ALREADY_SEEN = "All the evidence for this query was given earlier in this conversation."


def as_evidence(block: Block, summary: str | None, document_summary: str | None) -> Evidence:
    passage = block.passage
    return Evidence(
        entity_id=passage.entity_id,
        key=passage.key,
        title=passage.title,
        heading=passage.heading,
        content=passage.content,
        score=block.score,
        reasons=block.reasons,
        entity_type=passage.entity_type,
        source=passage.source,
        summary=summary,
        document_summary=document_summary,
    )


def assemble(
    evidence: Sequence[Evidence], trace: Sequence[Step], budget: int, *, degraded: bool = False
) -> SearchOutcome:
    if not evidence:
        steps = (*trace, Step("assembly", "no evidence"))
        return SearchOutcome(found=False, degraded=degraded, message=NO_EVIDENCE, trace=steps)
    context, blocks, shortened = pack(evidence, budget)
    packing = f"{blocks} of {len(evidence)} blocks in {len(context)} of {budget} characters"
    steps = (*trace, Step("packing", packing + f", {shortened} shortened" * bool(shortened)))
    return SearchOutcome(
        found=True, evidence=tuple(evidence), context=context, degraded=degraded, trace=steps
    )


class Conversation:
    """Remembers the evidence that one agent has been given, so that searches do not repeat it.

    It goes by content: an edited passage is new. Past `max_entries`, the oldest are forgotten.
    """

    def __init__(self, *, max_entries: int = 10_000) -> None:
        self._history = _histories[self] = History(max_entries)

    def clear(self) -> None:
        """Forgets everything, as when the agent's own context was cut."""
        self._history.clear()


class History:
    """The side of a `Conversation` that search uses, kept apart so that it does not become public."""

    def __init__(self, max_entries: int) -> None:
        self._seen: TtlCache[UUID, bool] = TtlCache(max_entries=max_entries, ttl_seconds=math.inf)
        self._lock = threading.Lock()

    def clear(self) -> None:
        self._seen.clear()

    def unseen(self, outcome: SearchOutcome, budget: int) -> SearchOutcome:
        """The outcome without the evidence given before. What remains is noted as given."""
        if not outcome.found:
            return outcome
        with self._lock:
            new = [block for block in outcome.evidence if not self._seen.get(_identity(block))]
            # What the budget left out of the context has not been given.
            for block in new[: pack(new, budget).blocks]:
                self._seen.set(_identity(block), True)
        if len(new) == len(outcome.evidence):
            return outcome
        seen = len(outcome.evidence) - len(new)
        trace = (*outcome.trace, Step("assembly", f"{seen} of {len(outcome.evidence)} blocks already seen"))
        if new:
            return assemble(new, trace, budget, degraded=outcome.degraded)
        return replace(outcome, evidence=(), context="", already_seen=True, message=ALREADY_SEEN, trace=trace)


_histories: WeakKeyDictionary[Conversation, History] = WeakKeyDictionary()


def history_of(conversation: Conversation) -> History:
    return _histories[conversation]


def _identity(block: Evidence) -> UUID:
    return content_hash(passage_text(block.title, block.heading, block.content))
