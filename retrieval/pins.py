"""The filters that a caller is held to, and the rule that keeps its results out of others' caches. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from db_triggers.errors import InputError
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import warn_once
from retrieval.filters import Filters, OneOf, Range, Restriction, filter_items


class PinnedError(InputError):
    """A pinned caller asked for something that cannot be filtered."""

    def __init__(self) -> None:
        super().__init__(
            "A pinned view can only search, read and list documents, and use semantic caches. For anything "
            "else, use what it was pinned from."
        )


@dataclass(frozen=True, slots=True)
class Pin:
    tests: frozenset[OneOf | Range]
    """All must hold, beside those of a request. So a request can only narrow what it is shown."""

    @classmethod
    def parse(cls, filters: Filters, within: "Pin | None" = None) -> "Pin":
        if not isinstance(filters, Mapping) or not filters:
            raise InputError(f'A pin needs a filter, such as {{"tenant": "acme"}}, not {filters!r:.40}.')
        for name, value in filters.items():
            if value is None:  # usually a tenant that was not looked up
                raise InputError(
                    f"The pin's value for {name!r:.40} is missing. To admit a null, put it in a list."
                )
        tests = frozenset(Restriction.parse(None, filter_items(filters)).filters)
        return cls(tests | within.tests if within else tests)

    def narrow(self, restriction: Restriction) -> Restriction:
        tests = self.tests.union(restriction.filters)
        return restriction._replace(filters=tuple(sorted(tests, key=repr) if len(tests) > 1 else tests))

    def guard_enclosing_caches(self) -> None:
        """Keeps what the caller makes of a result out of any cache whose key may not tell tenants apart."""
        enclosing = enclosing_load()
        for load in enclosing.lineage() if enclosing else ():
            if not load.varies and not (isinstance(load.keyed_by, Pin) and load.keyed_by.tests >= self.tests):
                load.spoil()
                warn_once(
                    f"Not caching {load.name}: it uses a pinned view. Give a cached function vary= with "
                    "the tenant, and take a semantic cache from the view itself."
                )
