"""The bound on a request's time, while the database is up."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from db_triggers.errors import UnavailableError
from retrieval.apps.http.watchdog import PATIENCE, Watchdog
from tests.support.knowledge import add, keys
from tests.support.waiting import await_until


async def test_a_search_behind_a_lock_ends_at_the_limit_and_spoils_nothing(kb, sql):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    await kb.search("parental")
    with sql.transaction():
        sql.execute("LOCK kb_chunk")
        with pytest.raises(UnavailableError, match="no answer within"):
            await Watchdog(kb, limit=0.1).run(kb.search("leave"))
    assert keys(await Watchdog(kb, limit=30).run(kb.search("leave"))) == ["leave"]


async def test_slow_work_is_not_taken_for_an_outage(kb):
    assert not kb.listener.status().serving
    assert await Watchdog(kb, limit=30).run(asyncio.sleep(PATIENCE * 1.5, "done")) == "done"


async def test_an_outage_is_found_while_the_listener_is_idle(kb, monkeypatch):
    monkeypatch.setattr("db_triggers.listener.pacing.IDLE_SECONDS", 0.05)
    await kb.listener.acatch_up()
    await await_until(lambda: kb.listener.status().idle)
    monkeypatch.setattr(Watchdog, "_probe", AsyncMock(return_value="The database is down."))
    with pytest.raises(UnavailableError, match="is down"):
        await Watchdog(kb, limit=5).run(asyncio.sleep(60))
