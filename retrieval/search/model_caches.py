"""The only ways to a model: each remembers by model and content, so a publish costs it nothing."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from db_triggers.errors import InputError, first_line
from pgfresh.core.store import Store
from retrieval.models.protocols import Asymmetric, Embedder, Literate, ModelError, Reranker, Vectors, Windowed
from retrieval.schema import content_hash
from retrieval.scoring import Vector, cosines

T = TypeVar("T")

# No question here has anything to do with any statement, so their cosines show what a model gives by chance.
_QUESTIONS = (
    "How often should a violin be tuned?",
    "Who may approve a purchase order?",
    "Why do glaciers move?",
)
_STATEMENTS = (
    "Knead the dough for ten minutes, then leave it to rise in a warm place.",
    "The server closes connections that have been idle for longer than the timeout.",
    "The defender was sent off in the second half, and the match ended in a draw.",
    "Most patients recovered within a week, and none reported side effects.",
)


class CachedEmbedder:
    def __init__(self, model: Embedder, cache: Store[Hashable, Vector], *, evict: bool = True) -> None:
        """Without `evict`, new vectors are kept only while there is room."""
        _require_model("embedding", model, "embed")
        self._evict = evict
        self._model = model
        self._cache = cache
        self._embed_queries = model.embed_queries if isinstance(model, Asymmetric) else None
        self._unrelated: float | None = None
        self.fits = model.fits if isinstance(model, Windowed) else None
        self._is_common = model.is_common if isinstance(model, Literate) else None

    @property
    def name(self) -> str:
        return self._model.name

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        """Of passages: read-only vectors of length one, or zero where the model cannot read the text."""
        compute = partial(self._compute, self._model.embed)
        return await _through(self._cache, (self.name,), texts, compute, evict=self._evict)

    async def embed_query(self, text: str) -> Vector:
        if self._embed_queries is None:
            return (await self.embed([text]))[0]
        compute = partial(self._compute, self._embed_queries)
        return (await _through(self._cache, (self.name, "query"), [text], compute, evict=self._evict))[0]

    async def common_among(self, words: Sequence[str]) -> set[str] | None:
        """Those that are common in their language, or `None` if the model cannot tell."""
        if self._is_common is None:
            return None
        return set(await _in_thread(self.name, partial(list, filter(self._is_common, words))))

    async def unrelated_similarity(self) -> float:
        """The cosine that the model gives by chance: near 0 for some, and over 0.7 for others.

        It is measured once. A model without `embed_queries` is never sent text that is not the caller's.
        """
        if self._embed_queries is not None and self._unrelated is None:
            questions = await _in_thread(self.name, partial(self._compute, self._embed_queries, _QUESTIONS))
            statements = await _in_thread(self.name, partial(self._compute, self._model.embed, _STATEMENTS))
            self._unrelated = round(float(cosines(np.array(questions), np.array(statements)).mean()), 2)
        return self._unrelated or 0.0

    def _compute(self, embed: Callable[[Sequence[str]], Vectors], texts: Sequence[str]) -> list[Vector]:
        rows = np.asarray(embed(texts), np.float32)
        if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
            raise ModelError(f"The model {self.name} did not return one vector of finite numbers a text.")
        # Each in an array of its own: a view would keep the whole batch alive.
        vectors = [(row / (np.linalg.norm(row) or 1)).astype(np.float32) for row in rows]
        for vector in vectors:
            vector.flags.writeable = False
        return vectors


class CachedReranker:
    def __init__(self, model: Reranker, cache: Store[Hashable, float]) -> None:
        _require_model("reranker", model, "score")
        self._model = model
        self._cache = cache

    @property
    def name(self) -> str:
        return self._model.name

    async def score(self, query: str, passages: Sequence[str]) -> list[float]:
        def compute(texts: list[str]) -> list[float]:
            scores = [float(score) for score in self._model.score(query, texts)]
            if not all(0 <= score <= 1 for score in scores):
                raise ModelError(f"The reranker {self.name} gave a score that is not between 0 and 1.")
            return scores

        return await _through(self._cache, (self.name, content_hash(query).bytes), passages, compute)


async def _through(
    cache: Store[Hashable, T],
    prefix: tuple[Any, ...],
    texts: Sequence[str],
    compute: Callable[[list[str]], list[T]],
    *,
    evict: bool = True,
) -> list[T]:
    """Computes only the texts that are not cached, each once, off the event loop."""
    keys = {text: (*prefix, content_hash(text).bytes) for text in texts}
    known = {text: value for text, key in keys.items() if (value := cache.get(key)) is not None}
    if missing := [text for text in keys if text not in known]:
        computed = await _in_thread(prefix[0], partial(compute, missing), len(missing))
        known.update(zip(missing, computed, strict=True))
        for text in missing:
            if evict or cache.stats()["size"] < cache.max_entries:
                cache.set(keys[text], known[text])
    return [known[text] for text in texts]


async def _in_thread(model: str, compute: Callable[[], list[T]], count: int | None = None) -> list[T]:
    try:
        results = await asyncio.to_thread(compute)
    except ModelError:
        raise
    except Exception as error:  # a user's own model may raise anything
        raise ModelError(f"The model {model} failed: {first_line(error)}.") from error
    if count not in (None, len(results)):
        raise ModelError(f"The model {model} gave {len(results)} results for {count} texts.")
    return results


def _require_model(argument: str, model: object, method: str) -> None:
    if not (hasattr(model, "name") and hasattr(model, method)):
        raise InputError(
            f"{argument} is a {type(model).__name__}. Pass a model with `name` and `{method}`, "
            f"or name one in RETRIEVAL_{argument.upper()}_MODEL."
        )
