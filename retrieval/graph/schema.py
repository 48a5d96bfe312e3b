"""The graph's tables, as far as Python must agree with the migrations about them."""

from db_triggers.watches.watch import Watch
from retrieval.schema import TRIPLES

# `used_at` is left out, because noting that a plan was useful changes no answer.
PLANS = Watch("kb_plan", columns=["template", "plan", "witness", "origin", "retired"])
WATCHES = (TRIPLES, PLANS)
