"""What pgfresh asks of a model. Every method blocks, and may be called from several threads at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from db_triggers.errors import PgfreshError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "Sequence[Sequence[float]] | NDArray[np.floating[Any]]"


class ModelError(PgfreshError):
    """A model could not be loaded or reached, or gave no usable answer."""


class RefusedInputError(ModelError):
    """An endpoint would not take the request as it was. Less text may succeed."""


class TruncatedReplyError(ModelError):
    """A language model ran out of tokens. `text` is what it had written by then."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Identifies the vector space. Vectors are stored under it and compared only within it."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One vector a text, in order. A text that the model cannot read gets the zero vector."""


@runtime_checkable
class Asymmetric(Protocol):
    """An embedder that treats queries otherwise than passages, which `embed` is then for."""

    def embed_queries(self, texts: Sequence[str]) -> Vectors:
        """As `embed`, and in the same space."""


@runtime_checkable
class Windowed(Protocol):
    """An embedder that knows how much it reads, so that longer chunks can be split."""

    def fits(self, text: str) -> bool:
        """Whether the model would read all of the text."""


@runtime_checkable
class Literate(Protocol):
    """An embedder that can tell an everyday word from a rare one."""

    def is_common(self, word: str) -> bool:
        """Whether the word is common in its language."""


class Reranker(Protocol):
    @property
    def name(self) -> str:
        """Identifies the model."""

    def score(self, query: str, passages: Sequence[str]) -> Sequence[float]:
        """Each passage's relevance, from 0 to 1. All are equal if the model cannot read the query."""


class LanguageModel(Protocol):
    @property
    def name(self) -> str:
        """The provider and the model."""

    def complete(
        self,
        system: str,
        user: str,
        *,
        max_tokens: int,
        temperature: float = 0.0,
        json_schema: Mapping[str, Any] | None = None,
    ) -> str:
        """The reply, never empty. Given a schema it is JSON, whose shape the caller still checks."""
