"""Makes an outcome of what a search found. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from retrieval.attributes import read_attributes, read_only
from retrieval.outcome import Evidence, SearchOutcome, Step
from retrieval.search.evidence import Block
from retrieval.search.offers import Offer
from retrieval.search.packing import Given, pack
from retrieval.search.spelling import is_courtesy

NO_EVIDENCE = "The knowledge base has nothing relevant to this query."
WEAK = (
    "The knowledge base is unlikely to answer this query: these passages match it only weakly. "
    "Unless one states the answer, say that none was found."
)
INCOMPLETE = (
    "This result is incomplete: a document that could answer is being updated, and is hidden until it is "
    "synced. Search again shortly."
)
BELOW_MIN_SCORE = "Nothing in the knowledge base reaches min_score for this query."
NO_MORE = "There are no more results for this query."
NO_ROOM = "Passages were found, but none fits in the context. Raise context_characters."
LIST_ATTRIBUTES = "List the attributes to see which can be filtered on."
GIVEN_BEFORE = "its better passages were given before"
MAX_NAMED = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """What a search found, before it is fitted to the budget and to a conversation."""

    trace: tuple[Step, ...]
    found: bool = False
    weak: bool = False
    degraded: bool = False
    evidence: tuple[Evidence, ...] = ()
    """Without their `passages`, which are chosen from the offers."""
    offers: tuple[Offer, ...] = ()
    shares: Mapping[str, float] = field(default_factory=dict)
    """The query's terms, by which a long passage is shortened."""
    unknown_terms: tuple[str, ...] = ()
    corrections: Mapping[str, str] = field(default_factory=dict)
    incomplete: bool = False
    unknown_attributes: tuple[str, ...] = ()
    """The names in the request's filters that no document has."""
    filters_pass_none: bool = False
    budget: int | None = None
    """The request's own, if it has one."""

    @property
    def is_gap(self) -> bool:
        """Whether it shows that the knowledge base lacks an answer."""
        return (self.weak or not self.found) and not self.incomplete and not self.unknown_attributes


def as_evidence(block: Block) -> Evidence:
    entity, best = block.entity, block.best.passage
    return Evidence(
        entity_id=entity.id,
        key=entity.key,
        title=entity.title,
        heading=best.heading,
        content=best.content,
        score=block.score,
        reasons=block.reasons,
        entity_type=entity.entity_type,
        source=entity.source,
        summary=best.summary,
        document_summary=entity.summary,
        attributes=read_attributes(entity.attributes),
    )


def assemble(
    findings: Findings, budget: int, offers: Sequence[Offer] | None = None
) -> tuple[SearchOutcome, list[Given]]:
    """The outcome, and what its context gives. `offers` are the findings' own, or some of them."""
    outcome = SearchOutcome(
        found=findings.found,
        weak=findings.weak,
        degraded=findings.degraded,
        message=" ".join(_remarks(findings)) or None,
        unknown_terms=findings.unknown_terms,
        corrections=read_only(findings.corrections),
        incomplete=findings.incomplete,
    )
    if not findings.evidence:
        return replace(outcome, trace=(*findings.trace, Step("assembly", "no evidence"))), []

    offers = findings.offers if offers is None else offers
    best, leading = _leaders(findings.offers), _leaders(offers)
    evidence = [
        block if leading.get(place, best[place]) is best[place] else _led_by(block, leading[place])
        for place, block in enumerate(findings.evidence)
    ]
    context, given = pack(evidence, offers, findings.shares, budget)
    if leading and not given:
        outcome = replace(outcome, message=" ".join([*_remarks(findings), NO_ROOM]))
    shown = []
    for place in sorted(leading):
        chosen = {o.order: o.passage for o in (leading[place], *(g.offer for g in given)) if o.place == place}
        shown.append(replace(evidence[place], passages=tuple(chosen[order] for order in sorted(chosen))))
    step = Step("packing", f"{_describe(given, len(shown))} in {len(context)} of {budget} characters")
    return replace(outcome, evidence=tuple(shown), context=context, trace=(*findings.trace, step)), given


def _remarks(findings: Findings) -> Iterator[str]:
    """The sentences of the outcome's message."""
    if findings.incomplete:
        yield INCOMPLETE
        if not findings.evidence:
            return  # all the rest would say that something is not there
    if names := findings.unknown_attributes:
        listed = " or ".join(f'"{name:.80}"' for name in names[:MAX_NAMED])
        yield f"No document has the attribute {listed}, so none passes the filters. {LIST_ATTRIBUTES}"
        return
    if findings.filters_pass_none:
        yield f"{NO_EVIDENCE} No document passes the filters. {LIST_ATTRIBUTES}"
        return
    if not findings.evidence:
        yield NO_EVIDENCE if not findings.found else BELOW_MIN_SCORE if findings.weak else NO_MORE
    elif findings.weak:
        yield WEAK
    uncorrected = (word for word in findings.unknown_terms if word not in findings.corrections)
    lacking = [f'"{word:.80}"' for word in uncorrected if findings.is_gap or not is_courtesy(word)]
    if lacking and not findings.incomplete:
        more = f", or {len(lacking) - MAX_NAMED} more of the query's words" * (len(lacking) > MAX_NAMED)
        yield f"No document that was searched has {' or '.join(lacking[:MAX_NAMED])}{more}."
    for word, spelling in findings.corrections.items():
        yield f'"{word}" was not found, so "{spelling}" was searched for instead.'


def _leaders(offers: Iterable[Offer]) -> dict[int, Offer]:
    """The best offer of each entity that has one that can stand alone."""
    leaders: dict[int, Offer] = {}
    for offer in offers:
        known = leaders.get(offer.place)
        if not offer.needs_neighbour and (known is None or offer.passage.score > known.passage.score):
            leaders[offer.place] = offer
    return leaders


def _led_by(block: Evidence, offer: Offer) -> Evidence:
    passage = offer.passage
    return replace(
        block,
        heading=passage.heading,
        content=passage.content,
        score=passage.score,
        summary=offer.summary,
        reasons=(GIVEN_BEFORE,),
    )


def _describe(given: Sequence[Given], entities: int) -> str:
    shortened = sum(not each.whole for each in given)
    passages = f"{len(given)} passages" + f" ({shortened} shortened)" * bool(shortened)
    return f"{passages} from {len({each.offer.place for each in given})} of {entities} entities"
