"""Checks a solved question against the graph before it may become an example."""

from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from itertools import product
from typing import Any, NamedTuple, Self

from db_triggers.errors import InputError
from retrieval.filters import UNSTORABLE
from retrieval.graph.language import linking
from retrieval.graph.language.linking import Mention
from retrieval.graph.language.words import split
from retrieval.graph.learning.examples import Example, Origin
from retrieval.graph.plan import INVERSE, MAX_HOPS, Hop, Plan, reverse
from retrieval.graph.storage.store import Verified
from retrieval.graph.storage.walker import Walker, ranked, support
from retrieval.ingest.readers.records import plain_name

MAX_ANSWERS = 100


class Claim(NamedTuple):
    """What a teacher says of a question."""

    question: str
    relations: tuple[str, ...]
    topic: str | None
    answers: tuple[str, ...]

    @classmethod
    def parse(cls, record: object) -> Self:
        if not isinstance(record, Mapping):
            raise InputError('This is not an example; write {"text": ..., "relations": [...]}.')
        fields = {plain_name(str(name)): value for name, value in record.items()}
        if not isinstance(fields.get("text"), str) or not fields["text"].strip():
            raise InputError('The example has no "text"; give the question there.')
        relations, topics = _names(fields, "relations"), _names(fields, "topic")
        if not 1 <= len(relations) <= MAX_HOPS:
            raise InputError(f'"relations" has {len(relations)} names; list 1 to {MAX_HOPS}, topic first.')
        if len(topics) > 1:
            raise InputError('"topic" has several names; give the one that the path starts from.')
        return cls(
            linking.clean(fields["text"]), relations, next(iter(topics), None), _names(fields, "answers")
        )


def _names(fields: Mapping[str, Any], field: str) -> tuple[str, ...]:
    given = fields.get(field)
    values = given if isinstance(given, list | tuple) else [] if given in (None, "") else [given]
    if not all(type(value) in (str, int, float) and not UNSTORABLE.search(str(value)) for value in values):
        raise InputError(f'"{field}" holds something other than names; write them as plain strings.')
    return tuple(map(str, values))


async def check(walker: Walker, claim: Claim, relations: Collection[str]) -> Verified:
    """Raises `InputError` unless the path runs from an entity in the question, and gives the answers."""
    hops = tuple(_hop(name, relations) for name in claim.relations)
    # Given answers show which direction is right, so with them both directions of a relation are tried.
    directions = [(hop, reverse(hop)) if claim.answers and not hop.inverse else (hop,) for hop in hops]
    failure = None
    for path in product(*directions):
        async with aclosing(_topics(walker, claim)) as topics:
            async for topic in topics:
                try:
                    plan = Plan(topic.entity, path)
                    return await _verify(walker, claim.question, plan, [topic], claim.answers, "taught")
                except InputError as error:
                    failure = failure or error
    wanted = f"the entity {claim.topic!r:.80}" if claim.topic else "an entity"
    raise failure or InputError(f"The text does not name {wanted} of the graph; load it, or fix the name.")


async def _topics(walker: Walker, claim: Claim) -> AsyncGenerator[Mention, None]:
    question, topic = claim.question, claim.topic
    # The usual case needs no query: the topic stands once, as it is stored.
    if topic and question.count(topic) == 1 and (start := f" {question} ".find(f" {topic} ")) >= 0:
        yield Mention(start, start + len(topic), topic)
    named = (m for m in await walker.mentions(question) if not topic or split(m.entity) == split(topic))
    for mention in linking.choose(question, named):
        yield mention


async def check_plan(
    walker: Walker, question: str, plan: Plan, values: Sequence[str], origin: Origin
) -> Verified:
    named = sorted(await walker.mentions(question), key=lambda m: (-linking.closeness(question, m), m))
    mentions: list[Mention] = []
    for entity in (plan.topic, *(test.value for test in plan.constraints)):
        free = (m for m in named if m.entity == entity and not any(map(m.overlaps, mentions)))
        if (mention := next(free, None)) is None:
            raise InputError(f"The question does not name the entity {entity!r:.80} of the graph; ask again.")
        mentions.append(mention)
    return await _verify(walker, question, plan, mentions, values, origin)


async def _verify(
    walker: Walker,
    question: str,
    plan: Plan,
    mentions: Sequence[Mention],
    answers: Sequence[str],
    origin: Origin,
) -> Verified:
    reached = await walker.run(plan)
    if not reached.paths:
        raise InputError(
            f"The path {str(plan)!r:.200} leads nowhere; "
            f"check its names and order, and write {INVERSE} before an inverse hop."
        )
    values = ranked(plan, reached)
    if not set(answers) <= set(values):
        given = {tuple(split(value)) for value in values}
        missing = [answer for answer in answers if tuple(split(answer)) not in given]
        if reached.capped and len(missing) == len(answers):
            raise InputError(
                f"{missing[0]!r:.80} is not among the path's first values; correct it, or raise max_rows."
            )
        if missing and not reached.capped:
            raise InputError(
                f"The path gives {values[0]!r:.80}, not {missing[0]!r:.80}; correct one of them."
            )
    template = linking.template(question, mentions[0], mentions[1:])
    witness = support(plan, reached, values[:1], one_path=True)
    return Verified(Example(question, template, plan, witness, origin), values[:MAX_ANSWERS])


def _hop(name: str, relations: Collection[str]) -> Hop:
    name = name if name in relations else name.strip()
    return Hop(name[1:], True) if name.startswith(INVERSE) and name not in relations else Hop(name)
