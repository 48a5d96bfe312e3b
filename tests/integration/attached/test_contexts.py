"""Where a unit of work begins and ends: other threads, forks, decorators and responses."""

import contextvars
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

import pgfresh
from tests.support.waiting import wait_until

NAME = "SELECT name FROM shops WHERE id = 1"


def set_price(app, price):
    app.db.execute("UPDATE products SET price = %s WHERE id = 1", [price])


def test_what_an_inner_unit_waited_for_counts_for_the_outer(app):
    app.warm()
    with pgfresh.fresh():
        assert app.value() == 10
        set_price(app, 11)
        with pgfresh.fresh():
            pass
        assert app.value() == 11


def test_a_reply_to_a_thread_outside_the_unit_counts(app):
    app.warm()
    with pgfresh.fresh(), ThreadPoolExecutor(1) as helper:
        assert app.value() == 10
        app.db.execute("UPDATE products SET price = 11; UPDATE shops SET name = 'new'")
        assert helper.submit(contextvars.Context().run, app.value, NAME).result() == "new"
        assert app.value() == 11


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_stay_in_its_parents_unit(app):
    forking = multiprocessing.get_context("fork")
    step = forking.Barrier(2, timeout=30)

    def work():
        app.engine.dispose(close=False)
        wait_until(app.is_hit)
        step.wait()
        step.wait()
        assert app.value() == 11

    app.proxy.drop_notifications = False  # until the worker's listener has connected
    worker = forking.Process(target=work)
    with pgfresh.fresh():
        worker.start()
    step.wait()
    app.proxy.drop_notifications = True
    set_price(app, 11)
    step.wait()
    worker.join()
    assert worker.exitcode == 0


async def test_a_streamed_body_and_a_background_task_are_outside_the_unit(app):
    seen = []

    def follow():
        for price in (11, 12):
            set_price(app, price)
            seen.append(app.value())
            app.warm()
            yield ""

    site = FastAPI()
    site.add_middleware(pgfresh.ASGIMiddleware)
    site.get("/")(lambda: StreamingResponse(follow(), background=BackgroundTask(list, follow())))
    app.warm()
    async with httpx.AsyncClient(transport=httpx.ASGITransport(site), base_url="http://shop") as client:
        await client.get("/")
    assert seen == [11, 12, 11, 12]


async def test_fresh_and_uncached_decorate_functions_of_either_kind(app):
    async def is_hit():
        return app.is_hit()

    async def value():
        return app.value()

    app.warm()
    assert not pgfresh.uncached()(app.is_hit)()
    assert not await pgfresh.uncached()(is_hit)()
    with pgfresh.fresh():
        later = pgfresh.fresh()(value)()
        app.value()
        set_price(app, 11)
        assert await later == 11


def test_neither_decorates_a_generator():
    def rows():
        yield

    with pytest.raises(pgfresh.InputError, match="generator"):
        pgfresh.uncached()(rows)


@pytest.mark.parametrize("block", [pgfresh.fresh, pgfresh.uncached])
async def test_a_block_around_a_sync_dependencys_yield_says_that_it_had_no_effect(block):
    def dependency():
        with block():
            yield

    api = FastAPI()
    api.get("/", dependencies=[Depends(dependency)])(lambda: None)
    with pytest.raises(pgfresh.InputError, match="async def"):
        await httpx.AsyncClient(transport=httpx.ASGITransport(api)).get("http://shop/")
