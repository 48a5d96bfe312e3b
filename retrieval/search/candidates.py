"""Finds the passages worth scoring, looking harder only where a quick look fell short."""

from collections.abc import Iterable, Mapping

from retrieval.filters import Restriction
from retrieval.repo.engine import Executor
from retrieval.repo.search import Candidate, Corpus, Effort, Proposal, few_pass, propose
from retrieval.repo.vectors import Space
from retrieval.scoring import DEFAULT_MEAN_LENGTH, WORDS_ONLY, PassageScorer, Vector, Weights, idf

MIN_CANDIDATES = 100
MAX_TERMS = 128
POSTINGS_BUDGET = 12_000
MIN_DEPTH = 200
MAX_NEIGHBOURS = 1000  # pgvector's limit on hnsw.ef_search
# If the filters pass less than this, even the most neighbours would hold too few, and a scan is quicker.
SCANNED_SHARE = 0.05


def make_scorer(
    corpus: Corpus, vector: Vector | None, weights: Weights, min_similarity: float
) -> PassageScorer:
    return PassageScorer(
        shares=shares(corpus, corpus.passages),
        mean_length=corpus.mean_length or DEFAULT_MEAN_LENGTH,
        vector=vector,
        weights=WORDS_ONLY if vector is None else weights,
        min_similarity=min_similarity,
    )


def shares(corpus: Corpus, passages: int) -> dict[str, float]:
    """How much of the query each term is, by its IDF among so many passages. The rarest come first."""
    # Of a very long query, keep the rarest terms that the corpus has.
    kept = sorted(corpus.terms.values(), key=lambda term: (not term.passages, term.passages))[:MAX_TERMS]
    idfs = {term.text: term.weight * idf(passages, term.passages) for term in kept}
    # A passage is indexed in one language, so the terms of another must not count as missing from it.
    totals = [sum(idfs.get(term.text, 0) for term in analysis) for analysis in corpus.analyses]
    total = min(filter(None, totals), default=1)
    return {text: value / total for text, value in idfs.items()}


def posting_depth(frequencies: Iterable[int]) -> int:
    """How many postings to read a term. Rare terms are read whole; common ones share what is left."""
    remaining, budget = sorted(frequencies, reverse=True), POSTINGS_BUDGET
    # A frequency of 0 may only mean that the statistics are behind, so it takes a full share.
    unknown = remaining.count(0)
    while len(remaining) > unknown and remaining[-1 - unknown] * len(remaining) <= budget:
        budget -= remaining.pop(-1 - unknown)
    return max(MIN_DEPTH, budget // len(remaining)) if remaining else POSTINGS_BUDGET


def harder(effort: Effort, proposal: Proposal, wanted: int, scorer: PassageScorer) -> Effort:
    """The effort to try next; the same one if this was enough to fill `wanted` places."""
    depth, neighbours = effort.depth, effort.neighbours
    crowded = len(proposal.by_words) >= effort.limit and len(set(proposal.by_words)) < wanted
    if proposal.pruned or crowded:
        depth = None
    if scorer.vector is not None and neighbours is not None:
        enough = len(proposal.by_meaning) >= effort.limit // 2 and len(set(proposal.by_meaning)) >= wanted
        if proposal.farthest is None:
            neighbours = None
        elif not enough and proposal.farthest >= scorer.min_similarity:
            neighbours = MAX_NEIGHBOURS if neighbours < MAX_NEIGHBOURS else None
    return effort._replace(depth=depth, neighbours=neighbours)


async def gather(
    executor: Executor,
    corpus: Corpus,
    scorer: PassageScorer,
    space: Space | None,
    restriction: Restriction,
    boosts: Mapping[int, float],
    places: int,
) -> list[Candidate]:
    raised = [entity for entity, boost in boosts.items() if boost > 0]
    wanted = places + len(boosts) - len(raised)  # each entity that is pushed down may leave a place free
    limit = -(-3 * wanted // MIN_CANDIDATES) * MIN_CANDIDATES
    depth = max(limit, posting_depth(corpus.terms[term].passages for term in scorer.shares))
    effort = first = Effort(limit, depth, 2 * limit if 2 * limit <= MAX_NEIGHBOURS else None)
    found: dict[int, Candidate] = {}
    while True:
        proposal = await propose(executor, scorer, space, restriction, raised, effort)
        # A harder look proposes few passages of each entity, so those of the first look stay.
        found.update((candidate.chunk_id, candidate) for candidate in proposal.candidates)
        if (following := harder(effort, proposal, wanted, scorer)) == effort:
            return list(found.values())
        scan = effort is first and await few_pass(executor, restriction, int(corpus.passages * SCANNED_SHARE))
        effort = Effort(limit, None, None, scan=True) if scan else following
