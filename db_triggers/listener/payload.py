"""What a notification says."""

import json

from db_triggers.freshness.changes import Change

CHANNEL = "kb_published"


def parse(payload: str) -> Change | None:
    """`None` means that anything may have changed: the payload is empty or not understood."""
    try:
        fields = json.loads(payload)
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"v": 1, "table": str(table), "column": str(column), "value": str(value)} if "." in table:
            return Change(table, column, value)
        case {"v": 1, "table": str(table)} if "." in table:
            return Change(table)
    return None
