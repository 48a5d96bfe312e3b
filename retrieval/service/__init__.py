"""Search with its caches around it."""

from retrieval.service.per_request import RetrievalService

__all__ = ["RetrievalService"]
