"""Gives one vector to a passage that is too long for the model: the mean of its pieces' vectors.

Ingest cuts chunks to fit a local model, but SQL can write any chunk, and an endpoint does not tell its limit.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from retrieval.models.protocols import RefusedInputError
from retrieval.scoring import Vector
from retrieval.search.model_caches import CachedEmbedder

# If a text this short is refused, its length is not the reason.
MIN_CHARACTERS = 100
MAX_CHARACTERS = 20_000


async def embed_whole(embedder: CachedEmbedder, texts: Sequence[str]) -> list[Vector]:
    cut = await asyncio.to_thread(lambda: [list(_pieces(text, embedder.fits)) for text in texts])
    vectors = iter(await _embed(embedder, [piece for pieces in cut for piece in pieces]))
    return [_mean([next(vectors) for _ in pieces]) for pieces in cut]


def _pieces(text: str, fits: Callable[[str], bool] | None) -> Iterator[str]:
    if len(text) <= MIN_CHARACTERS or (len(text) <= MAX_CHARACTERS and (fits is None or fits(text))):
        yield text
    else:
        for half in _halves(text):
            yield from _pieces(half, fits)


async def _embed(embedder: CachedEmbedder, texts: Sequence[str]) -> list[Vector]:
    """Narrows a refusal down to its text, so that one long chunk cannot hold up all the others."""
    try:
        return await embedder.embed(texts)
    except RefusedInputError:
        if middle := len(texts) // 2:
            return await _embed(embedder, texts[:middle]) + await _embed(embedder, texts[middle:])
        if len(texts[0]) <= MIN_CHARACTERS:
            raise
        return [_mean(await _embed(embedder, _halves(texts[0])))]


def _halves(text: str) -> tuple[str, str]:
    space = text.rfind(" ", len(text) // 3, len(text) // 2)
    middle = space if space > 0 else len(text) // 2
    return text[:middle], text[middle:]


def _mean(vectors: Sequence[Vector]) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    total: Vector = np.sum(vectors, axis=0)
    total /= np.linalg.norm(total) or 1
    return total
