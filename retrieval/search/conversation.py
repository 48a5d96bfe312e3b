"""Gives an agent each passage once. No I/O."""

import math
import threading
from collections.abc import Hashable
from dataclasses import replace

from db_triggers.errors import InputError
from pgfresh.core.store import Store
from retrieval.outcome import SearchOutcome, Step
from retrieval.pins import Pin
from retrieval.search.assembly import INCOMPLETE, Findings, assemble
from retrieval.search.offers import Offer

ALREADY_SEEN = "All the evidence for this query was given earlier in this conversation."


class Conversation:
    """Remembers the passages that one agent has been given, so that searches give others instead.

    It goes by content: an edited passage is new. Past `max_entries`, the oldest are forgotten.
    """

    def __init__(self, *, max_entries: int = 10_000) -> None:
        self.history = History(max_entries)

    def clear(self) -> None:
        """Forgets everything, as when the agent's own context was cut."""
        self.history.clear()


class History:
    """The side of a `Conversation` that search uses."""

    def __init__(self, max_entries: int) -> None:
        self._seen: Store[Hashable, bool] = Store(max_entries=max_entries, ttl=math.inf)
        self._lock = threading.Lock()

    def clear(self) -> None:
        self._seen.clear()

    def unseen(self, findings: Findings, budget: int, pin: Pin | None = None) -> SearchOutcome:
        """The outcome without the passages given before. What its context holds is noted as given."""

        def in_whole(offer: Offer) -> Hashable:
            # With the pin, or a passage that is left out would tell that another tenant has the same text.
            return pin, offer.content_hash

        def in_part(offer: Offer) -> Hashable:
            # Another query may match another part of a passage that was shortened.
            return in_whole(offer), hash(frozenset(findings.shares))

        with self._lock:
            new = [
                offer
                for offer in findings.offers
                if not self._seen.get(in_whole(offer)) and not self._seen.get(in_part(offer))
            ]
            if seen := len(findings.offers) - len(new):
                step = Step("assembly", f"{seen} of {len(findings.offers)} passages already seen")
                findings = replace(findings, trace=(*findings.trace, step))
            outcome, given = assemble(findings, budget, new)
            for offer, _, whole in given:
                self._seen.set(in_whole(offer) if whole else in_part(offer), True)
        if seen and not outcome.evidence:
            message = f"{ALREADY_SEEN} {INCOMPLETE}" if findings.incomplete else ALREADY_SEEN
            return replace(outcome, already_seen=True, message=message, trace=findings.trace)
        return outcome


def history_of(conversation: Conversation) -> History:
    if not isinstance(conversation, Conversation):
        raise InputError(f"conversation is a {type(conversation).__name__}. Pass a Conversation().")
    return conversation.history
