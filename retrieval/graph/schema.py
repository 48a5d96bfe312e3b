"""The graph's tables, as far as Python must agree with the migrations about them."""

from db_triggers import Watch
from db_triggers.names import TableName

WATCHES = (
    Watch("kb_triple"),
    # Not used_at: noting that a plan was useful changes no answer.
    Watch("kb_plan", columns=["template", "plan", "witness", "origin", "retired"]),
)
TRIPLES, PLANS = (TableName.parse(watch.table) for watch in WATCHES)
