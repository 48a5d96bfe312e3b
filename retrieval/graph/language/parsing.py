"""Parses a question by grammar alone: where each word stands from the topic, and in what voice. No I/O."""

from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple

from retrieval.graph.language.words import (
    ASKING_HOW,
    ASKING_WHICH,
    COPULAS,
    DO,
    FUNCTION_WORDS,
    GLUE,
    POSSESSIVE,
    TOPIC,
)


class Zone(IntEnum):
    """Where a word stands from the topic. Hops usually follow in the order of the zones.

    In "where was the wife of X's son born", `son` is OWNED, `wife` is BEFORE and `born` is AFTER.
    """

    OWNED = 0
    BEFORE = 1
    AFTER = 2


class Voice(Enum):
    NOUN = "X's manager"
    WHOSE = "whose manager is X"
    ACTIVE = "who manages X"
    PASSIVE = "whom does X manage"
    UNCLEAR = "X manager"

    @property
    def opposite(self) -> "Voice | None":
        return _OPPOSITES.get(self)


_OPPOSITES = {Voice.NOUN: Voice.WHOSE, Voice.ACTIVE: Voice.PASSIVE}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}


class Word(NamedTuple):
    text: str
    at: int
    """How many tokens after the topic, or if negative, before it."""
    zone: Zone
    voice: Voice
    phrase: int
    """Differs between words that the topic or a possessive separates."""
    names_kind: bool
    """It may only say what kind of thing is wanted, as in "which city" or "films made by"."""

    @property
    def is_content(self) -> bool:
        return self.text not in FUNCTION_WORDS


class ParsedQuestion(NamedTuple):
    tokens: tuple[str, ...]
    words: tuple[Word, ...]
    """The words that could name a relation, from the topic outwards."""
    domain: str
    """The first thing said of the topic: `mother` in "the religion of X's mother"."""
    aspect: str
    """The last: `religion`."""

    def admits(self, values: Iterable[str]) -> bool:
        """Whether the values can be of the kind asked for: a time has digits, and a place has letters."""
        if self._asks_time:
            return any(character.isdigit() for value in values for character in value)
        return any(character.isalpha() for value in values for character in value)

    def around(self, word: Word) -> tuple[str, ...]:
        """Where the word's preposition may be: after it, or first, as in "to which city does X fly"."""
        return *self.tokens[self.tokens.index(TOPIC) + word.at + 1 :], self.tokens[0]

    @property
    def asks_whether(self) -> bool:
        return self.tokens[0] in COPULAS | DO and (ASKING_WHICH | ASKING_HOW).isdisjoint(self.tokens)

    @property
    def expects_kind(self) -> bool:
        return self._asks_time or self.tokens[0] == "where"

    @property
    def _asks_time(self) -> bool:
        return self.tokens[0] == "when" or any(
            w.names_kind and w.text in ("year", "date") for w in self.words
        )


def parse(tokens: Sequence[str]) -> ParsedQuestion:
    topic = tokens.index(TOPIC)
    words, phrase = [], 0
    for at, token in enumerate(tokens):
        phrase += token in (TOPIC, POSSESSIVE)
        if token not in GLUE:
            zone = Zone.BEFORE if at < topic else Zone.OWNED if _is_owned(tokens, at) else Zone.AFTER
            names_kind = at < topic and _names_kind(tokens, at)
            words.append(Word(token, at - topic, zone, _voice(tokens, at, zone), phrase, names_kind))
    words.sort(key=lambda word: (word.zone, abs(word.at)))
    content = [word.text for word in words if word.is_content] or [""]
    return ParsedQuestion(tuple(tokens), tuple(words), content[0], content[-1])


def _names_kind(tokens: Sequence[str], at: int) -> bool:
    asked = at > 0 and tokens[at - 1] in ("which", "what")
    return asked or tokens[at + 1] in ASKING_WHICH or "by" in tokens[at + 2 : at + 3]


def _is_owned(tokens: Sequence[str], at: int) -> bool:
    if POSSESSIVE in tokens[at:] or tokens[at - 1] == POSSESSIVE:
        return True
    # X's home town is one phrase, but "where does X's mother live" is not.
    return POSSESSIVE in tokens[max(at - 2, 0) : at] and (DO | ASKING_HOW).isdisjoint(tokens)


def _voice(tokens: Sequence[str], at: int, zone: Zone) -> Voice:
    before = tokens[:at]
    # What follows the whole phrase decides: "whose place of birth is", "the home town of".
    following, *further = [token for token in tokens[at + 1 :] if token in FUNCTION_WORDS] or [""]
    if zone is not Zone.BEFORE:
        if "by" in tokens[at + 1 : at + 2]:
            return Voice.ACTIVE
        if zone is Zone.OWNED:
            return Voice.NOUN
        if tokens[-1] == "of":
            return Voice.WHOSE
        if list(before) == [TOPIC] and tokens[-1] in ASKING_WHICH and COPULAS.isdisjoint(tokens):
            return Voice.PASSIVE  # X manages whom?
        asked = ASKING_HOW.isdisjoint(before) and not (COPULAS | DO).isdisjoint(before)
        return Voice.PASSIVE if asked and tokens[at - 1] != "of" else Voice.UNCLEAR
    if "whose" in before and COPULAS.isdisjoint(before[before.index("whose") :]):
        return Voice.WHOSE
    if following == "by" and further[:1] != ["of"]:
        return Voice.PASSIVE
    if following in ("of", "by") or following in COPULAS | DO or "the" in before[-1:] or "of" in before[-1:]:
        return Voice.NOUN
    if not {"has", "have"}.isdisjoint(before[-1:]):
        return Voice.WHOSE
    return Voice.UNCLEAR if ASKING_WHICH.isdisjoint(before) else Voice.ACTIVE
