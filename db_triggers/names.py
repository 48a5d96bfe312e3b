"""Table names as SQL reads them, and quoting that keeps text as text."""

import itertools
import re
import string
from typing import NamedTuple, Self

from db_triggers.errors import InputError

_PART = r'(?:"(?:[^"\x00]|"")+"|[^\W\d][\w$]*)'
_TABLE = re.compile(rf"(?:({_PART})\.)?({_PART})")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# Drivers and migration tools read % and :name as placeholders, even inside a string.
_UNSAFE = re.compile(r"[\\%\x00-\x1f]|:(?=\w)")


class TableName(NamedTuple):
    """Without a schema, the name is looked up on the `search_path`."""

    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _TABLE.fullmatch(text.strip()) if isinstance(text, str) else None
        if match is None:
            raise InputError(
                f"{text!r} is not a table name. Write it as in SQL: "
                'products, shop.products or shop."Order Items".'
            )
        schema, name = match.groups()
        return cls(_unquote(schema) if schema else None, _unquote(name))

    @property
    def sql(self) -> str:
        return ".".join(identifier(part) for part in self if part is not None)

    def __str__(self) -> str:
        """The shortest spelling that `parse` reads back."""
        return ".".join(
            part if re.fullmatch(r"[a-z_][a-z0-9_]*", part) else identifier(part)
            for part in self
            if part is not None
        )


def _unquote(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part.translate(_ASCII_LOWER)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    escaped, count = _UNSAFE.subn(lambda match: f"\\u{ord(match[0]):04x}", text.replace("'", "''"))
    return f"E'{escaped}'" if count else f"'{escaped}'"


def dollar_quoted(text: str) -> str:
    """For code of our own, which stays readable this way."""
    quote = next(quote for n in itertools.count() if (quote := f"$pgfresh{n or ''}$") not in text + "$")
    return f"{quote}{text}{quote}"
