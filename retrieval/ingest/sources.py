"""Where documents come from: paths, or `Document`s that a program made."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.ingest.document import Document, Problem, storable
from retrieval.ingest.readers import Entry, ReadOptions, read

Input = str | os.PathLike[str] | Document | Iterable[Document]

PYTHON = "python"


class Source(NamedTuple):
    name: str
    """Stored with each document. Only this source may change or prune them."""
    items: Iterator[Entry | Problem]


def sources(
    inputs: Iterable[Input], name: str | None, options: ReadOptions, progress: Callable[[int], object]
) -> list[Source]:
    """Inputs of one name form one source, so that pruning sees them all."""
    parts: dict[str, dict[object, Iterator[Entry | Problem]]] = {}
    for number, given in enumerate(inputs):
        if isinstance(given, str | os.PathLike):
            path = storable(os.path.realpath(given))
            parts.setdefault(name or path, {})[path] = read(given, options, progress=progress)
        else:
            parts.setdefault(name or PYTHON, {})[number] = _entries(given)
    return [Source(key, itertools.chain(*items.values())) for key, items in parts.items()]


def _entries(given: Document | Iterable[Document]) -> Iterator[Entry]:
    for document in given if isinstance(given, Iterable) else [given]:
        if not isinstance(document, Document):
            raise InputError(
                f"ingest takes paths, Documents and iterables of Documents, not a {type(document).__name__} "
                "there. For a list of paths, write ingest(*paths)."
            )
        yield Entry(document.key, document.key, None, document.fingerprint, partial(_same, document))


def _same(document: Document) -> Document:
    return document


def holds(source: str, holder: str | None, entry: Entry) -> bool:
    """Whether `source` may write a key that `holder` has. One file of an ingested folder may."""
    return holder == source or (holder is not None and str(Path(holder, entry.key)) == source)
