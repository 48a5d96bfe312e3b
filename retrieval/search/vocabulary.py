"""Finds the words of a query that no document has, and near spellings that one does have.

Only the documents that the search may show count, as they are now. So a word that was just written is known,
and a draft or another tenant's document gives away none of its words.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from retrieval.filters import Restriction
from retrieval.folding import fold
from retrieval.repo import words
from retrieval.repo.engine import Executor
from retrieval.repo.search import Candidate
from retrieval.search import spelling

# A query with more misspelt words than this is about something else, or in another language.
MAX_CORRECTED = 3
# Of a longer query, the first words are checked.
MAX_WORDS = 128
# How many passages are read for each stem, to see how they write it.
SAMPLES = 8
# Failing a spelling that is one slip away, how alike a word must be, as "websockets" is to "websoket".
SAME_BUT_FOR_THE_ENDING = 0.8


class Correction(NamedTuple):
    spelling: str
    term: str


@dataclass(slots=True)
class Vocabulary:
    unknown: dict[str, set[str]] = field(default_factory=dict)
    """The words as typed, each with its terms."""
    corrections: dict[str, Correction] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    """The query's terms that no document has."""
    near: set[str] = field(default_factory=set)
    """The terms of every spelling that was tried."""
    holders: dict[str, set[int]] = field(default_factory=dict)
    """For each term that was found, some entities that have it."""
    sampled: set[int] = field(default_factory=set)
    """The entities that the corrections were chosen from."""

    @property
    def spellings(self) -> dict[str, str]:
        return {word: correction.spelling for word, correction in self.corrections.items()}

    def corrected(self, query: str) -> str:
        spellings = self.spellings
        return spelling.WORD.sub(lambda word: spellings.get(word[0], word[0]), query) if spellings else query

    def witnesses(self, watched: Set[int]) -> set[int]:
        """The entities, besides those `watched`, whose change could take a word or a spelling away."""
        return self.sampled | {min(held) for held in self.holders.values() if watched.isdisjoint(held)}


def typed_words(query: str) -> list[str]:
    """Each once, in order."""
    return [word for word in dict.fromkeys(spelling.WORD.findall(query)) if not spelling.is_scrap(word)]


async def look_up(
    executor: Executor,
    query: str,
    terms: Iterable[str],
    candidates: Iterable[Candidate],
    restriction: Restriction,
    common: Set[str],
    *,
    pinned: bool,
) -> Vocabulary:
    """Most queries cost nothing, as the candidates have all their terms.

    The `common` words are known to be right, so no near spelling is tried for them. The terms of scripts
    without spaces are no words, and are looked up only if `pinned`, where scores must not give them away.
    """
    found = Vocabulary()
    for candidate in candidates:
        for term in candidate.features.counts:
            found.holders.setdefault(term, set()).add(candidate.entity_id)
    sought = {term for term in terms if pinned or not spelling.UNSPACED.match(term)}
    if unseen := sought - found.holders.keys():
        for holder in await words.holders(executor, unseen, restriction, 1):
            found.holders[holder.term] = {holder.entity_id}
        found.absent = unseen - found.holders.keys()
    absent_words = {term for term in found.absent if not spelling.UNSPACED.match(term)}
    if not absent_words:
        return found

    terms_of = await words.terms_of(executor, typed_words(query)[:MAX_WORDS])
    found.unknown = {word: its for word, its in terms_of.items() if its and its <= absent_words}
    doubtful = [word for word in found.unknown if word not in common and not spelling.is_courtesy(word)]
    near = {word: spellings for word in doubtful if (spellings := spelling.near(word))}
    if 0 < len(near) <= MAX_CORRECTED:
        stems = await words.stems_of(executor, set[str]().union(*near.values()))
        found.near = set(stems.values())
        samples = await words.holders(executor, found.near, restriction, SAMPLES)
        found.sampled = {sample.entity_id for sample in samples}
        for word, spellings in near.items():
            if best := _likeliest(word, {each: stems[each] for each in spellings if each in stems}, samples):
                found.corrections[word] = best
    return found


def _likeliest(word: str, stems: Mapping[str, str], samples: Sequence[words.Holder]) -> Correction | None:
    """`stems` are those of the word's near spellings.

    A stem does not prove a spelling: "dangerous" is one letter from a non-word whose stem is "sanger". So the
    correction is a word that the samples really have.
    """
    sought, passages = set(stems.values()), Counter(sample.term for sample in samples)
    written: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for term, _, text in samples:
        if term in sought:
            # A stemmer may also change the last letter that it keeps.
            folded = ((fold(each), each.lower()) for each in spelling.WORD.findall(text or ""))
            written[term].update(pair for pair in folded if pair[0].startswith(term[:-1]))
    # By the samples, since the statistics also count drafts and other tenants' documents.
    ranked = sorted(
        (each for each in stems if stems[each] in written), key=lambda each: -passages[stems[each]]
    )
    for each in ranked:
        if exact := written[stems[each]].get(each):
            return Correction(exact, stems[each])
    for term in dict.fromkeys(stems[each] for each in ranked):
        if alike := get_close_matches(fold(word), written[term], 1, SAME_BUT_FOR_THE_ENDING):
            return Correction(written[term][alike[0]], term)
    return None
