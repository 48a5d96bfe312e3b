"""What a notification says, and how a Python value is spelled in one."""

import hashlib
import json
from typing import NamedTuple
from uuid import UUID

CHANNEL = "kb_published"


class Change(NamedTuple):
    """A write to `table`: to rows whose `column` is `value` or, without those, to any."""

    table: str
    column: str | None = None
    value: str | None = None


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


def scope_value(column_type: str | None, value: object) -> str | None:
    """What the trigger sends for rows equal to `value`, or `None` if we cannot be sure."""
    match column_type:
        case "smallint" | "integer" | "bigint" if type(value) is int:
            return str(value)
        case "uuid" if isinstance(value, UUID):
            return str(value)
        case "text" | "character varying" if type(value) is str and not value.endswith(" "):
            return hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()[:32]
    return None
