"""A write as every transport reports it, and how a Python value is spelled as a scope."""

import hashlib
from typing import NamedTuple
from uuid import UUID


class Change(NamedTuple):
    """A write to `table`: to rows whose `column` is `value` or, without those, to any."""

    table: str
    column: str | None = None
    value: str | None = None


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
