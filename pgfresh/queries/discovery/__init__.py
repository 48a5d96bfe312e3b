"""What a statement reads, whether it is pure, and to which rows it is pinned.

`discover` has Postgres parse and rewrite the statement, and judges the tree that it prints. Views,
policies, casts and operators are resolved in that tree. Whatever is not on an allow list is uncacheable.

`TREE_SETTINGS` only prepares the transaction. `discover` itself turns printing on for the one Parse, as
the trees of its own catalog queries would flood the server's log.

The witness is one text, `WITNESS`, for all statements, roles and search paths. So a listener runs one
check however many statements it follows, and any DDL that the witness sees outdates them all.
"""

from pgfresh.queries.discovery.channel import TREE_SETTINGS, WITNESS, Channel
from pgfresh.queries.discovery.clock import mentions_clock
from pgfresh.queries.discovery.findings import Occurrence, Param, Reads, Uncacheable
from pgfresh.queries.discovery.lexing import first_look
from pgfresh.queries.discovery.statement import discover

__all__ = [
    "TREE_SETTINGS",
    "WITNESS",
    "Channel",
    "Occurrence",
    "Param",
    "Reads",
    "Uncacheable",
    "discover",
    "first_look",
    "mentions_clock",
]
