"""`forget` and `live`."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from importlib import import_module

import pytest
from sqlalchemy.orm import Session

from db_triggers.errors import InputError
from pgfresh import cached
from pgfresh.core.loads import Load
from tests.support.shop import is_hit
from tests.support.waiting import await_until


@pytest.fixture(autouse=True)
def quickly(app, monkeypatch):
    app.proxy.drop_notifications = False
    monkeypatch.setattr("pgfresh.functions.live.INTERVAL", 0.05)


@pytest.fixture
def price(app):
    app.warm()
    return cached(app.listener)(lambda number: [app.value(id=number)])


async def write(app, sql):
    app.db.execute(sql)
    await app.listener.acatch_up()


async def soon(values):
    return await asyncio.wait_for(anext(values), 30)


def test_forget_drops_one_key_for_every_session(app):
    app.warm()
    price = cached(app.listener)(lambda session, number=1: app.value(connection=session, id=number))
    with (
        Session(app.engine) as usual,
        Session(app.engine.execution_options(schema_translate_map={"a": "b"})) as other,
    ):
        calls = [(usual, 1), (other, 1), (usual, 2)]
        for each in 2 * calls:
            price(*each)
        price.forget(None)
        assert [is_hit(price, *each) for each in calls] == [False, False, True]


def test_a_load_that_began_before_forget_is_not_stored(app):
    started, release = threading.Event(), threading.Event()
    slow = cached(app.listener, "products")(lambda number: started.set() or release.wait(30))
    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(slow, 1)
        assert started.wait(30)
        slow.forget(number=1)
        release.set()
    assert (load.result(), slow.stats()["size"]) == (True, 0)


async def test_it_yields_only_what_differs_and_skips_to_the_latest(app, price):
    async with aclosing(price.live(1)) as values:
        assert await soon(values) == [10]
        waiting = asyncio.create_task(soon(values))
        await write(app, "UPDATE products SET price = 11; UPDATE products SET price = 10")
        await await_until(lambda: price.stats()["saved"])
        await write(app, "UPDATE products SET price = 12")
        assert await waiting == [12]
        for cents in (13, 14, 15):
            await write(app, f"UPDATE products SET price = {cents}")
        assert await soon(values) == [15]


async def test_subscribers_share_a_load_and_leave_nothing_behind(app, price):
    async def subscribe():
        async with aclosing(price.live(1)) as values:
            async for value in values:
                seen.append(value[0])
                value.append("mine")

    seen = []
    tasks = [asyncio.create_task(subscribe()) for _ in range(100)]
    for cents in (10, 11, 12):
        await write(app, f"UPDATE products SET price = {cents}")
        await await_until(lambda cents=cents: seen.count(cents) == 100)
    assert (len(seen), price.stats()["misses"]) == (300, 3)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    del tasks, task
    await asyncio.sleep(0)
    gc.collect()
    assert not any(table.awaited for table in app.listener.feed.freshness.tables)
    assert not [each for each in gc.get_objects() if type(each) is Load and each.feed is app.listener.feed]


async def test_it_polls_what_nobody_reports(app):
    app.db.execute("CREATE TABLE loose AS SELECT 1 AS n")

    @cached(app.listener)
    async def number():
        return await asyncio.to_thread(app.value, "SELECT n FROM loose")

    async with aclosing(number.live()) as values:
        for expected in (1, 2, 3):
            assert await soon(values) == expected
            app.db.execute("UPDATE loose SET n = n + 1")


async def test_it_survives_the_loss_of_every_connection(app, price):
    async with aclosing(price.live(1)) as values:
        assert await soon(values) == [10]
        waiting = asyncio.create_task(soon(values))
        app.proxy.sever()
        app.db.execute("UPDATE products SET price = 11")
        assert await waiting == [11]
        await await_until(lambda: app.listener.status().reconnects)
        await write(app, "UPDATE products SET price = 12")
        assert await soon(values) == [12]


async def test_a_subscriber_keeps_the_listener_awake(app, monkeypatch):
    monkeypatch.setattr("db_triggers.listener.pacing.IDLE_SECONDS", 0.1)
    app.attach(max_staleness=0.4)
    app.proxy.drop_notifications = False
    monkeypatch.setattr("pgfresh.functions.live.INTERVAL", 600)
    async with aclosing(cached(app.listener, "products")(lambda: app.value()).live()) as values:
        assert await soon(values) == 10
        waiting, before = asyncio.create_task(soon(values)), app.proxy.queries
        await await_until(lambda: app.proxy.queries > before + 15)  # heartbeats, long after it would be idle
        app.db.execute("UPDATE products SET price = 11")
        assert await waiting == 11


async def test_django_may_be_imported_and_never_set_up(price):
    import_module("pgfresh.django")
    async with aclosing(price.live(1)) as values:
        assert await soon(values) == [10]


async def test_errors_and_connections(app):
    with pytest.raises(ZeroDivisionError):
        await soon(cached(app.listener, "products")(lambda: 1 / 0).live())
    with pytest.raises(InputError, match="Have the function open its own"):
        cached(app.listener)(lambda session: None).live(Session(app.engine))
