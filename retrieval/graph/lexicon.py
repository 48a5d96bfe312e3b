"""What the examples teach about words: the hop that each stands for or goes with. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from retrieval.graph.alignment import MAX_WORDS, SMOOTHING, Solved, align, arrangement
from retrieval.graph.names import reads_inverse
from retrieval.graph.plan import Hop
from retrieval.graph.reading import Voice, Word
from retrieval.graph.words import FUNCTION_WORDS, TOPIC, same_stem

# A word is taken for a compound if a part of it is this many times as common as the whole.
COMPOUND_RATIO = 5


class Vocabulary:
    """Maps rare words onto common ones: a compound to its parts, and an inflection to a known form."""

    def __init__(self, questions: Iterable[Sequence[str]], is_name: Callable[[str], bool]) -> None:
        whole = Counter(token for tokens in questions for token in tokens)
        self._parts = {word: [word] if is_name(word) else _parts(word, whole) for word in whole}
        self._known: dict[str, set[str]] = defaultdict(set)
        for parts in self._parts.values():
            for part in parts:
                self._known[part[:3]].add(part)

    def resolve(self, tokens: Iterable[str], is_name: Callable[[str], bool]) -> list[str]:
        """A compound's first part applies first, so it is put on the side of the topic."""
        resolved: list[str] = []
        for token in tokens:
            parts = self._parts.get(token) or self._guess(token, is_name)
            resolved += parts if TOPIC in resolved else reversed(parts)
        return resolved

    def _guess(self, word: str, is_name: Callable[[str], bool]) -> list[str]:
        if word in FUNCTION_WORDS or self._knows(word) or is_name(word):
            return [word]
        forms = (known for known in self._known.get(word[:3], ()) if known not in FUNCTION_WORDS)
        if form := min((known for known in forms if same_stem(word, known)), default=None):
            return [form]
        return next((parts for parts in _cuts(word) if all(map(self._knows, parts))), [word])

    def _knows(self, word: str) -> bool:
        return word in self._known.get(word[:3], ())


def _cuts(word: str) -> list[list[str]]:
    cuts = ([word[:at], word[at:]] for at in range(4, len(word) - 2)) if word.isalpha() else ()
    return [parts for parts in cuts if FUNCTION_WORDS.isdisjoint(parts) and not same_stem(word, parts[0])]


def _parts(word: str, counts: Counter[str]) -> list[str]:
    def commonest(parts: list[str]) -> int:
        return max(counts[part] for part in parts)

    best = max(_cuts(word), key=commonest, default=[word])
    return best if commonest(best) >= COMPOUND_RATIO * counts[word] else [word]


class Lexicon:
    """Every method gives a share from 0 to 1 of the word's occurrences."""

    def __init__(self, examples: Sequence[Solved]) -> None:
        examples = [example for example in examples if len(example.hops) <= len(example.words) <= MAX_WORDS]
        shares, order = align(examples)
        self._order: list[float] = order.tolist()
        self.seen = Counter(word.text for example in examples for word in example.words)
        self.uses = uses = Counter(hop for example in examples for hop in (*example.hops, *example.tested))
        self._heads: dict[str, dict[tuple[Hop, Voice], float]] = defaultdict(lambda: defaultdict(float))
        self._companions: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        fillers = {word: float(count) for word, count in self.seen.items()}
        self._not_head = dict(fillers)
        for word, hop, head, companion in shares:
            if head > 0.01:
                self._heads[word.text][hop, word.voice] += head
            self._companions[word.text][hop.relation] += companion / (uses[hop] + SMOOTHING)
            self._not_head[word.text] -= head
            fillers[word.text] -= head + companion
        self._filler = {word: max(count, 0) / (len(examples) + SMOOTHING) for word, count in fillers.items()}

    def head(self, word: Word, hop: Hop) -> float:
        heads = {
            key: n for key, n in self._heads.get(word.text, {}).items() if key[0].relation == hop.relation
        }
        # A direction that was taught in this very voice overrules grammar.
        heard = {taught for taught, voice in heads if voice is word.voice}
        total = sum(
            count
            for (taught, voice), count in heads.items()
            if (taught == hop and hop in heard if heard else _turned(taught, voice, word) == hop)
        )
        return total / self.seen[word.text] if total else 0.0

    def aside(self, word: str, relations: Iterable[str]) -> float:
        """How well the word is accounted for, without a hop of its own, in a plan with these relations."""
        if word not in self.seen:
            return 0.0
        rates, filler = self._companions.get(word, {}), self._filler[word]
        here = filler + max((rates.get(relation, 0.0) for relation in relations), default=0.0)
        best = filler + max(rates.values(), default=0.0)
        return max(self._not_head[word], 0) / self.seen[word] * here / (best + 1e-9)

    def in_order(self, first: Word, second: Word) -> float:
        return self._order[arrangement(first, second)]


def _turned(taught: Hop, voice: Voice, word: Word) -> Hop:
    """From "who manages X" follows "whom does X manage", in the other direction."""
    then, now = (reads_inverse(taught.relation, word.text, each) for each in (voice, word.voice))
    opposite = voice.opposite is word.voice or (then is taught.inverse and now is (not then))
    return taught._reversed() if opposite else taught
