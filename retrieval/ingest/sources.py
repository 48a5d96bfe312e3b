"""Where documents come from: paths, or `Document`s that a program made."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.ingest.document import Document, digest, storable
from retrieval.ingest.readers import FileReader, Found, UnparsedDocument

Input = str | os.PathLike[str] | Document | Iterable[Document] | AsyncIterable[Document]

PYTHON = "python"
# A batch is written in one transaction, which has to stay under the 256 entities that a trigger names.
BATCH = 56
BATCH_SIZE = 2_000_000

_Part = Iterator[Found] | AsyncIterable[Document]


class IngestSource(NamedTuple):
    name: str
    """Stored with each document. Only this source may change or prune them."""
    parts: Sequence[_Part]

    async def batches(self) -> AsyncIterator[list[Found]]:
        """Whatever may block is read in a worker thread."""
        items = itertools.chain.from_iterable(part for part in self.parts if isinstance(part, Iterator))
        while batch := await asyncio.to_thread(_take, items):
            yield batch
        for stream in (part for part in self.parts if not isinstance(part, Iterator)):
            async for document in stream:
                batch.append(_unparsed(document))
                if _is_full(batch):
                    yield batch
                    batch = []
        if batch:
            yield batch


def sources(inputs: Iterable[Input], name: str | None, reader: FileReader) -> list[IngestSource]:
    """Inputs of one name form one source, so that pruning sees them all."""
    parts: dict[str, dict[object, _Part]] = {}
    for number, given in enumerate(inputs):
        if isinstance(given, str | os.PathLike):
            path = storable(os.path.realpath(given))
            parts.setdefault(name or path, {})[path] = reader.read(given)
        elif isinstance(given, AsyncIterable) and not isinstance(given, Iterable):
            parts.setdefault(name or PYTHON, {})[number] = given
        else:
            parts.setdefault(name or PYTHON, {})[number] = _each_unparsed(given)
    return [IngestSource(key, list(items.values())) for key, items in parts.items()]


def _each_unparsed(given: Document | Iterable[Document]) -> Iterator[UnparsedDocument]:
    # A generator, so that even starting to iterate, which may run a query, happens in the worker thread.
    yield from map(_unparsed, given if isinstance(given, Iterable) else [given])


def _unparsed(document: Document) -> UnparsedDocument:
    if not isinstance(document, Document):
        raise InputError(
            f"ingest takes paths, Documents and iterables of Documents, not a {type(document).__name__} "
            "there. For a list of paths, write ingest(*paths)."
        )
    key = document.key
    return UnparsedDocument(key, key, None, digest(document), partial(_same, document), len(document.text))


def _same(document: Document) -> Document:
    return document


def _take(items: Iterator[Found]) -> list[Found]:
    batch = []
    for item in items:
        batch.append(item)
        if _is_full(batch):
            break
    return batch


def _is_full(batch: Sequence[Found]) -> bool:
    sizes = (item.size for item in batch if isinstance(item, UnparsedDocument))
    return len(batch) == BATCH or sum(sizes) >= BATCH_SIZE


def owner(source: str, holder: str | None, entry: UnparsedDocument) -> str | None:
    """Whose the key is once `source` has written it, or `None` if it must stay as `holder` has it.

    A file may be ingested both alone and with its folder. The folder then owns it, and can prune it.
    """
    if holder is None or holder == source:
        return holder
    if str(Path(holder, entry.key)) == source:
        return holder
    if Path(holder).is_relative_to(source) and holder == os.path.realpath(entry.file):
        return source
    return None
