"""Concurrent callers share a load, but never one that a write has outdated."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgfresh import cached, invalidate_cache
from pgfresh.core.loads import flights
from tests.support.waiting import await_until, wait_until


class Paused:
    """A cached function that reads `value`, then waits to be released."""

    def __init__(self, listener):
        self.value, self.loads, self.release = [10], 0, asyncio.Event()
        self.call = cached(listener, "products")(self._load)

    async def _load(self):
        self.loads += 1
        value = self.value
        await self.release.wait()
        if isinstance(value, Exception):
            raise value
        return value

    async def callers(self, count):
        tasks = [asyncio.create_task(self.call()) for _ in range(count)]
        await asyncio.sleep(0)
        return tasks


@pytest.fixture
def paused(listener):
    yield Paused(listener)
    assert not len(flights)


async def test_callers_share_one_load_and_get_their_own_copies(paused):
    tasks = await paused.callers(100)
    paused.release.set()
    results = await asyncio.gather(*tasks)
    assert results == 100 * [[10]]
    assert len(set(map(id, results))) == 100
    assert (paused.loads, paused.call.stats()["hits"]) == (1, 99)


async def test_a_caller_after_a_write_loads_anew_and_the_old_value_is_not_stored(paused):
    [before], old_release = await paused.callers(1), paused.release
    paused.value, paused.release = [11], asyncio.Event()
    invalidate_cache()
    paused.release.set()
    assert await paused.call() == [11]
    old_release.set()
    assert await before == [10]
    assert (await paused.call(), paused.loads) == ([11], 2)


@pytest.mark.parametrize(("cancelled", "loads"), [(0, 2), (50, 1)], ids=["leader", "waiter"])
async def test_a_cancelled_caller_leaves_the_others_to_finish(paused, cancelled, loads):
    tasks = await paused.callers(100)
    tasks.pop(cancelled).cancel()
    await await_until(lambda: paused.loads == loads)
    paused.release.set()
    assert await asyncio.gather(*tasks) == 99 * [[10]]
    assert (await paused.call(), paused.loads) == ([10], loads)


async def test_an_error_is_neither_cached_nor_shared(paused):
    paused.release.set()
    await paused.call()  # which shows what its key needs
    paused.call.clear()
    paused.release, paused.loads = asyncio.Event(), 0
    paused.value = error = LookupError()
    tasks = await paused.callers(3)
    paused.value = [10]
    paused.release.set()
    assert await asyncio.gather(*tasks, return_exceptions=True) == [error, [10], [10]]
    assert paused.loads == 2


class Failing:
    """A load that fails a number of times, and notes how many ran at once."""

    def __init__(self, listener, failures, nested):
        self.failures, self.loads, self.running, self.peak = failures, 0, 0, 0
        self._query = cached(listener, "products")(self._fail) if nested else self._fail
        self.call = cached(listener, "products")(self._load)

    async def _fail(self):
        await asyncio.sleep(0)
        if self.loads <= self.failures:
            raise LookupError(self.loads)

    async def _load(self):
        self.loads, self.running = self.loads + 1, self.running + 1
        self.peak = max(self.peak, self.running)
        try:
            return await self._query()
        finally:
            self.running -= 1


@pytest.mark.parametrize("nested", [False, True])
async def test_after_failures_the_waiters_load_one_at_a_time(listener, monkeypatch, nested):
    monkeypatch.setattr("pgfresh.core.memo.FAILURE_PATIENCE", 60)
    failing = Failing(listener, 3, nested)
    results = await asyncio.gather(*(failing.call() for _ in range(500)), return_exceptions=True)
    assert [error.args for error in results if error] == [(1,), (2,), (3,)]
    assert (failing.loads, failing.peak) == (4, 1)


async def test_waiters_do_not_queue_for_long_behind_loads_that_keep_failing(listener, monkeypatch):
    monkeypatch.setattr("pgfresh.core.memo.FAILURE_PATIENCE", 0)
    failing = Failing(listener, 500, nested=False)
    results = await asyncio.gather(*(failing.call() for _ in range(500)), return_exceptions=True)
    assert [error.args for error in results] == [(1,), *499 * [(2,)]]
    assert (failing.loads, failing.peak) == (2, 1)


async def test_a_waiter_does_not_wait_for_ever(paused, monkeypatch):
    monkeypatch.setattr("pgfresh.core.patience.FIRST_WAIT", 0.01)
    [stuck] = await paused.callers(1)
    paused.release = asyncio.Event()
    paused.release.set()
    assert await paused.call() == [10]
    stuck.cancel()
    await asyncio.wait([stuck])


async def test_steady_writes_form_no_queue(listener):
    @cached(listener, "products")
    async def price():
        for _ in range(10):
            await asyncio.sleep(0)
        invalidate_cache()

    await asyncio.gather(*(price() for _ in range(50)))
    assert price.stats()["misses"] == 2


@pytest.mark.parametrize("error", [LookupError, TimeoutError])
async def test_a_fallback_for_a_failed_inner_call_is_not_kept(listener, paused, error):
    @cached(listener, "pages")
    async def page():
        try:
            async with asyncio.timeout(0 if not paused.release.is_set() else None):
                return await paused.call()
        except error:
            return "unavailable"

    if error is LookupError:
        paused.value = LookupError()
        paused.release.set()
    assert await page() == "unavailable"
    paused.value = [10]
    paused.release.set()
    assert await page() == [10]


async def test_a_task_spawned_by_a_load_passes_its_tables_up_only_while_the_load_lasts(listener):
    price = cached(listener, "products", bypass=lambda: True)(asyncio.sleep)
    spawned = []

    @cached(listener, "pages")
    async def page(waits):
        spawned.append(asyncio.create_task(price(0)))
        if waits:
            await spawned[-1]

    await page(True), await page(False), await asyncio.gather(*spawned)
    assert page.stats()["size"] == 1


def test_a_function_may_call_itself_with_the_same_key(listener):
    countdown = cached(listener, "products", ignore="n")(lambda n: n and countdown(n - 1))
    assert countdown(3) == 0


@pytest.mark.parametrize("kind", ["threads", "event loops"])
def test_one_load_serves_every_thread(listener, kind, monkeypatch):
    joined, release, join = [], threading.Event(), flights.join_or_lead
    monkeypatch.setattr(flights, "join_or_lead", lambda *args: (join(*args), joined.append(1))[0])

    async def wait():
        return release.wait()

    function = cached(listener, "products")(wait if kind == "event loops" else lambda: release.wait())
    call = (lambda: asyncio.run(function())) if kind == "event loops" else function
    with ThreadPoolExecutor(8) as pool:
        results = [pool.submit(call) for _ in range(8)]
        try:
            wait_until(lambda: len(joined) == 8)
        finally:
            release.set()
    assert all(result.result() for result in results)
    assert (function.stats()["misses"], function.stats()["hits"]) == (1, 7)


def test_no_thread_reads_behind_a_bump_that_it_has_seen(listener, eager_threads):
    state = {"written": 0, "heard": 0}
    inner = cached(listener, "products", max_entries=2)(lambda n: state["written"])
    outer = cached(listener, "pages")(lambda n: inner(n))

    def read(n):
        for turn in range(1500):
            heard = state["heard"]
            assert (inner, outer)[turn % 2](n % 3) >= heard

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read, n) for n in range(4)]
        while not all(reader.done() for reader in readers):
            state["written"] += 1
            listener.feed.freshness.flush()
            state["heard"] += 1
    assert [reader.result() for reader in readers] == 4 * [None]


async def test_a_load_that_is_merely_slow_is_not_repeated_by_every_waiter(paused, monkeypatch):
    monkeypatch.setattr("pgfresh.core.patience.FIRST_WAIT", 0.02)
    tasks = await paused.callers(100)
    await await_until(lambda: paused.loads >= 3)
    paused.release.set()
    assert await asyncio.gather(*tasks) == 100 * [[10]]
    assert paused.loads < 8
