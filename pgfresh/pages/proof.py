"""Compares two renders from the same key. No I/O.

A page is stored only once it has repeated. That keeps out nonces, request ids and random picks.
"""

import enum
import math
import time
from array import array
from dataclasses import dataclass

from pgfresh.core.loads import Load
from pgfresh.functions.times import without_times
from pgfresh.pages.contents import digest
from pgfresh.pages.page import Page

# The clock behind `time.strftime` and `time.localtime` lags by up to a tick of the kernel.
_COARSE_CLOCK = 0.02


class Verdict(enum.Enum):
    SAME = enum.auto()
    DIFFERENT = enum.auto()
    """Though it read the same."""
    UNKNOWN = enum.auto()


@dataclass(slots=True)
class Render:
    output: bytes | None
    """A digest of all that a hit would repeat. `None` if it could not be stored."""
    reads: array | None  # type: ignore[type-arg]  # it takes no parameter before Python 3.12
    """Hashes, in turn of something that it read and of what that gave. `None` if some may be lacking."""
    seconds: range
    """Those of the wall clock that it may have read."""
    shows_the_time: bool
    template: str | None
    expires: float = math.inf
    """When its page would have expired. A different page after that is not held against the view."""

    @classmethod
    def of(cls, page: Page | None, load: Load, began: float) -> "Render":
        """`began` is by the wall clock."""
        reads = None if load.spoiled or load.outdated() else _reads(load)
        seconds = range(int(began - _COARSE_CLOCK), int(time.time()) + 1)
        if page is None:
            return cls(None, reads, seconds, False, None)
        output = digest(page.body_digest, page.headers, page.effects, page.left)
        return cls(output, reads, seconds, _shows_the_time(page, seconds), page.template)

    def is_too_soon_after(self, earlier: "Render") -> bool:
        return earlier.shows_the_time and self.seconds.start < earlier.seconds.stop

    def compare(self, earlier: "Render") -> Verdict:
        if self.output == earlier.output:
            return Verdict.SAME
        if self.reads is None or earlier.reads is None:
            return Verdict.UNKNOWN
        # Other statements are no excuse: with the same rows until then, it must have chosen them by chance.
        ours, theirs = _replies(self.reads), _replies(earlier.reads)
        is_excused = any(theirs.get(question, replies) != replies for question, replies in ours.items())
        return Verdict.UNKNOWN if is_excused else Verdict.DIFFERENT


def _reads(load: Load) -> array:  # type: ignore[type-arg]
    hashes = array("q")
    for step in load.steps:
        hashes.extend([hash((step.sql, without_times(step.parameters))), hash(step.reply.digest)])
    for each in load.untraced.copy():
        hashes.extend([hash(each), each.feed.freshness.last_change(each.table, each.scope)])
    return hashes


def _replies(reads: array) -> dict[int, set[int]]:  # type: ignore[type-arg]
    replies: dict[int, set[int]] = {}
    for question, reply in zip(reads[::2], reads[1::2], strict=True):
        replies.setdefault(question, set()).add(reply)
    return replies


def _shows_the_time(page: Page, seconds: range) -> bool:
    """Whether it seems to have the present in whole seconds, which two quick renders would agree on."""
    if page.header("expires") or page.header("date"):
        return True
    spellings = set()
    for second in seconds[-6:]:
        spellings.add(b"%d" % second)
        # Time zones differ by quarters of an hour.
        spellings |= {b":%02d:%02d" % divmod((second + zone) % 3600, 60) for zone in range(0, 3600, 900)}
    texts = [*page.parts, repr(page.headers).encode()]
    return any(spelling in text for text in texts for spelling in spellings)
