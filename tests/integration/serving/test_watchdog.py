"""The bound on a request's time, while the database is up."""

import asyncio

import pytest

from db_triggers.errors import UnavailableError
from retrieval.apps.http.watchdog import PATIENCE, Watchdog
from tests.support.knowledge import add, keys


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
