"""Knowledge-base search over PostgreSQL, with caches in each process that follow its writes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgfresh.extras import require_extra

if TYPE_CHECKING:
    from db_triggers.errors import PgfreshError
    from pgfresh import invalidate_cache
    from retrieval.blocking.knowledge_base import SyncKnowledgeBase
    from retrieval.ingest.document import Document
    from retrieval.ingest.report import IngestReport
    from retrieval.knowledge_base import KnowledgeBase
    from retrieval.models.protocols import Embedder, LanguageModel, Reranker
    from retrieval.outcome import (
        Attribute,
        AttributeListing,
        Evidence,
        Excerpt,
        ListedDocument,
        Listing,
        Passage,
        SearchOutcome,
        SearchRecord,
    )
    from retrieval.scoring import Weights
    from retrieval.search.conversation import Conversation
    from retrieval.search.per_request import RetrievalService
    from retrieval.settings import Settings
    from retrieval.sources.status import SourceStatus
    from retrieval.sources.worker import SyncReport

__all__ = [
    "Attribute",
    "AttributeListing",
    "Conversation",
    "Document",
    "Embedder",
    "Evidence",
    "Excerpt",
    "IngestReport",
    "KnowledgeBase",
    "LanguageModel",
    "ListedDocument",
    "Listing",
    "Passage",
    "PgfreshError",
    "Reranker",
    "RetrievalService",
    "SearchOutcome",
    "SearchRecord",
    "Settings",
    "SourceStatus",
    "SyncKnowledgeBase",
    "SyncReport",
    "Weights",
    "invalidate_cache",
]

# Imported on first use, so that commands start quickly and a missing extra can be named.
_HOMES = {
    "db_triggers.errors": ["PgfreshError"],
    "retrieval.blocking.knowledge_base": ["SyncKnowledgeBase"],
    "pgfresh": ["invalidate_cache"],
    "retrieval.ingest.document": ["Document"],
    "retrieval.ingest.report": ["IngestReport"],
    "retrieval.knowledge_base": ["KnowledgeBase"],
    "retrieval.models.protocols": ["Embedder", "LanguageModel", "Reranker"],
    "retrieval.outcome": [
        "Attribute",
        "AttributeListing",
        "Evidence",
        "Excerpt",
        "ListedDocument",
        "Listing",
        "Passage",
        "SearchOutcome",
        "SearchRecord",
    ],
    "retrieval.search.conversation": ["Conversation"],
    "retrieval.scoring": ["Weights"],
    "retrieval.search.per_request": ["RetrievalService"],
    "retrieval.settings": ["Settings"],
    "retrieval.sources.status": ["SourceStatus"],
    "retrieval.sources.worker": ["SyncReport"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                if module.startswith("retrieval."):
                    require_extra("search", "Search")
                value = globals()[name] = getattr(import_module(module), name)
                return value
        raise AttributeError(f"module 'retrieval' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
