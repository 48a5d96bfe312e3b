"""Parses a question once for each entity that may be its topic. Planners start from these. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from retrieval.graph.language import linking
from retrieval.graph.language.linking import Mention
from retrieval.graph.language.parsing import ParsedQuestion, parse
from retrieval.graph.language.relations import Catalog
from retrieval.graph.language.words import TOPIC, VALUE, split
from retrieval.graph.learning.examples import Lessons


class Interpretation(NamedTuple):
    topic: Mention
    parsed: ParsedQuestion
    values: Mapping[str, range]
    """The other entities named, which may be constraints, each with the places of its words."""
    prior: float

    def __str__(self) -> str:
        return (
            f"topic {self.topic.entity}; other entities {', '.join(self.values) or 'none'}; "
            f"domain {self.parsed.domain or 'none'}; aspect {self.parsed.aspect or 'none'}"
        )


def interpret(
    question: str, mentions: Sequence[Mention], lessons: Lessons, catalog: Catalog, taught: Mapping[str, str]
) -> list[Interpretation]:
    """`taught` gives, for some words, another form of them that the examples use."""

    def tokens(template: str) -> list[str]:
        words = (taught.get(word, word) for word in split(template))
        return lessons.vocabulary.resolve(words, catalog.has_word)

    def places(topic: Mention, value: Mention) -> range:
        masked = tokens(linking.template(question, topic, [value]))
        length = len(tokens(linking.template(question, topic))) - len(masked) + 1
        start = masked.index(VALUE) - masked.index(TOPIC) - (length - 1) * (value.start < topic.start)
        return range(start, start + length)

    # "Who" may be a band and "It" a film. Such a word counts as a name only if capitalised mid-sentence.
    names = [
        m
        for m in mentions
        if not linking.is_grammar(question, m) or (m.start > 0 and not question[m.start : m.end].islower())
    ]
    return [
        Interpretation(
            topic,
            parse(tokens(linking.template(question, topic))),
            {other.entity: places(topic, other) for other in names if not other.overlaps(topic)},
            prior=0.2 * min(linking.closeness(question, topic), 2),
        )
        for topic in names or mentions
    ]


def unknown_words(interpretations: Sequence[Interpretation], lessons: Lessons, catalog: Catalog) -> list[str]:
    """The words that neither examples nor relations' names explain, and only the embedder might."""
    entities = [set(split(each.topic.entity)) for each in interpretations]
    words = {word.text for each in interpretations for word in each.parsed.words if word.is_content}
    words = words.difference(*entities)
    return sorted(word for word in words if not lessons.lexicon.seen[word] and not catalog.has_word(word))
