"""A knowledge base as a LangChain retriever."""

from typing import Annotated, Any

from pgfresh.extras import require_extra

require_extra("langchain", "This retriever")

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import BeforeValidator, ConfigDict, SkipValidation

from db_triggers.errors import InputError
from retrieval.filters import Filters
from retrieval.retrieving import AnyKnowledgeBase, Retrieved, aretrieve, checked_kb, retrieve

__all__ = ["PgfreshRetriever"]

_OPTIONS = ("top_k", "filters", "entity_types", "min_score", "context_characters", "strict")


class PgfreshRetriever(BaseRetriever):
    """Gives a `Document` for each of the best documents of `kb`, with its passages that match.

    The other fields are arguments of `search`. `invoke` takes them too, in place of the retriever's own.
    """

    # Unknown fields are refused, since ignoring a misspelled filter would return what it should hide.
    model_config = ConfigDict(extra="forbid")

    kb: Annotated[AnyKnowledgeBase, BeforeValidator(checked_kb)]
    top_k: int | None = None
    # Search checks these itself, and pydantic would convert their values.
    filters: SkipValidation[Filters | None] = None
    entity_types: SkipValidation[list[str] | None] = None
    min_score: float | None = None
    context_characters: int | None = None
    strict: bool = False

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **given: Any
    ) -> list[Document]:
        return _documents(retrieve(self.kb, query, self._options(given)))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **given: Any
    ) -> list[Document]:
        return _documents(await aretrieve(self.kb, query, self._options(given)))

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(given.keys() - {*_OPTIONS, "verbose"}):  # the last is LangChain's own
            raise InputError(f"There is no argument {unknown[0]!r:.40}. Use: {', '.join(_OPTIONS)}.")
        return {name: given.get(name, getattr(self, name)) for name in _OPTIONS}


def _documents(found: list[Retrieved]) -> list[Document]:
    return [Document(id=each.id, page_content=each.text, metadata=each.metadata) for each in found]
