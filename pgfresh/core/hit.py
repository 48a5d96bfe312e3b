"""The test for the usual hit, kept as source text.

A call costs a fifth of a hit, so `@cached` writes this test into each wrapper. `Memo.peek` is compiled
from the same text, which leaves one definition. Names have a prefix so that no argument hides them.
"""

import linecache
import zlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from db_triggers.freshness.generations import Freshness
from pgfresh.core.context import Horizon
from pgfresh.core.store import Entry, Store

# The lease comes before the generation, as it vouches only for changes counted before it was renewed.
TEST = """\
if (
    {precondition}
    (_pg_entry := _pg_find(_pg_key)) is not None
    and (_pg_now := _pg_clock()) < _pg_entry.expires
    and {now} < (_pg_freshness := (_pg_stamp := _pg_entry.stamp).freshness).lease
    and _pg_stamp.generation == _pg_freshness.generation
    and _pg_enclosing() is None
    and not _pg_horizon.behind
):
    _pg_entry.used = _pg_next(_pg_ticks)
    return {result}
"""


class HitTest(NamedTuple):
    store: Store[Any, Any]
    freshness: Freshness
    horizon: Horizon
    enclosing: Callable[[], object]
    """Gives the load, unit of work or `uncached` block that the caller is in. Each needs the full lookup."""

    def lines(self, result: str, preconditions: list[str]) -> list[str]:
        """For the body of a function that has `_pg_key`."""
        now = "_pg_now" if self.store.clock is self.freshness.clock else "_pg_lease_clock()"
        test = TEST.format(precondition="".join(f"{p} and " for p in preconditions), now=now, result=result)
        return [f"    {line}" for line in test.splitlines()]

    def define(self, name: str, lines: list[str], **helpers: object) -> Callable[..., Any]:
        """Compiles `def _pg_defined`, which finds each helper under `_pg_` and the helper's name."""
        helpers |= {
            "find": self.store.glance,
            "clock": self.store.clock,
            "next": next,
            "ticks": self.store.ticks,
            "lease_clock": self.freshness.clock,
            "horizon": self.horizon,
            "enclosing": self.enclosing,
        }
        namespace: dict[str, Any] = {f"_pg_{key}": helper for key, helper in helpers.items()}
        source = "\n".join(lines) + "\n"
        # Tracebacks and debuggers find source text in linecache, which leaves entries with no mtime alone.
        filename = f"<pgfresh wrapper {zlib.crc32(source.encode()):08x}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), namespace)
        defined: Callable[..., Any] = namespace.pop("_pg_defined")
        defined.__code__ = defined.__code__.replace(co_name=name, co_qualname=name)
        return defined

    def as_function(self) -> Callable[[Hashable], Entry[Any] | None]:
        return self.define("peek", ["def _pg_defined(_pg_key):", *self.lines("_pg_entry", [])])
