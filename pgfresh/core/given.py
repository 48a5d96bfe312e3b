"""What a request has been given before its view runs, such as the user's row. No I/O.

The view can reach all of that with no statement to show it, so a page's key has a digest of each part.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from pgfresh.core.refusals import Refusal
from pgfresh.core.store import Entry
from pgfresh.values.digests import digest_of

MAX_REPLIES = 100

_TOO_MANY = Refusal(
    f"its request runs more than {MAX_REPLIES} statements before the view", label="earlier-reads"
)
_UNFOLLOWED = Refusal(
    "its request read something before the view that pgfresh cannot follow",
    "Attach every engine that middleware and dependencies use, and keep their results small.",
    "earlier-reads",
)


class Name(NamedTuple):
    """One input of a page, such as `Name("cookie", "theme")`."""

    kind: str
    key: Hashable
    reader: str | None = None
    """The function that read it, where that decides whether it counts."""


class Given:
    def __init__(self) -> None:
        self.parts: dict[Name, object] = {}
        self.is_collecting = True
        """False while the view runs, as its trace answers for what it reads, and afterwards."""
        self.refusal: Refusal | None = None
        self.caches: dict[object, None] = {}
        """The query caches that its statements went through."""

    def note_reply(self, digest: object) -> None:
        """For a statement's rows, or a cached function's result. `None` is one that has no digest."""
        if digest is None:
            self.miss_something()
        elif (number := sum(name.kind == "rows" for name in list(self.parts))) >= MAX_REPLIES:
            self.refuse(_TOO_MANY)
        elif self.parts.setdefault(Name("rows", number), digest) is not digest:
            self.note_reply(digest)  # another thread took that number

    def note_result(self, entry: Entry[Any]) -> None:
        entry.digest = entry.digest or digest_of(entry.read()) or str(entry.loaded).encode()
        self.note_reply(entry.digest)

    def refuse(self, refusal: Refusal) -> None:
        """The request gets no hit, and its page is not stored."""
        self.refusal = self.refusal or refusal

    def miss_something(self) -> None:
        """The request has read what has no digest."""
        if self.is_collecting:
            self.refuse(_UNFOLLOWED)
