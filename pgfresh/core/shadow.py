"""Shadow mode for functions and pages: each would-be hit runs after all, and the two results are compared.

Such a result is stored as usual, but under a stamp that is *withheld*, which the rule for a hit never passes.
So the mode costs other hits nothing.
"""

import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed
from pgfresh.core import hit, journal
from pgfresh.core.audits import Auditor, due_if_served, excuse_reply, is_shadowed
from pgfresh.core.calls import Call, run_as
from pgfresh.core.loads import Load
from pgfresh.core.patience import Pace
from pgfresh.core.store import Entry
from pgfresh.values.copies import Keeper, UncopyableError

V = TypeVar("V")

logger = logging.getLogger("pgfresh")

# Whether two results are the same, or `None` if that cannot be told.
Comparer = Callable[[Any, Any], bool | None]


@dataclass(frozen=True)
class Shadow:
    auditor: Auditor
    keeper: Keeper
    same: Comparer
    approve: Callable[[Call[Any], Load], Awaitable[bool]]

    def covers(self, feeds: Iterable[Feed]) -> bool:
        """Whether a result that depends on these listeners is withheld."""
        return self.auditor.shadow or any(map(is_shadowed, feeds))

    def arrive(self, call: Call[Any], load: Load) -> None:
        if self.covers([load.feed]):
            call.joins, load.due = False, due_if_served(load.due)

    async def run(self, call: Call[V], load: Load, entry: Entry[V], pace: Pace) -> V:
        """In place of a hit. The entry stays, so that it is checked for as long as it would be served."""
        load.is_audit, load.steps, is_wrong, began = True, [], None, time.perf_counter()
        load.expire_by(entry.expires)
        event = (observed := journal.current()) and entry.tally and observed.note(entry.tally, "would hit")
        try:
            value = await run_as(load, call.load)
            pace.note(ran := time.perf_counter() - began - load.overhead)
            self.auditor.count_saving(load.parent, ran=ran, looked_up=began - load.started)
            if await self.approve(call, load):
                is_wrong = await self._judge(entry, value, call.waiter)
        finally:
            self.auditor.count(is_wrong=is_wrong)
        excuse_reply(before=load.due, after=hit.current().due(load.feed))
        if event:
            journal.tell_verdict(event, is_wrong, ran)
        if is_wrong:
            entry.expires = -math.inf
            logger.error(
                "Shadow mode found that %s gives another result than its cached one, though no table that "
                "it is known to read has changed. Look for a table that it does not name, the clock, "
                "randomness, a global or another service.",
                load.name,
            )
        load.pass_steps_on()
        return value

    async def _judge(self, entry: Entry[Any], actual: object, waiter: Waiter) -> bool | None:
        """`None` if the results cannot be compared, or if something else explains a difference."""
        try:
            kept, copy = self.keeper(actual)  # so that both have been through the same copying
        except UncopyableError:
            return None
        if (is_same := self.same(entry.read(), copy(kept) if copy else kept)) is not False:
            return False if is_same else None
        stamp = entry.stamp
        for feed in stamp.generations:
            await waiting.catch_up(feed, waiter)
        is_heard = all(feed.freshness.leased() for feed in stamp.generations)
        return True if is_heard and stamp.stands() else None
