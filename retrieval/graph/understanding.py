"""From a question and the entities in it to the readings that planners start from. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from retrieval.graph import linking
from retrieval.graph.examples import Lessons
from retrieval.graph.linking import Mention
from retrieval.graph.names import Catalog
from retrieval.graph.reading import Reading, read
from retrieval.graph.words import TOPIC, VALUE, split


class Interpretation(NamedTuple):
    topic: Mention
    reading: Reading
    values: Mapping[str, range]
    """The other entities named, which may be constraints, each with the places of its words."""
    prior: float

    def __str__(self) -> str:
        return (
            f"topic {self.topic.entity}; other entities {', '.join(self.values) or 'none'}; "
            f"domain {self.reading.domain or 'none'}; aspect {self.reading.aspect or 'none'}"
        )


def interpret(
    question: str, mentions: Sequence[Mention], lessons: Lessons, catalog: Catalog
) -> list[Interpretation]:
    def tokens(template: str) -> list[str]:
        return lessons.vocabulary.resolve(split(template), catalog.has_word)

    def places(topic: Mention, value: Mention) -> range:
        masked = tokens(linking.template(question, topic, [value]))
        length = len(tokens(linking.template(question, topic))) - len(masked) + 1
        start = masked.index(VALUE) - masked.index(TOPIC) - (length - 1) * (value.start < topic.start)
        return range(start, start + length)

    # "Who" may be a band and "It" a film, but only a capital inside the sentence says so.
    names = [
        m
        for m in mentions
        if not linking.is_grammar(question, m) or (m.start > 0 and not question[m.start : m.end].islower())
    ]
    return [
        Interpretation(
            topic,
            read(tokens(linking.template(question, topic))),
            {other.entity: places(topic, other) for other in names if not other.overlaps(topic)},
            prior=0.2 * min(linking.closeness(question, topic), 2),
        )
        for topic in names or mentions
    ]


def unknown_words(interpretations: Sequence[Interpretation], lessons: Lessons, catalog: Catalog) -> list[str]:
    """Those that neither examples nor relations' names explain, and only the embedder might."""
    entities = [set(split(each.topic.entity)) for each in interpretations]
    words = {word.text for each in interpretations for word in each.reading.words if word.is_content}
    words = words.difference(*entities)
    return sorted(word for word in words if not lessons.lexicon.seen[word] and not catalog.has_word(word))
