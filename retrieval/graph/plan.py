"""Plans and answers. Immutable all the way down, so that one answer can serve every caller."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from retrieval.outcome import Step

MAX_HOPS = 3
MAX_CONSTRAINTS = 3
INVERSE = "^"  # as in SPARQL's paths


class Triple(NamedTuple):
    subject: str
    relation: str
    object: str


@dataclass(frozen=True, slots=True, order=True)
class Hop:
    """From subject to object, or with `inverse` from object to subject."""

    relation: str
    inverse: bool = False

    def __str__(self) -> str:
        return INVERSE * self.inverse + self.relation


@dataclass(frozen=True, slots=True)
class Constraint:
    """Of the entities reached after so many hops, keeps those from which `hop` leads to `value`."""

    after: int
    hop: Hop
    value: str

    def __str__(self) -> str:
        return f"[{self.hop} = {self.value}]"


@dataclass(frozen=True, slots=True)
class Plan:
    """A path through the graph from the entity that a question is about."""

    topic: str
    hops: tuple[Hop, ...] = ()
    constraints: tuple[Constraint, ...] = ()

    def __str__(self) -> str:
        parts = [self.topic]
        for done, hop in enumerate(self.hops, 1):
            parts += [f"-> {hop}", *(str(test) for test in self.constraints if test.after == done)]
        return " ".join(parts)


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    question: str
    found: bool = False
    values: tuple[str, ...] = ()
    """Spelled as stored. First come those that most paths lead to."""
    plan: Plan | None = None
    triples: tuple[Triple, ...] = ()
    """The facts that lead from the topic to the values."""
    capped: bool = False
    """A cap on rows or time was reached, so there may be more than was found."""
    degraded: bool = False
    """A model failed, so this was planned without it."""
    trace: tuple[Step, ...] = field(default=(), compare=False)


# These are functions because users get hops and plans, whose methods would be public for good.


def reverse(hop: Hop) -> Hop:
    return Hop(hop.relation, not hop.inverse)


def triple_of(hop: Hop, source: str, target: str) -> Triple:
    """The stored fact by which the hop leads from `source` to `target`."""
    return Triple(target, hop.relation, source) if hop.inverse else Triple(source, hop.relation, target)


def extend(plan: Plan, move: Hop | Constraint) -> Plan:
    if isinstance(move, Hop):
        return replace(plan, hops=(*plan.hops, move))
    return replace(plan, constraints=(*plan.constraints, move))
