"""What a search returns. Immutable all the way down, so that one outcome can serve every caller."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """The best passage of one entity."""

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
    """The evidence as text for a prompt, within the character budget."""
    degraded: bool = False
    """A model failed, so this was ranked without it."""
    already_seen: bool = False
    message: str | None = None
    """What to tell an agent when there is no evidence to give."""
    trace: tuple[Step, ...] = ()


Layer = Literal["cache", "semantic", "database"]


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchRecord:
    """One call of `search`, as a recorder gets it."""

    query_text: str
    outcome: SearchOutcome
    layer: Layer
    seconds: float
