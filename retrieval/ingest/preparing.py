"""Turns documents into drafts that are ready to store: parsed, chunked, linked, embedded and summarised."""

from collections.abc import Sequence
from functools import partial
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncEngine

from db_triggers.errors import InputError
from retrieval.ingest import links
from retrieval.ingest.chunking import ChunkSettings, chunk_document
from retrieval.ingest.derived import DerivedValues, compute_many, fingerprint
from retrieval.ingest.document import MAX_KEY, Document, Problem, storable
from retrieval.ingest.embedding import Embedding
from retrieval.ingest.outline import OutlinedDocument
from retrieval.ingest.readers import UnparsedDocument
from retrieval.ingest.summaries import Summarizer
from retrieval.models.protocols import ModelError
from retrieval.repo.documents import Draft, Stored
from retrieval.schema import content_hash, passage_text
from retrieval.search.model_caches import CachedEmbedder

LINKS_VERSION = 1


class Preparer:
    """For one run. If the embedding model fails, the run goes on without it."""

    def __init__(
        self,
        engine: AsyncEngine,
        chunking: ChunkSettings,
        embedder: CachedEmbedder | None,
        summarizer: Summarizer | None,
        prefix: str,
    ) -> None:
        self.embedding = Embedding(engine, embedder) if embedder else None
        self.summarizer = summarizer
        self.model_error: ModelError | None = None
        self._chunking = chunking
        self._embedder = embedder
        self._links = DerivedValues(engine, "links", {"version": LINKS_VERSION})
        self._prefix = prefix

    def is_current(self, entry: UnparsedDocument, stored: Stored) -> bool:
        return (
            stored.input_hash == content_hash(entry.fingerprint)
            and stored.chunking == self._chunking_hash(fitted=True)
            and not self.needs_summaries(stored)
        )

    def needs_summaries(self, stored: Stored) -> bool:
        return self.summarizer is not None and stored.summarizing != self.summarizer.fingerprint

    def _chunking_hash(self, *, fitted: bool) -> UUID:
        window = self._embedder.name if fitted and self._embedder and self._embedder.fits else None
        return fingerprint({"chunker": self._chunking.fingerprint, "window": window})

    def parse(self, entry: UnparsedDocument) -> tuple[Document, Draft] | Problem:
        """Blocks."""
        document = entry.parse()
        if isinstance(document, Problem):
            return document
        try:
            return document, self._draft(document, entry.fingerprint)
        except InputError as error:
            return Problem(entry.file, entry.line, str(error), entry.key)

    def _draft(self, document: Document, input_fingerprint: str) -> Draft:
        fits = self._embedder.fits if self._embedder and not self.model_error else None
        try:
            chunks = chunk_document(document, self._chunking, fits=fits)
        except ModelError as error:
            self.model_error = error
            return self._draft(document, input_fingerprint)
        omissions = document.outline.omissions if isinstance(document, OutlinedDocument) else []
        return Draft(
            key=self._prefix + document.key,
            title=document.title,
            entity_type=document.entity_type,
            attributes=document.attributes,
            chunks=chunks,
            passages=[content_hash(passage_text(document.title, c.heading, c.content)) for c in chunks],
            input_hash=content_hash(input_fingerprint),
            text_hash=content_hash(links.linking_text(document)),
            chunking=self._chunking_hash(fitted=fits is not None),
            omissions=list(map(storable, omissions)),
        )

    async def derive(self, parsed: Sequence[tuple[Document, Draft]]) -> None:
        """Does the costly steps before the write, so that a document arrives whole."""
        drafts = [draft for _, draft in parsed]
        targets = await compute_many(
            self._links,
            {
                draft.text_hash: (draft.key, partial(links.link_targets, document))
                for document, draft in parsed
            },
        )
        for document, draft in parsed:
            resolved = (links.resolve(target, document.key) for target in targets[draft.text_hash])
            keys = {self._prefix + key for key in resolved if key}
            draft.links = sorted(key for key in keys if len(key) <= MAX_KEY)
        if self.embedding and not self.model_error:
            try:
                await self.embedding.ensure(passages_of(drafts))
            except ModelError as error:
                self.model_error = error
        if self.summarizer:
            await self.summarizer.summarize(drafts)


def passages_of(drafts: Sequence[Draft]) -> dict[UUID, str]:
    return {
        key: passage_text(draft.title, heading, content)
        for draft in drafts
        for key, (heading, content, _) in zip(draft.passages, draft.chunks, strict=True)
    }
