"""`function.live(...)`: a function's result now, and again whenever it is different."""

import asyncio
import pickle
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

from db_triggers.freshness import waiting
from pgfresh.core import hit
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.values.keys import UnkeyableError, freeze_argument

# Seconds between calls, while nothing would report a change.
INTERVAL = 1.0
# Any write to a table wakes all who follow it. This keeps a busy table from waking them at each one.
PAUSE = 0.05


async def follow(memo: Memo[Any], call: Callable[[], Any], *, is_async: bool) -> AsyncGenerator[Any]:
    """Each subscriber makes its own calls, under its own key. The cache has them share a load."""
    freshness, latest, was_down = memo.feed.freshness, None, False
    while True:
        clears, is_down = memo.store.clears, not freshness.leased()
        # It stands where a calling function would, and so learns all that the result depends on.
        observer = Load(memo.feed, None, name=memo.name, varies=True, naming="learnt", guard=None)
        token = hit.context.set(hit.Context(observer, hit.current().unit))
        try:
            value = await (call() if is_async else asyncio.to_thread(_call_in_thread, call))
        except Exception:
            if latest is None or not (was_down or is_down or not freshness.leased()):
                raise
            await asyncio.sleep(INTERVAL)  # the database is out of reach, or has only just come back
            continue
        finally:
            hit.context.reset(token)
            observer.end()
            was_down = is_down
        if (content := _content(value)) != latest:
            latest = content
            yield value
        await _until_in_doubt(observer, memo, clears)


async def _until_in_doubt(observer: Load, memo: Memo[Any], clears: int) -> None:
    feed, freshness = memo.feed, memo.feed.freshness
    tables = {each.table for each in observer.dependencies if each.feed is feed}
    if observer.spoiled:  # it may even write to what it reads
        await asyncio.sleep(INTERVAL)
        return
    is_reported, next_look = all(step.is_followed for step in observer.steps), freshness.clock() + INTERVAL
    while True:
        generation, now = freshness.generation, freshness.clock()
        if observer.outdated():
            await asyncio.sleep(PAUSE * observer.read_standby)  # a hit never suspends, and a standby may lag
            return
        if now >= next_look:
            has_ended = now >= observer.expires or memo.store.clears != clears
            if has_ended or not (is_reported and freshness.leased()):
                return
            next_look = now + INTERVAL
        with freshness.awaiting(tables, generation) as signal:
            if await waiting.ASYNCIO.wait(signal, next_look - now) and not observer.outdated():
                await asyncio.sleep(PAUSE)


def _call_in_thread(call: Callable[[], Any]) -> Any:
    """No request ever ends on this thread, so we end what a framework would."""
    orm = sys.modules.get("pgfresh.connections.identity_maps")
    theirs = orm.callers_sessions() if orm else []
    try:
        return call()
    finally:
        for session in orm.callers_sessions() if orm else []:
            if session not in theirs:
                session.close()
        if "pgfresh.django" in sys.modules and sys.modules["django.conf"].settings.configured:
            sys.modules["django.db"].close_old_connections()


def _content(value: object) -> object:
    """Equality would not do: two Django objects are equal by their primary key alone."""
    with suppress(UnkeyableError):
        return [freeze_argument(value, "")]
    with suppress(Exception):
        return pickle.dumps(value)
    return object()
