"""Asks which words the visible passages have."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import text

from retrieval.filters import Restriction
from retrieval.repo import sql
from retrieval.repo.engine import Executor
from retrieval.repo.search import few_pass
from retrieval.repo.visibility import visible

FEW_POSTINGS = 500
# To scan one passage takes about as long as to look up so many postings.
POSTINGS_A_PASSAGE = 4


class Holder(NamedTuple):
    """A passage that has a term."""

    term: str
    entity_id: int
    text: str | None
    """`None` if its chunk was deleted with the triggers off."""


async def holders(
    executor: Executor, terms: Collection[str], restriction: Restriction, most: int
) -> list[Holder]:
    """Up to `most` visible passages for each term."""
    parameters: dict[str, Any] = {"terms": list(terms)}
    way = "holders_scanned" if await _quicker_to_scan(executor, terms, restriction) else "holders_indexed"
    found = sql.read(way).format(visible=visible(restriction, parameters), most=most)
    statement = sql.read("holders").format(holders=found)
    return [Holder(*row) for row in await executor.execute(text(statement), parameters)]


async def _quicker_to_scan(executor: Executor, terms: Collection[str], restriction: Restriction) -> bool:
    """It is for a small tenant, and a word that many documents of others have."""
    if restriction == Restriction():
        return False
    statement = "SELECT coalesce(sum(passages), 0) FROM kb_term WHERE term = ANY (CAST(:terms AS text[]))"
    postings = int(await executor.scalar(text(statement), {"terms": list(terms)}))
    return postings > FEW_POSTINGS and await few_pass(executor, restriction, postings // POSTINGS_A_PASSAGE)


async def terms_of(executor: Executor, words: Collection[str]) -> dict[str, set[str]]:
    """In the order given. A stop word has none."""
    terms = {word: set[str]() for word in words}
    for word, term in await executor.execute(text(sql.read("word_terms")), {"words": list(words)}):
        terms[word].add(term)
    return terms


async def stems_of(executor: Executor, spellings: Collection[str]) -> dict[str, str]:
    rows = await executor.execute(text(sql.read("spelling_stems")), {"words": list(spellings)})
    return dict(map(tuple, rows))
