"""What a recheck may use, what it must leave alone, and when it is not made."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, exc, select, text
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

import pgfresh
from db_triggers.freshness import waiting
from pgfresh import cached
from tests.support.attached import Product, on_each_driver
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until

TOUCH = "UPDATE products SET price = price + 1; UPDATE products SET price = price - 1"


def counts(function):
    stats = function.stats()
    return stats["misses"], stats["rechecks"], stats["saved"]


def call(function, *arguments):
    with pgfresh.fresh():
        return function(*arguments)


def warm(function, *arguments):
    assert any(call(is_hit, function, *arguments) for _ in range(6))
    return counts(function)[0]


def test_results_share_the_work_and_the_ttl_is_not_extended(app):
    page = cached(app.listener)(lambda number: (number, app.value()))
    misses = max(warm(page, number) for number in range(5))
    expiry = {entry.expires for entry in page.stats.__self__.snapshot().values()}
    app.db.execute(TOUCH)
    before = app.cache.stats()["misses"]
    assert [call(page, number) for number in range(5)] == [(number, 10) for number in range(5)]
    assert (counts(page), app.cache.stats()["misses"]) == ((misses, 5, 5), before + 1)
    assert {entry.expires for entry in page.stats.__self__.snapshot().values()} == expiry
    with app.sending(0):
        assert is_hit(page, 0)


def test_a_renamed_column_is_a_difference(app):
    @cached(app.listener)
    def names():
        with app.engine.connect() as connection:
            return list(connection.execute(text("SELECT * FROM shops")).keys())

    warm(names)
    app.db.execute("ALTER TABLE shops RENAME name TO title")
    assert call(names) == ["id", "title"]


def test_a_reply_puts_later_statements_in_doubt(app):
    both = cached(app.listener)(lambda: (app.value(id=1), app.value(id=2)))
    warm(both)
    app.db.execute("UPDATE products SET price = 11 WHERE id = 1")

    @event.listens_for(app.engine, "before_cursor_execute", once=True)
    def meanwhile(*_):  # so 10 and 20 are never true together again
        app.db.execute("UPDATE products SET price = 21 WHERE id = 2")
        app.db.execute("UPDATE products SET price = 10 WHERE id = 1")

    assert call(both) == (10, 21)


@on_each_driver
@pytest.mark.parametrize("begun", [False, True])
def test_a_statement_that_fails_leaves_the_callers_transaction_to_the_function(app, begun):
    @cached(app.listener)
    def ratio(session):
        try:
            with session.begin_nested():
                return session.scalar(text("SELECT 100 / price FROM products WHERE id = 1"))
        except exc.DBAPIError as error:
            return "division by zero" in str(error)

    with Session(app.engine) as session:
        warm(ratio, session)
        session.rollback()
        app.db.execute("UPDATE products SET price = 0")
        if begun:
            app.value("SELECT count(*) FROM shops", session)
        assert call(ratio, session) is True
        assert (counts(ratio)[1:], app.value(connection=session)) == ((1, 0), 0)


@on_each_driver
def test_it_uses_the_given_session_and_leaves_it_as_it_was(app):
    app.attach(engine_options={"pool_size": 1, "max_overflow": 0})
    price = cached(app.listener)(lambda session: app.value(connection=session))
    with Session(app.engine) as session:
        warm(price, session)
        for begun in (True, False):
            app.db.execute(TOUCH)
            assert (call(price, session), session.in_transaction()) == (10, begun)
            session.rollback()
    assert (counts(price)[1:], app.engine.pool.checkedout()) == ((2, 2), 0)


def test_it_never_waits_for_a_connection_that_its_caller_holds(app):
    app.attach(engine_options={"pool_size": 1, "max_overflow": 0, "pool_timeout": 600})
    held = []
    price = cached(app.listener)(lambda: app.value(connection=held[0] if held else None))
    warm(price)
    app.db.execute(TOUCH)
    with app.engine.connect() as connection:
        held.append(connection)
        assert (call(price), counts(price)[1:]) == (10, (1, 0))
        warm(price)
        app.db.execute(TOUCH)
        assert (call(price), counts(price)[1:]) == (10, (2, 1))  # by now it is known to use the caller's


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
async def test_concurrent_callers_share_one_recheck(app):
    engine = AsyncEngine(app.engine)

    @cached(app.listener)
    async def price():
        async with AsyncSession(engine) as session:
            return await session.scalar(select(Product.price).filter_by(id=1))

    try:
        for _ in range(4):
            await price()
        misses = counts(price)[0]
        app.db.execute(TOUCH)
        await app.listener.acatch_up()
        assert await asyncio.gather(*[price() for _ in range(50)]) == 50 * [10]
        assert counts(price) == (misses, 1, 1)
    finally:
        await engine.dispose()


def test_rechecks_that_keep_failing_stop_and_later_resume(app):
    price = cached(app.listener)(lambda: app.value())
    warm(price)
    for number in range(100):
        app.db.execute("UPDATE products SET price = %s", [100 + number])
        assert call(price) == 100 + number
    assert counts(price)[1] < 40
    for _ in range(30):
        app.db.execute(TOUCH)
        call(price)
    assert counts(price)[2] >= 14


def test_a_trace_counts_towards_max_bytes(app):
    short, long = [cached(app.listener)(lambda n=n: all(app.value() for _ in range(n))) for n in (1, 100)]
    warm(short), warm(long)
    assert long.stats()["bytes"] > short.stats()["bytes"] + 50_000


NOW = {
    "in SQL": ("now()", lambda: None),
    "as a word": ("CAST(:now AS text)::timestamptz", lambda: "now"),
    "aware": (":now", lambda: datetime.now(UTC)),
    "naive": ("(:now AT TIME ZONE 'UTC')", lambda: datetime.now(UTC).replace(tzinfo=None)),
    "nanoseconds": ("to_timestamp(:now / 1e9)", time.time_ns),
    "seconds": ("to_timestamp(:now)", time.time),
}


@pytest.mark.parametrize("form", NOW)
def test_a_token_expires(app, form):
    spelled, now = NOW[form]
    app.db.execute("CREATE TABLE tokens AS SELECT now() + '1 hour' AS expires_at")
    valid = cached(app.listener)(lambda: app.value(f"SELECT expires_at > {spelled} FROM tokens", now=now()))
    misses = warm(valid)
    assert ([valid() for _ in range(3)], counts(valid)[0]) == (3 * [True], misses)
    app.db.execute("UPDATE tokens SET expires_at = now()")
    assert valid() is False


def test_a_time_that_stays_is_a_value_and_one_that_moves_otherwise_prevents_storing(app, caplog):
    def since(time):
        return app.value("SELECT count(*) FROM shops WHERE CAST(:time AS timestamptz) IS NOT NULL", time=time)

    fixed = cached(app.listener)(since)
    warm(fixed, moment := datetime.now(UTC))
    with app.sending(0):
        assert is_hit(fixed, moment)
    moving = cached(app.listener)(lambda: since(datetime.now(UTC) - timedelta(days=7)))
    assert not any(is_hit(moving) for _ in range(5))
    [warning] = logged(caplog)
    assert "now() - interval" in warning


def test_outside_a_function_a_moving_time_fills_no_memory(app):
    sql = "SELECT count(*) FROM shops WHERE :now IS NOT NULL"
    for _ in range(20):
        app.value(sql, now=datetime.now(UTC))
    assert (app.cache.stats()["size"], "differs on each run" in app.cache.report()[0].reason) == (0, True)
    assert app.warm(sql, now=datetime.now(UTC)) == 2


@pytest.mark.parametrize(
    "effect", ["random()", "nextval('shops_id_seq')", "pg_try_advisory_lock(1)", "own()"]
)
def test_what_may_have_a_side_effect_is_never_asked_again(app, effect):
    app.db.execute("CREATE FUNCTION own() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'")
    function = cached(app.listener)(lambda: app.value(f"SELECT now() IS NULL OR {effect} IS NULL FROM shops"))
    assert not any(is_hit(function) for _ in range(5))
    assert (function.stats()["size"], counts(function)[1]) == (0, 0)


def test_named_tables_do_not_freeze_an_inner_functions_clock(app, caplog):
    inner = cached(app.listener)(lambda: app.value("SELECT now() > '2000-01-01' FROM shops"))
    outer = cached(app.listener, "shops")(lambda: inner())
    warm(inner)
    assert not any(is_hit(outer) for _ in range(3))
    assert "finds the tables itself" in logged(caplog)[0]


@pytest.mark.parametrize(
    "cutoff",
    [
        lambda: int(time.time()) - 30,
        lambda: str(int(time.time())),
        lambda: datetime.now(UTC).isoformat(timespec="seconds"),
    ],
    ids=["an offset", "digits", "text"],
)
def test_a_clock_in_whole_seconds_is_not_taken_for_a_value(app, cutoff):
    echo = cached(app.listener)(lambda: app.value("SELECT CAST(:time AS text) FROM shops", time=cutoff()))
    first = [echo() for _ in range(4)][-1]
    wait_until(lambda: echo() != first, timeout=10)


def test_a_fallback_for_a_statement_that_failed_is_not_stored(app):
    app.db.execute("CREATE TABLE loose AS SELECT 0 AS n")

    @cached(app.listener)
    def ratio():
        with suppress(exc.DBAPIError):
            return app.value(), app.value("SELECT 1 / n FROM loose")

    assert [ratio() for _ in range(4)] == 4 * [None]
    app.db.execute("UPDATE loose SET n = 1")
    assert ratio() == (10, 1)


@on_each_driver
def test_a_connection_that_is_lost_in_a_recheck_is_reported_as_lost(app):
    price = cached(app.listener)(lambda connection: app.value(connection=connection))
    with app.engine.connect() as connection:
        warm(price, connection)
        pid = app.value("SELECT pg_backend_pid()", connection)
        assert is_hit(price, connection)
        app.db.execute("UPDATE products SET price = 11")

        @event.listens_for(app.engine, "before_cursor_execute", once=True)
        def meanwhile(*_):
            app.db.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])

        with pytest.raises(exc.DBAPIError) as caught, pgfresh.fresh():
            price(connection)
        assert caught.value.connection_invalidated


def test_hooks_rewrite_a_statement_once(app):
    @event.listens_for(app.engine, "before_cursor_execute", retval=True)
    def next_product(connection, cursor, sql, parameters, *_):
        return sql, {"id": parameters["id"] + 1} if "id" in parameters else parameters

    price = cached(app.listener)(lambda: app.value(id=1))
    warm(price)
    app.db.execute("UPDATE products SET price = CASE id WHEN 2 THEN 21 ELSE 20 END")
    assert call(price) == 21


def test_a_statement_that_has_gained_a_side_effect_is_left_to_the_function(app):
    app.db.execute("CREATE SEQUENCE counter; CREATE VIEW one AS SELECT max(id)::bigint AS n FROM shops")
    number = cached(app.listener)(lambda: app.value("SELECT n FROM one"))
    warm(number)
    app.db.execute("CREATE OR REPLACE VIEW one AS SELECT nextval('counter') AS n")
    assert call(number) == 1


@pytest.mark.parametrize("how", ["invalidate_cache", "forget"])
def test_what_is_dropped_by_hand_is_not_saved_by_a_recheck(app, monkeypatch, how):
    outside = ["old"]
    label = cached(app.listener)(lambda: (app.value(), outside[0]))
    warm(label)
    app.db.execute(TOUCH)
    outside[0], catch_up = "new", waiting.catch_up
    drop = pgfresh.invalidate_cache if how == "invalidate_cache" else label.forget
    monkeypatch.setattr(waiting, "catch_up", lambda *given: drop() or catch_up(*given))  # as the call waits
    assert call(label) == (10, "new")
