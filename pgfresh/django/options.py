"""Reads the `PGFRESH` setting."""

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import iscoroutinefunction
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from pgfresh.pages.views import PageOptions
from pgfresh.queries.cache import DEFAULT_MAX_BYTES, DEFAULT_TTL
from pgfresh.tables import tables_of

EVERY_APP = "*"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The setting's keys, in lower case."""

    include: Sequence[str] = (EVERY_APP,)
    exclude: Sequence[str] = ()
    scopes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    databases: Sequence[str] | None = None
    listeners: Mapping[str, str | Callable[[], str]] = field(default_factory=dict)
    replicas: Mapping[str, str] = field(default_factory=dict)
    max_staleness: float = 1.0
    strict: bool = True
    audit: float = 0.0
    shadow: bool = False
    max_bytes: int = DEFAULT_MAX_BYTES
    ttl: float = DEFAULT_TTL
    pure: Mapping[str, Sequence[str]] = field(default_factory=dict)
    page_ttl: float | None = None
    page_vary: str | Callable[[], object] | None = None
    page_exempt: Sequence[str] = ()
    page_by_content: Sequence[str] = ()

    @cached_property
    def pages(self) -> PageOptions:
        vary = partial(_call, self.page_vary) if isinstance(self.page_vary, str) else self.page_vary
        return PageOptions().but(self.page_ttl, vary, self.page_exempt, self.page_by_content)


def _call(path: str) -> object:
    """It is imported late, as its module may need the models."""
    return import_string(path)()


def _names(value: Any) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(name, str) for name in value)


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _mapping_to(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and _names([*value]) and all(map(accepts, value.values()))


_LABELS = _names, 'a list of apps and models, such as ["shop", "blog.Post"]'
_DOTTED = (
    lambda value: _names(value) and all(each.strip(".") for each in value),
    'a list of dotted names, such as ["shop.log"]',
)
_SECONDS = lambda value: _number(value) and 0 < value < math.inf, "a positive number of seconds"
_EXPECTED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "INCLUDE": _LABELS,
    "EXCLUDE": _LABELS,
    "SCOPES": (
        _mapping_to(lambda fields: isinstance(fields, list | tuple) and _names(fields)),
        'a list of fields for each model, such as {"shop.Product": ["id", "maker"]}',
    ),
    "DATABASES": (lambda value: value is None or _names(value), 'a list of aliases, such as ["default"]'),
    "LISTENERS": (
        _mapping_to(lambda url: isinstance(url, str) or callable(url)),
        'a URL for each alias, such as {"default": "postgresql://host/shop"}',
    ),
    "REPLICAS": (
        _mapping_to(lambda alias: isinstance(alias, str)),
        'the primary of each replica, such as {"replica": "default"}',
    ),
    "STRICT": (lambda value: isinstance(value, bool), "True or False"),
    "AUDIT": (lambda value: _number(value) and 0 <= value <= 1, "a share of hits, from 0 to 1"),
    "SHADOW": (lambda value: isinstance(value, bool), "True or False"),
    "MAX_BYTES": (lambda value: type(value) is int and value > 0, "a positive whole number of bytes"),
    "MAX_STALENESS": _SECONDS,
    "TTL": _SECONDS,
    "PAGE_TTL": _SECONDS,
    "PAGE_VARY": (
        lambda value: isinstance(value, str) or (callable(value) and not iscoroutinefunction(value)),
        "a plain function with no arguments, or its dotted name",
    ),
    "PAGE_EXEMPT": _DOTTED,
    "PAGE_BY_CONTENT": _DOTTED,
    "PURE": (_mapping_to(_names), 'the tables that each function reads, such as {"tax": ["tax_rates"]}'),
}


def read_options() -> Options:
    """Raises `InputError` for the first mistake. No message quotes a value, which may hold a password."""
    given = getattr(settings, "PGFRESH", {})
    if not isinstance(given, Mapping):
        raise InputError('PGFRESH must be a dictionary, such as {"EXCLUDE": ["jobs"]}.')
    for key, value in given.items():
        if key not in _EXPECTED:
            close = difflib.get_close_matches(str(key).upper(), _EXPECTED, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Its keys are {', '.join(_EXPECTED)}."
            raise InputError(f"PGFRESH has no key {key!r}. {remedy}")
        accepts, expected = _EXPECTED[key]
        if not accepts(value):
            raise InputError(f"PGFRESH[{key!r}] must be {expected}.")

    options = Options(**{key.lower(): value for key, value in given.items()})
    replicated = (*options.replicas, *options.replicas.values())
    for alias in (*(options.databases or ()), *options.listeners, *replicated):
        if alias not in settings.DATABASES:
            known = ", ".join(settings.DATABASES)
            raise InputError(f"PGFRESH names the database {alias!r}, but DATABASES has only {known}.")
    for alias in options.replicas.keys() & options.replicas.values():
        raise InputError(f"PGFRESH['REPLICAS'] has {alias!r} as both a replica and a primary.")
    for url in options.listeners.values():
        if isinstance(url, str):
            Dsn.parse(url)
    for tables in options.pure.values():
        for table in tables:
            tables_of(table)
    return options
