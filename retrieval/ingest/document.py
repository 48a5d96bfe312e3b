"""A document on its way into the knowledge base, and a reason why one did not get there."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from decimal import Decimal
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, get_args
from uuid import UUID

from db_triggers.errors import InputError

Format = Literal["markdown", "text", "html"]

MAX_KEY = 500
MAX_TITLE = 1_000
MAX_ENTITY_TYPE = 100
MAX_TEXT = 20_000_000
MAX_ATTRIBUTES = 1_000_000
MAX_DEPTH = 32

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_IN_NAMES = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Document:
    """Raises `InputError` for what cannot be stored.

    Postgres refuses NUL and lone surrogates, so the first is dropped and the second becomes U+FFFD, except
    in a key, which must stay as given. `attributes` is copied; dates, UUIDs and decimals become strings.
    A key that is an integer or a UUID becomes a string too, and a title of `None` an empty one.
    """

    key: str
    title: str
    text: str
    _: KW_ONLY
    entity_type: str = "document"
    attributes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    format: Format = "markdown"

    if TYPE_CHECKING:
        # The arguments are of wider types than the fields that they become.
        def __init__(
            self,
            key: str | int | UUID,
            title: str | None,
            text: str,
            *,
            entity_type: str = ...,
            attributes: Mapping[str, Any] = ...,
            format: Format = ...,  # noqa: A002
        ) -> None: ...

    def __post_init__(self) -> None:
        if isinstance(self.key, Integral | UUID) and not isinstance(self.key, bool):
            object.__setattr__(self, "key", str(self.key))
        if self.title is None:
            object.__setattr__(self, "title", "")
        check_name("key", self.key, MAX_KEY)
        check_name("entity type", self.entity_type, MAX_ENTITY_TYPE)
        _check_string("title", self.title, MAX_TITLE)
        _check_string("text", self.text, MAX_TEXT)
        if self.format not in get_args(Format):
            raise InputError(f"The format {self.format!r} is unknown; use markdown, text or html.")
        if not isinstance(self.attributes, Mapping):
            raise InputError("The attributes are not a mapping; give names with their values.")
        object.__setattr__(self, "title", " ".join(storable(self.title).split()))
        object.__setattr__(self, "text", storable(self.text).replace("\r\n", "\n").replace("\r", "\n"))
        object.__setattr__(self, "attributes", storable_attributes(self.attributes))


def digest(document: Document) -> str:
    """Of every field."""
    values = [getattr(document, each.name) for each in fields(document)]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Problem:
    """Input that could not be read. Without a `key`, any document of the source may have been in it."""

    file: str
    line: int | None
    message: str
    key: str | None = None

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return _NOT_IN_NAMES.sub("\ufffd", f"{place}: {self.message}")


def storable(text: str) -> str:
    text = text.replace("\0", "")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def storable_attributes(attributes: Mapping[str, Any]) -> Any:
    return _JsonCopier().copy(attributes)


def check_name(what: str, name: str, limit: int) -> None:
    _check_string(what, name, limit)
    if not name.strip():
        raise InputError(f"The {what} is empty; give one.")
    if _NOT_IN_NAMES.search(name):
        raise InputError(f"The {what} {name!r} has a control character or invalid Unicode; rename it.")


def _check_string(what: str, value: object, limit: int) -> None:
    if not isinstance(value, str):
        raise InputError(f"The {what} is of type {type(value).__name__}; give a string.")
    if len(value) > limit:
        raise InputError(f"The {what} has {len(value):,} characters; keep it to {limit:,}.")


class _JsonCopier:
    """Counts as it copies, because a few lines of YAML aliases can stand for gigabytes."""

    def __init__(self) -> None:
        self._room = MAX_ATTRIBUTES

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._room -= 1 + (len(value) if isinstance(value, str) else 0)
        if self._room < 0:
            raise InputError(f"The attributes exceed {MAX_ATTRIBUTES:,} characters; move some to the text.")
        if depth > MAX_DEPTH:
            raise InputError(f"The attributes nest more than {MAX_DEPTH} deep; flatten them.")
        match value:
            case str():
                return storable(value)
            case float() if not math.isfinite(value):
                raise InputError(f"An attribute is {value}, which JSON cannot hold; use null or a string.")
            case None | int() | float():
                return value
            case datetime.date() | datetime.time():
                return value.isoformat()
            case UUID() | Decimal():
                return str(value)
            case Mapping():
                return {self.copy(str(name)): self.copy(item, depth + 1) for name, item in value.items()}
            case list() | tuple():
                return [self.copy(item, depth + 1) for item in value]
        raise InputError(f"An attribute is of type {type(value).__name__}; use values that JSON can hold.")
