"""The knowledge base's tables, as far as Python must agree with the migrations about them."""

import hashlib
from collections.abc import Iterable
from uuid import UUID

from db_triggers.watches.watch import Watch

DEFAULT_ENTITY_TYPE = "document"

QUEUE = Watch("kb_source_queue", scope="entity_id")
# Changes when a source's table does in a way that no trigger sees. It is empty while there is no source.
SOURCES_WITNESS = "SELECT kb_source_witness()"

# Every table that a search reads, except those that only change together with one of these.
WATCHES = (
    Watch("kb_entity", where={"status": "published"}, scope="id"),
    # Drafts' chunks too: staying silent for them would race with a concurrent publish.
    Watch("kb_chunk", scope="entity_id"),
    Watch("kb_blocked", scope="entity_id"),
    Watch("kb_summary", scope="entity_id"),
    # By content, not entity: a trigger could not see a concurrent chunk that is about to use the vector.
    Watch("kb_vector", scope="content_hash"),
    Watch("kb_statistics"),
    QUEUE,
)
TRIPLES = Watch("kb_triple")


def content_hash(text: str) -> UUID:
    """The same as `kb_hash` in SQL."""
    return UUID(bytes=hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16])


def passage_text(title: str, heading: str, content: str) -> str:
    """The same as `kb_passage_text` in SQL."""
    return "\n".join(part for part in (title, heading, content) if part)


def outline(passages: Iterable[UUID]) -> str:
    """Stands for a whole document. Its hash is the key of the document's summary, here and in SQL."""
    return " ".join(map(str, passages))
