"""A panel for django-debug-toolbar, which lists a request's hits, misses and rechecks with their reasons."""

import re
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import asdict
from inspect import isawaitable
from typing import Any

from debug_toolbar.panels import Panel

from pgfresh.core import journal

__all__ = ["PgfreshPanel"]

MAX_ROWS = 2000
# A model's list of columns, which would hide the table and the filter.
_COLUMNS = re.compile(r'^SELECT [\w"., ]{40,}? FROM(?= )')
_PLURALS = {"hit": "hits", "would hit": "would hit", "miss": "misses", "recheck": "rechecks"}


class PgfreshPanel(Panel):  # type: ignore[misc]
    """Add "pgfresh.django.toolbar.PgfreshPanel" to `DEBUG_TOOLBAR_PANELS`."""

    title = nav_title = "pgfresh"
    template = "pgfresh/toolbar.html"
    is_async = True
    _events: Sequence[journal.Event] = ()

    @property
    def nav_subtitle(self) -> str:
        return str(self.get_stats().get("summary", ""))

    def process_request(self, request: Any) -> Any:
        with journal.observing() as self._events:
            response = super().process_request(request)
        # Under ASGI the view has yet to run, unless some middleware is synchronous.
        return self._finish(response) if isawaitable(response) else response

    async def _finish(self, response: Awaitable[Any]) -> Any:
        with journal.observing() as self._events:
            return await response

    def generate_stats(self, request: Any, response: Any) -> None:
        counts = Counter[str](event.outcome for event in self._events)
        summary = ", ".join(
            f"{count:,} {outcome if count == 1 else _PLURALS.get(outcome, outcome)}"
            for outcome, count in sorted(counts.items())
        )
        self.record_stats(
            {
                "summary": summary or "No reads",
                "events": [_row(event) for event in self._events[:MAX_ROWS]],
                "left_out": max(0, len(self._events) - MAX_ROWS),
            }
        )


def _row(event: journal.Event) -> dict[str, object]:
    return asdict(event) | {
        "indent": "\N{NO-BREAK SPACE}" * 4 * event.depth,  # a Content-Security-Policy may forbid a style
        "shown": _COLUMNS.sub("SELECT … FROM", event.name),
        "milliseconds": event.seconds and event.seconds * 1000,
    }
