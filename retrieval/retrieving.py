"""What the retrievers for LangChain and LlamaIndex share: the search, and its evidence as plain data."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from db_triggers.errors import InputError
from retrieval.blocking.knowledge_base import SyncKnowledgeBase
from retrieval.knowledge_base import KnowledgeBase
from retrieval.outcome import Evidence, SearchOutcome

AnyKnowledgeBase = SyncKnowledgeBase | KnowledgeBase


class Retrieved(NamedTuple):
    """One document's evidence."""

    id: str
    """Names the passages too, since a framework that merges several searches drops an id that it has seen."""
    text: str
    score: float
    metadata: dict[str, Any]


def checked_kb(kb: object) -> AnyKnowledgeBase:
    if not isinstance(kb, AnyKnowledgeBase):
        raise InputError(f"kb is a {type(kb).__name__}. Pass a SyncKnowledgeBase, or a pinned view of one.")
    return kb


def retrieve(kb: AnyKnowledgeBase, query: str, options: dict[str, Any]) -> list[Retrieved]:
    if isinstance(kb, KnowledgeBase):
        raise InputError(
            "A retriever over a KnowledgeBase can only be awaited. Give it a SyncKnowledgeBase, "
            "which serves both kinds of call."
        )
    return _retrieved(kb.search(query, **options))


async def aretrieve(kb: AnyKnowledgeBase, query: str, options: dict[str, Any]) -> list[Retrieved]:
    if isinstance(kb, KnowledgeBase):
        return _retrieved(await kb.search(query, **options))
    return await asyncio.to_thread(retrieve, kb, query, options)


def _retrieved(outcome: SearchOutcome) -> list[Retrieved]:
    if outcome.incomplete and not outcome.evidence:
        # An empty list would tell a chain that the knowledge base has nothing on this.
        metadata = dict.fromkeys(("source", "position", "page")) | _remarks(outcome)
        metadata |= {"key": "", "title": "", "entity_type": "", "heading": "", "score": 0.0, "attributes": {}}
        return [Retrieved(id="#incomplete", text=outcome.message or "", score=0.0, metadata=metadata)]
    return [
        Retrieved(
            id=f"{block.key}#{','.join(str(passage.position) for passage in block.passages)}",
            text="\n\n".join(filter(None, _paragraphs(block))),
            score=block.score,
            metadata=_metadata(block, outcome),
        )
        for block in outcome.evidence
    ]


def _paragraphs(block: Evidence) -> Iterator[str]:
    """With the title and headings, since most chains show a model nothing but the text."""
    yield (heading := block.title)
    for passage in block.passages:
        if passage.heading != heading:
            yield (heading := passage.heading)
        yield passage.content


def _metadata(block: Evidence, outcome: SearchOutcome) -> dict[str, Any]:
    best = max(block.passages, key=lambda passage: (passage.content == block.content, passage.score))
    return {
        "key": block.key,
        "title": block.title,
        "entity_type": block.entity_type,
        "source": block.source,
        "heading": best.heading,
        "position": best.position,
        "page": best.page,
        "score": block.score,
        **_remarks(outcome),
        # A copy that may be changed, as frameworks do. The original is shared with later hits.
        "attributes": json.loads(json.dumps(block.attributes)),
    }


def _remarks(outcome: SearchOutcome) -> dict[str, Any]:
    """What the search says of all its evidence together."""
    return {
        "weak": outcome.weak,
        "incomplete": outcome.incomplete,
        "unknown_terms": list(outcome.unknown_terms),
        "corrections": dict(outcome.corrections),
        "message": outcome.message,
    }
