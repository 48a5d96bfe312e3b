"""Decides whether a result is weak: unlikely to answer, though something was found."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from retrieval.models.protocols import ModelError
from retrieval.repo.search import Corpus, Features
from retrieval.scoring import DEFAULT_MIN_SIMILARITY, PassageScorer
from retrieval.search import spelling, support
from retrieval.search.evidence import Block, Scored
from retrieval.search.model_caches import CachedEmbedder
from retrieval.search.vocabulary import Vocabulary

# A result is weak unless one of this many best passages has support, or the reranker vouches for one.
JUDGED = 5
RERANKER_VOUCHES = 0.5
# Unknown words matter once they are this much of the query. It takes more if no model can say which are rare.
RARE_SHARE, UNKNOWN_SHARE = 0.25, 0.45
# From this cosine with the unknown words alone, a passage is taken to say them in other words.
SAID_OTHERWISE = 0.3
# These give every noun a capital, so there it marks no name.
CAPITALISE_NOUNS = {"german"}


@dataclass(frozen=True, kw_only=True)
class Judge:
    query: str
    corpus: Corpus
    scorer: PassageScorer
    words: Vocabulary
    common: Set[str] | None
    """The query's everyday words, which a document may well put otherwise. `None` if no model can tell."""
    embedder: CachedEmbedder | None
    """`None` also if it could not read the query."""
    degrade: Callable[[ModelError], None]

    async def objection(self, blocks: Sequence[Block]) -> str | None:
        """Why the result is weak, if it is."""
        if spelling.is_small_talk(self.query):
            return "the query asks nothing"
        everything = (scored for block in blocks for scored in block.passages)
        judged = sorted(everything, key=lambda scored: -(scored.relevance or 0))[:JUDGED]
        courtesies = (terms for word, terms in self.words.unknown.items() if spelling.is_courtesy(word))
        corpus = self.corpus.lacking(self.words.absent).without(set[str]().union(*courtesies))
        measure = support.Support(corpus, self.scorer)
        vouched = any(block.reranked >= RERANKER_VOUCHES for block in blocks)
        if not vouched and (best := await self._best_support(measure, judged)) < support.ENOUGH:
            return f"the best support is {best:.2f}, of the {support.ENOUGH} needed"
        if missing := await self._words_that_matter(measure, [each.passage.features for each in judged]):
            return f"no document has {', '.join(missing)}"
        return None

    async def _best_support(self, measure: support.Support, judged: Sequence[Scored]) -> float:
        by_words = [
            measure.by_words(passage.features) - measure.doubt(passage.features, cosine)
            for passage, _, cosine in judged
        ]
        if max(by_words) >= support.ENOUGH or all(each.cosine <= support.MEANING_FROM for each in judged):
            return max(by_words)
        unrelated = await self._unrelated_similarity()
        pairs = zip(by_words, judged, strict=True)
        return max(words + support.by_meaning(scored.cosine, unrelated) for words, scored in pairs)

    async def _words_that_matter(self, measure: support.Support, passages: Sequence[Features]) -> list[str]:
        """The unknown words that the answer would have to have. The best passage comes first."""
        words = self.words
        # A near spelling that the best passage lacks was probably another word.
        mended = {word for word, (_, term) in words.corrections.items() if term in passages[0].counts}
        lacking = [word for word in words.unknown if word not in mended and not spelling.is_courtesy(word)]
        if not lacking:
            return []
        identifiers = spelling.identifiers(self.query)
        if codes := [word for word in lacking if word in identifiers]:
            return codes

        names = set() if self.corpus.language in CAPITALISE_NOUNS else spelling.names(self.query)
        rare = [word for word in lacking if word in names or word not in (self.common or ())]
        share = measure.share({term for word in rare for term in words.unknown[word]})
        enough = UNKNOWN_SHARE if self.common is None else RARE_SHARE
        if names.isdisjoint(rare) and share < enough:
            return []
        return [] if await self._say_otherwise(passages, rare) else rare

    async def _say_otherwise(self, passages: Sequence[Features], words: Sequence[str]) -> bool:
        """Whether the model finds the words' meaning there, as that of a synonym or a translation."""
        if self.embedder is None:
            return False
        try:
            vector = await self.embedder.embed_query(" ".join(words))
        except ModelError as error:
            self.degrade(error)
            return False
        best = max((float(vector @ each.vector) for each in passages if each.vector is not None), default=0)
        return support.beyond_chance(best, await self._unrelated_similarity()) >= SAID_OTHERWISE

    async def _unrelated_similarity(self) -> float:
        # A floor above the default also says that the model finds all texts somewhat alike.
        implied = max(0, self.scorer.min_similarity - DEFAULT_MIN_SIMILARITY) / (1 - DEFAULT_MIN_SIMILARITY)
        try:
            return max(implied, await self.embedder.unrelated_similarity() if self.embedder else 0)
        except ModelError as error:
            self.degrade(error)
            return 1
