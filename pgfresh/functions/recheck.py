"""Asks a function's statements again when its result is in doubt. If none gives other rows, it stands."""

import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.guard import Guard
from pgfresh.connections.handles import Repeat
from pgfresh.core import hit, journal
from pgfresh.core.loads import Load
from pgfresh.core.refusals import RefusedError
from pgfresh.core.store import Entry
from pgfresh.core.traces import Read, Step, Trace, has_changed
from pgfresh.functions.results import Results
from pgfresh.functions.times import at_present
from pgfresh.interruptions import raise_if_signalled

logger = logging.getLogger("pgfresh")

# Writes may put statements in doubt as fast as they are asked.
MAX_PASSES = 3


async def recheck(results: Results, guard: Guard, waiter: Waiter, entry: Entry[Any], load: Load) -> bool:
    """The `revalidate` of a function that learns its tables. It leaves the new trace in `load`."""
    trace = entry.trace
    if trace is None or has_changed(trace.rest) or not results.may_recheck():
        return False
    before, load.is_recheck = load.untraced.copy(), True
    event = (observed := journal.current()) and observed.note_recheck(entry, load)
    try:
        async with AsyncExitStack() as connections:
            renewed = await _Recheck(load, guard, waiter, connections).run(trace, entry)
    except Exception as error:  # the function will meet it too, if it is not ours alone
        raise_if_signalled(error)
        if not isinstance(error, RefusedError) and guard.has_lost_a_transaction():
            raise  # the function could report only the aftermath, such as a transaction that is invalid
        logger.debug("A recheck of %s failed: %s", load.name, type(error).__name__)
        renewed = None
    load.is_recheck = False
    results.count_recheck(saved=renewed is not None)
    if event:
        event.reason += " Its statements gave the same rows." if renewed else " Its result may have changed."
    if renewed is None:
        entry.trace = None
    load.retrace(renewed or Trace(rest=before))
    return renewed is not None


class _Recheck:
    def __init__(self, load: Load, guard: Guard, waiter: Waiter, connections: AsyncExitStack) -> None:
        self._load = load
        self._guard = guard
        self._waiter = waiter
        self._connections = connections
        self._repeats: dict[object, Repeat] = {}

    async def run(self, trace: Trace, entry: Entry[Any]) -> Trace | None:
        """A reply can show a write that the listener has yet to report. So the steps that were passed over
        after it count only if they still stand once the listener has caught up."""
        self._load.had_hits = True
        steps = list(trace.steps)
        for _ in range(MAX_PASSES):
            trusted, due, replied = [trace.rest], self._load.due, self._load.due
            for position, step in enumerate(steps):
                if not step.in_doubt():
                    trusted.append(step.reply.read)
                    due = replied
                elif (asked := await self._ask(step, replied)) and _is_same(asked, step):
                    steps[position], replied = asked, max(replied, asked.reply.at)
                else:
                    entry.blame(step.reply.read)
                    return None
            if not await self._caught_up(trusted, replied if trace.rest else due) or has_changed(trace.rest):
                return None
            if not any(map(has_changed, trusted)):
                return Trace(tuple(steps), trace.rest)
        return None

    async def _caught_up(self, reads: Iterable[Read], due: float) -> bool:
        feeds = {each.feed for read in reads for each in read}
        for feed in feeds:
            if feed.freshness.caught_up < due:
                await waiting.catch_up(feed, self._waiter)
        return all(feed.freshness.leased() for feed in feeds)

    async def _ask(self, step: Step, due: float) -> Step | None:
        if step.look_up and step.is_followed:
            due = max(due, hit.current().due(step.origin.feed))
            if reply := await step.look_up(step.reply.read, due, self._waiter):
                return replace(step, reply=reply)
        if step.origin not in self._repeats:
            lent = self._guard.lend(step.origin)
            self._repeats[step.origin] = await self._connections.enter_async_context(lent)
        load = self._load
        load.steps.clear()
        await self._repeats[step.origin](step.sql, at_present(step), step.variant)
        if load.spoiled or len(load.steps) != 1:
            return None
        asked = load.steps[0]
        return replace(asked, clocks=step.clocks, is_followed=asked.is_followed and not step.clocks)


def _is_same(asked: Step, earlier: Step) -> bool:
    return asked.reply.digest == earlier.reply.digest and asked.state == earlier.state
