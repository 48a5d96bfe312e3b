"""What a search returns. Immutable all the way down, so that one outcome can serve every caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from retrieval.attributes import NO_ATTRIBUTES


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage:
    """One chunk of a document, and where it stands."""

    heading: str
    content: str
    position: int
    """In its document. `KnowledgeBase.read(key, around=position)` gives its surroundings."""
    page: int | None = None
    """Where it starts in a PDF, counted from 1."""
    score: float = 0.0
    """For the query, if it was found by one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """One entity. `heading`, `content`, `score` and `summary` are those of its best passage."""

    entity_id: int
    key: str
    title: str
    heading: str
    content: str
    score: float
    """From 0 to 1, plus what rules added."""
    reasons: tuple[str, ...]
    entity_type: str
    source: str | None
    summary: str | None = None
    document_summary: str | None = None
    passages: tuple[Passage, ...] = ()
    """Its best passage and the others that the context holds, in reading order."""
    attributes: Mapping[str, Any] = field(default_factory=lambda: NO_ATTRIBUTES, hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Excerpt:
    """A stretch of one document, or all of it."""

    entity_id: int
    key: str
    title: str
    entity_type: str
    source: str | None
    attributes: Mapping[str, Any] = field(hash=False)
    passages: tuple[Passage, ...]
    """In reading order."""
    next_offset: int | None
    """The `offset` that reads on, or `None` at the end of the document."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedDocument:
    """A document without its text. `KnowledgeBase.read(key)` gives that."""

    entity_id: int
    key: str
    title: str
    entity_type: str
    source: str | None
    attributes: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    """One page of documents, in the order of their keys."""

    documents: tuple[ListedDocument, ...]
    next_offset: int | None
    """The `offset` of the next page, or `None` after the last."""
    incomplete: bool
    """A document that may belong in this list is hidden until its source is synced."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Attribute:
    """An attribute that filters can test, and what the documents have in it."""

    name: str
    """As a filter takes it, with dots if it is nested."""
    documents: int
    """How many have it."""
    distinct_values: int
    values: tuple[str | int | float | bool | None, ...]
    """The commonest first: at most 20, and none of over 200 characters."""
    lowest: int | float | str | None
    highest: int | float | str | None
    """Set if it holds numbers or dates, so that a range can test it. A date is in UTC."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AttributeListing:
    """What some documents can be filtered on."""

    attributes: tuple[Attribute, ...]
    """The commonest first."""
    incomplete: bool
    """A document that may count in this list is hidden until its source is synced."""


@dataclass(frozen=True, slots=True)
class Step:
    """One line of a trace. `detail` is for people to read, and its wording may change."""

    stage: str
    detail: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchOutcome:
    found: bool
    """Whether the knowledge base has anything relevant, even if the conversation has seen it all."""
    evidence: tuple[Evidence, ...] = ()
    context: str = ""
    """The best passages of all the evidence as text for a prompt, within the character budget."""
    degraded: bool = False
    """A model failed, so this was ranked without it."""
    already_seen: bool = False
    message: str | None = None
    """What to tell an agent when the evidence is weak or missing, or the search has more to say."""
    trace: tuple[Step, ...] = ()
    weak: bool = False
    """Something was found, but it is unlikely to answer."""
    unknown_terms: tuple[str, ...] = ()
    """The query's words, as typed, that no document has. Only documents that pass the filters count."""
    corrections: Mapping[str, str] = field(default_factory=lambda: NO_ATTRIBUTES, hash=False)
    """For some of the unknown words, the near spelling that was searched for instead."""
    incomplete: bool = False
    """A document that could have answered is hidden until its source is synced."""


Layer = Literal["cache", "semantic", "database"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchRecord:
    """One call of `search`, as a recorder gets it."""

    query_text: str
    outcome: SearchOutcome
    layer: Layer
    seconds: float
