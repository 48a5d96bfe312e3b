"""Starting, stopping, catching up and reporting."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from db_triggers.errors import UnavailableError
from pgfresh import Listener, TableStatus, Watch, cached
from tests.support.shop import is_hit, reader, stock, value, warm
from tests.support.urls import with_parts
from tests.support.waiting import wait_until

OURS = "FROM pg_stat_activity WHERE application_name ~ '^pgfresh' AND datname = current_database()"


def listener_threads():
    return {thread for thread in threading.enumerate() if thread.name == "pgfresh listener"}


def test_it_starts_on_first_use_and_the_first_call_is_stored(products, db, listen, monkeypatch):
    monkeypatch.setattr("db_triggers.listener.thread.WARM_UP", 30)
    before = listener_threads()
    read = reader(listen(max_staleness=30), db)
    assert listener_threads() == before
    assert [is_hit(read), is_hit(read)] == [False, True]


def test_a_closed_listener_leaves_functions_uncached_until_started(products, db, listener):
    read = reader(listener, db)
    warm(read)
    listener.close()
    db.execute("UPDATE products SET price = 11")
    listener.catch_up()
    assert read() == 11
    assert not is_hit(read)
    listener.start()
    assert warm(read) == 11


async def test_async_with(products, dsn, db):
    async with Listener(dsn, max_staleness=30) as listener:
        read = reader(listener, db)
        warm(read)
        db.execute("UPDATE products SET price = 11")
        await listener.acatch_up()
        assert read() == 11
    assert not listener.status().serving


def test_without_a_server_start_raises_and_functions_still_work(products, dsn, db, listen):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        listener = listen(with_parts(dsn, host="127.0.0.1", port=deaf.getsockname()[1]))
        read = reader(listener, db)
        assert [read(), read()] == [10, 10]
        with pytest.raises(UnavailableError, match=r"Cannot connect to .* Start the server"):
            listener.start(timeout=0.05)
        listener.close()


def test_a_failed_with_leaves_no_thread(dsn):
    before = listener_threads()
    with pytest.raises(UnavailableError, match="does not exist"), Listener(with_parts(dsn, dbname="absent")):
        pass
    assert listener_threads() == before


def test_status_tells_each_table_apart(db, listen):
    stock(db, columns=["price"])
    listener = listen(max_staleness=30)
    _in_use = reader(listener, db), reader(listener, db, table="absent")
    status = listener.status()
    assert (status.serving, status.lease_age) == (False, None)
    assert "not connected yet" in status.reason

    listener.start()
    status = listener.status()
    assert (status.serving, status.reason, status.reconnects) == (True, None, 0)
    assert 0 <= status.lease_age < 30
    watch = Watch("public.products", columns=["price"])
    assert status.tables["products"] == TableStatus(
        serving=True, reason=None, watch=watch, row_security=False
    )
    assert not status.tables["absent"].serving
    db.execute("UPDATE products SET price = 0")
    wait_until(lambda: listener.status().generation > status.generation)


def test_a_callable_dsn_is_asked_again_for_each_connection(products, dsn, db, listen):
    answers = [dsn, RuntimeError("the vault is sealed"), "nonsense", with_parts(dsn, dbname="absent"), dsn]

    def rotating():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    listener = listen(rotating)
    read = reader(listener, db)
    warm(read)
    db.execute(f"SELECT pg_terminate_backend(pid) {OURS}")
    wait_until(lambda: listener.status().reconnects == 1)
    assert answers == []
    assert warm(read) == 10


def test_starting_and_closing_from_many_threads_leaks_nothing(products, db, listen):
    before, listener = listener_threads(), listen()
    read = reader(listener, db)

    def churn(worker):
        for turn in range(15):
            with suppress(UnavailableError):
                listener.start(timeout=(worker + turn * 3) / 1000)
            assert read() == 10
            listener.catch_up()
            listener.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, range(3)))
    assert listener_threads() == before
    wait_until(lambda: value(db, f"SELECT count(*) {OURS}") == 0)


def test_closing_at_any_moment_of_connecting_leaks_nothing(db, listen):
    listener = listen()
    for milliseconds in range(40):
        with suppress(UnavailableError):
            listener.start(timeout=milliseconds / 1000)
        listener.close()
    wait_until(lambda: value(db, f"SELECT count(*) {OURS}") == 0)


async def test_a_blocked_event_loop_does_not_starve_the_listener(products, db, listen):
    listener = listen(max_staleness=0.4)
    read = reader(listener, db)
    warm(read)
    db.execute("UPDATE products SET price = 11")
    time.sleep(1)  # noqa: ASYNC251
    assert read() == 11
    assert warm(read) == 11
    assert listener.status().reconnects == 0


def test_strict_is_never_stale(products, db, listener):
    committed = 0
    read = cached(listener, "products", strict=True)(lambda: committed)  # a miss needs no query
    for committed in range(1000):
        db.execute("UPDATE products SET price = %s WHERE id = 1", [committed])
        assert read() == committed
    assert is_hit(read)
    assert read.stats()["bypasses"] == 0


async def test_a_cancelled_catch_up_does_not_disturb_the_others(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("UPDATE products SET price = 11")
    first, *rest = [asyncio.create_task(listener.acatch_up()) for _ in range(50)]
    await asyncio.sleep(0)
    first.cancel()
    await asyncio.gather(*rest)
    assert read() == 11
