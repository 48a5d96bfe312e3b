"""What a statement reads, whether it is pure, and to which rows it is pinned.

`discover` has Postgres parse and rewrite the statement, and judges the tree that it prints. Views,
policies, casts and operators are resolved in that tree. Whatever is not on an allow list is uncacheable.

It usually takes four round trips: to begin, to parse, to look up what the tree names, and to roll back.
"""

from pgfresh.queries.discovery.channel import tree_settings
from pgfresh.queries.discovery.clock import mentions_clock
from pgfresh.queries.discovery.findings import Fixed, Occurrence, Param, Reads, Uncacheable
from pgfresh.queries.discovery.lexing import first_look
from pgfresh.queries.discovery.statement import discover
from pgfresh.queries.discovery.versions import Versions

__all__ = [
    "Fixed",
    "Occurrence",
    "Param",
    "Reads",
    "Uncacheable",
    "Versions",
    "discover",
    "first_look",
    "mentions_clock",
    "tree_settings",
]
