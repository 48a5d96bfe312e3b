"""How well a plan accounts for a question, and whether well enough to answer with. No I/O.

Every hop needs a word of its own, in a plausible order, and every word that carries meaning needs a
hop or a constraint. By the second rule, a missing fact gives no answer instead of a wrong one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

from retrieval.graph.language.parsing import ParsedQuestion, Voice, Word
from retrieval.graph.language.relations import agreement, coverage, likeness, name_of, reads_inverse
from retrieval.graph.language.words import ASKING_HOW
from retrieval.graph.learning.examples import Lessons, Pick
from retrieval.graph.plan import Constraint, Hop, Plan, reverse

# Below these, a word does not stand for a hop, is not accounted for, or is out of order.
MIN_HEAD = 0.04
MIN_ASIDE = 0.1
MIN_ORDER = 0.08
# A word that is accounted for this well is settled: a longer plan would not explain it better.
SETTLED = 0.5
# The least weight of a match with a relation's name, however the examples have used the word.
NAME_FLOOR = 0.25
EXAMPLE_WEIGHT = 1.0
MAX_HEADS = 4

_RELATIVE = frozenset({"who", "that", "with", "whose", "which"})


class Fit(NamedTuple):
    score: float
    objection: str | None = None
    settled: bool = False
    taught: bool = False
    """An example has this very wording and path."""


class PlanScorer:
    """Scores plans for one interpretation of a question.

    Args:
        values: For each other entity that the question may name, the places of its words.
        unknown: For each word that no example, relation or entity has, the labels that it is close to.
    """

    def __init__(
        self,
        parsed: ParsedQuestion,
        lessons: Lessons,
        picks: Sequence[Pick],
        values: Mapping[str, range],
        unknown: Mapping[str, Mapping[str, float]],
    ) -> None:
        self.parsed, self.picks, self.values = parsed, picks, values
        self._lessons, self._lexicon, self._unknown = lessons, lessons.lexicon, unknown
        self._texts = {word.text for word in parsed.words}
        self._heads: dict[Hop, dict[Word, float]] = {}

    def promise(self, plan: Plan) -> float:
        """Scores a plan that may still grow. Minus infinity if one of its hops was not asked for."""
        best = -math.inf
        for heads, score in self._alignments(plan):
            for word in self._others(plan, heads):
                later = self._lexicon.in_order(heads[-1], word) / 2
                score += math.log(max(self._aside(word, plan, heads), later))
            best = max(best, score)
        begun = [p for p in self.picks if p.example.plan.hops[: len(plan.hops)] == plan.hops]
        if any(pick.verbatim for pick in begun):
            best = max(best, 0)
        return best + _support(begun)

    def fit(self, plan: Plan) -> Fit:
        """Scores a finished plan, and gives any reason not to answer with it."""
        fits = (self._fit(plan, heads, score) for heads, score in self._alignments(plan))
        nothing = Fit(-30.0, "the question does not ask for it")
        best = max(fits, key=lambda fit: (fit.objection is None, fit.score), default=nothing)
        alike = [pick for pick in self.picks if pick.example.plan.hops == plan.hops]
        if not plan.constraints and any(pick.verbatim for pick in alike):
            return Fit(2 * EXAMPLE_WEIGHT + best.score / 30, settled=True, taught=True)
        length = math.log(self._lessons.length_chance(len(plan.hops)))
        return best._replace(score=best.score + length + _support(alike))

    def _fit(self, plan: Plan, heads: Sequence[Word], score: float) -> Fit:
        objection, settled = None, True
        for word in self._others(plan, heads):
            chance = self._aside(word, plan, heads)
            score += math.log(max(chance, 1e-3))
            settled &= chance >= SETTLED
            if (word.is_content and chance < MIN_ASIDE) or self._contradicts(word, plan):
                objection = f"nothing accounts for {word.text!r}"
        if any(self._lexicon.in_order(a, b) < MIN_ORDER for a, b in combinations(heads, 2)):
            objection = "the question has its hops in another order"
        if not all(self._attaches(test, heads) for test in plan.constraints):
            objection = "the constraint is on something else"
        if plan.constraints and self.parsed.asks_whether:
            objection = "the question asks for a yes or a no, which no plan gives"
        return Fit(score, objection, settled and objection is None)

    def _alignments(self, plan: Plan) -> Iterator[tuple[Sequence[Word], float]]:
        taken = self._taken(plan)
        for choice in product(*(self._candidates(hop).items() for hop in plan.hops)):
            heads = [word for word, _ in choice]
            if len(set(heads)) == len(heads) and not any(word.at in taken for word in heads):
                order = (self._lexicon.in_order(a, b) for a, b in combinations(heads, 2))
                yield heads, math.log(math.prod(order) * math.prod(chance for _, chance in choice))

    def _taken(self, plan: Plan) -> set[int]:
        return {at for test in plan.constraints for at in self.values[test.value]}

    def _others(self, plan: Plan, heads: Sequence[Word]) -> list[Word]:
        taken = self._taken(plan)
        return [word for word in self.parsed.words if word not in heads and word.at not in taken]

    def _candidates(self, hop: Hop) -> dict[Word, float]:
        if hop not in self._heads:
            ranked = sorted(
                ((self._head(word, hop), word) for word in self.parsed.words), key=lambda p: -p[0]
            )
            self._heads[hop] = {
                word: chance
                for chance, word in ranked[:MAX_HEADS]
                if chance >= (MIN_HEAD if word.is_content else 4 * MIN_HEAD)
            }
        return self._heads[hop]

    def _head(self, word: Word, hop: Hop) -> float:
        inverse = reads_inverse(hop.relation, word.text, word.voice)
        direction = float(inverse == hop.inverse) if inverse is not None else 0.5 if hop.inverse else 1.0
        if inverse is None and word.voice is Voice.UNCLEAR and hop.inverse:
            direction = 0.0
        novelty = 1 / (1 + self._lexicon.seen[word.text])
        named = self._named(word, hop.relation) * (0.3 + 0.7 * coverage(hop.relation, self._texts) ** 2)
        learnt = self._lexicon.head(word, hop)
        if not learnt and self._lexicon.head(word, reverse(hop)) >= SETTLED:
            return 0.0
        guessed = max(named * max(novelty, NAME_FLOOR), self._similar(word, hop.relation) * novelty)
        agrees = agreement(hop.relation, self.parsed.around(word)) if named else 1.0
        return max(learnt, guessed * direction) * agrees

    def _named(self, word: Word, relation: str) -> float:
        return likeness(word.text, name_of(relation).content)

    def _similar(self, word: Word, relation: str) -> float:
        return self._unknown.get(word.text, {}).get(name_of(relation).label, 0.0) / 2

    def _aside(self, word: Word, plan: Plan, heads: Sequence[Word]) -> float:
        """How well the word is accounted for, though it heads no hop."""
        seen = self._lexicon.seen[word.text]
        relations = [hop.relation for hop in (*plan.hops, *(test.hop for test in plan.constraints))]
        chances = [self._lexicon.aside(word.text, relations)]
        if not word.is_content:
            return max(*chances, 0.2, 0.9 / (1 + seen / 10))
        for hop, head in zip(plan.hops, heads, strict=True):
            name = name_of(hop.relation)
            if likeness(word.text, [head.text]):
                continue  # a repeated word needs a hop of its own
            near = word.phrase == head.phrase
            if self._named(head, hop.relation) or (near and len(name.content) > 1):
                chances.append(self._named(word, hop.relation) * (1.0 if near else 0.25))
            if near and abs(word.at - head.at) == 1:
                chances += [likeness(word.text, name.namespace) / 2, self._similar(word, hop.relation)]
        for test in plan.constraints:
            chances += [self._named(word, test.hop.relation), self._similar(word, test.hop.relation)]
            chances += [self._lexicon.head(word, hop) for hop in (test.hop, reverse(test.hop))]
        if word.names_kind and word.text in self._unknown:
            # After a verb, a word for the kind of answer needs no hop: "which city was X born in".
            # After a noun it does: "what colour is X's car" must not be answered with the car.
            verbs = sum(head.voice is not Voice.NOUN for head in heads)
            kinds = sum(
                w.names_kind and w.text in self._unknown and w not in heads for w in self.parsed.words
            )
            chances += [0.3 * (kinds <= verbs), self._similar(word, plan.hops[-1].relation)]
        return max(chances)

    def _contradicts(self, word: Word, plan: Plan) -> bool:
        """Whether examples show that the question word asks for another relation than the last one.

        For example, "where did X die" does not ask for a cause of death.
        """
        last = plan.hops[-1].relation
        return (
            word.text in ASKING_HOW
            and self._lexicon.seen[word.text] >= 5
            and self._lexicon.aside(word.text, [last]) < MIN_HEAD
            and coverage(last, self._texts) < 1
            and self._lexicon.uses[plan.hops[-1]] >= 5
        )

    def _attaches(self, test: Constraint, heads: Sequence[Word]) -> bool:
        """Whether the constraint is on the right hop.

        That is the hop whose word follows the value. Without one it is the last hop or, in a relative
        clause, any.
        """
        places = self.values[test.value]
        if described := [done for done, head in enumerate(heads, 1) if head.at == places.stop]:
            return test.after in described
        clause = any(word.text in _RELATIVE and 0 < word.at < places.start for word in self.parsed.words)
        return clause or test.after == len(heads)


def _support(picks: Sequence[Pick]) -> float:
    return EXAMPLE_WEIGHT * max((pick.relevance for pick in picks), default=0.0)
