"""Entities and passages as the database would give them, for the stages that do no I/O."""

from retrieval.repo.passages import StoredEntity, StoredPassage
from retrieval.repo.search import Features
from retrieval.schema import content_hash


def passage(counts, vector=None, *, position=0, content="", heading="", page=None):
    features = Features(counts, 10, vector)
    return StoredPassage(position, position, page, heading, content, content_hash(content), None, features)


def entity(number, *passages, title="", type_terms=()):
    return StoredEntity(number, f"doc{number}", title, "document", None, "{}", type_terms, None, passages)
