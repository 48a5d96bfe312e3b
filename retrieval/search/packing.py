"""Fits the best passages into a character budget, as text for a prompt. No I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from xml.sax.saxutils import escape

from retrieval.outcome import Evidence, Passage
from retrieval.search.excerpts import excerpt
from retrieval.search.offers import Offer

# Less of a passage than this is not worth its header.
MIN_CONTENT = 120
# A passage of up to this length is given whole, if two such fit.
USUAL_LENGTH = 1200
_SEPARATOR = "\n\n"
# Also at the end of a passage, where the next one could complete it.
_OUR_TAG = re.compile(r"<(?=\s*(?:/\s*)?(?:evidence|\Z))", re.IGNORECASE)


class Given(NamedTuple):
    offer: Offer
    text: str
    whole: bool


class Packed(NamedTuple):
    context: str
    given: list[Given]


def pack(
    evidence: Sequence[Evidence], offers: Iterable[Offer], shares: Mapping[str, float], budget: int
) -> Packed:
    """Takes the offers in turn, and sets them out by entity, each in reading order."""
    layout = _Layout(evidence, budget)
    # One long passage must leave room for others. What those do not need, it gets back at the end.
    longest = max(budget // 3, min(USUAL_LENGTH, budget // 2), MIN_CONTENT)
    for offer in offers:
        if offer.needs_neighbour and not layout.has_neighbour(offer):
            continue
        if layout.room < min(
            len(offer.passage.content), longest if layout.has_entity(offer) else MIN_CONTENT
        ):
            continue  # known without setting it out
        text = _harmless(offer.passage.content)
        if len(text) <= longest and layout.put(Given(offer, text, whole=True)):
            continue
        room = min(layout.room_for(offer), longest)
        if room >= MIN_CONTENT and (room == longest or not layout.has_entity(offer)):
            layout.put(Given(offer, excerpt(text, shares, room), whole=False))
    for offer, shortened, whole in layout.given():
        if not whole:
            text, room = _harmless(offer.passage.content), len(shortened) + layout.room
            layout.put(Given(offer, excerpt(text, shares, room), whole=len(text) <= room))
    return Packed(layout.context(), layout.given())


def _harmless(content: str) -> str:
    """A passage must not be able to end its own block, or to begin another."""
    return _OUR_TAG.sub("&lt;", content)


class _Layout:
    def __init__(self, evidence: Sequence[Evidence], budget: int) -> None:
        self.room = budget + len(_SEPARATOR)
        self._evidence = evidence
        self._given: dict[tuple[int, int], Given] = {}
        self._texts: dict[int, str] = {}

    def given(self) -> list[Given]:
        return list(self._given.values())

    def has_entity(self, offer: Offer) -> bool:
        return offer.place in self._texts

    def has_neighbour(self, offer: Offer) -> bool:
        return any((offer.place, offer.order + step) in self._given for step in (-1, 1))

    def room_for(self, offer: Offer) -> int:
        """How many characters of it would fit."""
        return self.room - len(self._with(Given(offer, "", True))) + len(self._texts.get(offer.place, ""))

    def put(self, given: Given) -> bool:
        """Returns whether it fitted."""
        place, text = given.offer.place, self._with(given)
        if (growth := len(text) - len(self._texts.get(place, ""))) > self.room:
            return False
        self.room -= growth
        self._texts[place], self._given[place, given.offer.order] = text, given
        return True

    def context(self) -> str:
        return "".join(self._texts[place] for place in sorted(self._texts)).removesuffix(_SEPARATOR)

    def _with(self, new: Given) -> str:
        place = new.offer.place
        held = {order: given for (at, order), given in self._given.items() if at == place}
        held[new.offer.order] = new
        return _set_out(self._evidence[place], [held[order] for order in sorted(held)])


def _set_out(entity: Evidence, passages: Sequence[Given]) -> str:
    """One block for each run of passages. Only the first block describes the entity."""
    runs: list[list[Given]] = []
    for given in passages:
        if runs and _continues(runs[-1][-1].offer.passage, given.offer.passage):
            runs[-1].append(given)
        else:
            runs.append([given])
    blocks: list[str] = []
    for run in runs:
        first, opening = run[0].offer.passage, not blocks
        summary = max((given.offer for given in run), key=lambda offer: offer.passage.score).summary
        header = _tag(
            source=entity.key,
            title=entity.title if opening else None,
            heading=first.heading,
            page=first.page,
            position=first.position,
            reasons="; ".join(entity.reasons) if opening else None,
            summary=summary,
            document_summary=entity.document_summary
            if opening and entity.document_summary != summary
            else None,
        )
        blocks.append(f"{header}\n{_SEPARATOR.join(given.text for given in run)}\n</evidence>{_SEPARATOR}")
    return "".join(blocks)


def _continues(before: Passage, after: Passage) -> bool:
    return (after.position - 1, after.heading, after.page) == (before.position, before.heading, before.page)


def quote(key: str, title: str, passages: Iterable[Passage]) -> str:
    """Passages that were asked for by place, set out as those of a search are."""
    blocks: list[str] = []
    for passage in passages:
        header = _tag(
            source=key,
            title=None if blocks else title,
            heading=passage.heading,
            page=passage.page,
            position=passage.position,
        )
        blocks.append(f"{header}\n{_harmless(passage.content)}\n</evidence>")
    return _SEPARATOR.join(blocks)


def _tag(**fields: str | int | None) -> str:
    written = (f' {name}="{_quoted(value)}"' for name, value in fields.items() if value or value == 0)
    return f"<evidence{''.join(written)}>"


@lru_cache(maxsize=64)
def _quoted(value: str | int) -> str:
    # A heading path keeps its ">", which means nothing between quotes.
    return escape(" ".join(str(value).split()), {'"': "&quot;"}).replace(" &gt; ", " > ")
