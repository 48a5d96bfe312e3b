"""Where documents come from: paths, or `Document`s that a program made."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.ingest.document import Document, Problem, digest, storable
from retrieval.ingest.readers import ReadOptions, UnparsedDocument, read

Input = str | os.PathLike[str] | Document | Iterable[Document]

PYTHON = "python"
# A batch is written in one transaction, which has to stay under the 256 entities that a trigger names.
BATCH = 56
BATCH_SIZE = 2_000_000


class IngestSource(NamedTuple):
    name: str
    """Stored with each document. Only this source may change or prune them."""
    items: Iterator[UnparsedDocument | Problem]


def sources(
    inputs: Iterable[Input], name: str | None, options: ReadOptions, progress: Callable[[int], object]
) -> list[IngestSource]:
    """Inputs of one name form one source, so that pruning sees them all."""
    parts: dict[str, dict[object, Iterator[UnparsedDocument | Problem]]] = {}
    for number, given in enumerate(inputs):
        if isinstance(given, str | os.PathLike):
            path = storable(os.path.realpath(given))
            parts.setdefault(name or path, {})[path] = read(given, options, progress=progress)
        else:
            parts.setdefault(name or PYTHON, {})[number] = _entries(given)
    return [IngestSource(key, itertools.chain(*items.values())) for key, items in parts.items()]


def _entries(given: Document | Iterable[Document]) -> Iterator[UnparsedDocument]:
    for document in given if isinstance(given, Iterable) else [given]:
        if not isinstance(document, Document):
            raise InputError(
                f"ingest takes paths, Documents and iterables of Documents, not a {type(document).__name__} "
                "there. For a list of paths, write ingest(*paths)."
            )
        key = document.key
        yield UnparsedDocument(key, key, None, digest(document), partial(_same, document), len(document.text))


def _same(document: Document) -> Document:
    return document


def take(items: Iterator[UnparsedDocument | Problem]) -> list[UnparsedDocument | Problem]:
    """The next batch. Blocks."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += item.size if isinstance(item, UnparsedDocument) else 0
        if len(batch) == BATCH or size >= BATCH_SIZE:
            break
    return batch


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
