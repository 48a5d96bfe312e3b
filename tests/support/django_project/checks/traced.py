"""Under a real tracer: see `tracing.py`."""

import asyncio
import os
from contextlib import closing

import pytest
import sqlalchemy
from checks.tracing import TRACER, start_span, take_spans
from django.db import connection, connections, transaction
from django.test import RequestFactory
from opentelemetry.instrumentation.django.middleware.sqlcommenter_middleware import SqlCommenter
from shop.models import Product
from sqlalchemy.util import greenlet_spawn

import pgfresh.django
import pgfresh.sqlalchemy
from tests.support.attached import DRIVERS, closing_engine
from tests.support.plain import PLAIN_DRIVERS, PlainEngine, entered
from tests.support.waiting import wait_until

URL = os.environ["DATABASE_URL"]
OUR_WORDS = ("pg_catalog", "debug_print", "SAVEPOINT", "SELECT 1")
PRICE = "SELECT price FROM shop_product WHERE id = 1"


def request(work):
    """Its result, and the spans inside it."""
    take_spans()
    with start_span("request"), pgfresh.fresh():
        result = work()
    return result, [span for span in take_spans() if span.name != "request"]


def check_requests(read, cache, sql):
    """Every request has a trace of its own, so where statements have comments, no two are the same."""
    seen = []
    for _ in range(5):
        hits = cache.stats()["hits"]
        price, spans = request(read)
        assert price == 450
        seen += spans
    assert cache.stats()["hits"] == hits + 1, cache.report()
    assert all(span.is_hit for span in spans if "shop_product" in span.text)
    assert not [span for span in seen if any(word in span.text for word in OUR_WORDS)]

    sql.execute("UPDATE shop_product SET price = 451")
    price, spans = request(read)
    assert price == 451
    assert {span.is_hit for span in spans if "shop_product" in span.text} == {False}
    return spans


def test_djangos_queries_hit_and_a_hit_can_be_told(sql):
    for alias in {"default", "pooled", "bound"} & set(connections):
        sql.execute("UPDATE shop_product SET price = 450")
        products = Product.objects.using(alias).values_list("price", flat=True)
        check_requests(lambda products=products: products.get(id=1), pgfresh.django.get_cache(alias), sql)


def test_spans_keep_their_names():
    def through(database):
        with database.cursor() as cursor:
            cursor.execute("UPDATE shop_product SET price = price")

    def in_django():
        with transaction.atomic():
            through(connection)

    in_django()
    _, ours = request(in_django)
    with closing(connection.Database.connect(URL)) as plain:
        _, theirs = request(lambda: (through(plain), plain.commit()))
    # Sentry traces Django, and not its driver.
    expected = ["UPDATE shop_product SET price = price"] if TRACER == "sentry" else [s.name for s in theirs]
    assert expected
    assert [span.name for span in ours] == expected


def test_sqlcommenters_trace_ids_are_no_part_of_a_key(sql):
    sent = []

    def note(execute, statement, *rest):
        sent.append(statement)
        return execute(statement, *rest)

    def view(_request):
        with connection.execute_wrapper(note):
            return Product.objects.get(id=1).price

    check_requests(lambda: SqlCommenter(view)(RequestFactory().get("/")), pgfresh.django.get_cache(), sql)
    assert len(set(sent)) == (len(sent) if TRACER == "opentelemetry" else 1)
    assert "framework='django" in sent[0]


def test_a_learnt_function_is_stored_and_rechecked(sql):
    runs = []

    @pgfresh.django.cached
    def price():
        runs.append(1)
        return Product.objects.get(id=1).price

    wait_until(lambda: request(price) and price.stats()["hits"])
    before = len(runs)
    sql.execute("UPDATE shop_product SET price = 1 WHERE id = 1; UPDATE shop_product SET price = 450")
    assert (request(price)[0], len(runs)) == (450, before)
    sql.execute("UPDATE shop_product SET price = 451")
    assert request(price)[0] == 451


def test_the_listener_makes_no_trace(sql):
    take_spans()
    with pgfresh.Listener(URL, max_staleness=0.2, probe_interval=0.05) as listener:
        freshness = listener.feed.freshness
        table = freshness.track(pgfresh.Watch("shop_product", via="log"))
        wait_until(lambda: listener.catch_up() or freshness.shortcut._line)  # noqa: SLF001
        lease = freshness.lease
        wait_until(lambda: freshness.lease > lease + 0.3)  # by when it has probed
        assert table.problem is None
    assert take_spans() == []


@pytest.mark.parametrize("driver", DRIVERS)
def test_an_engines_queries_hit_and_a_hit_can_be_told(sql, driver):
    url = sqlalchemy.make_url(URL).set(drivername=f"postgresql+{driver}")
    is_async = "async" in driver
    # By these names, which OpenTelemetry has patched.
    engine = sqlalchemy.ext.asyncio.create_async_engine(url) if is_async else sqlalchemy.create_engine(url)
    cache = pgfresh.sqlalchemy.attach(engine)

    def check():
        def read():
            with sync.connect() as opened:
                return opened.scalar(sqlalchemy.text(PRICE))

        with closing_engine(getattr(engine, "sync_engine", engine)) as sync:
            sync.connect().close()  # SQLAlchemy reads the catalog as it first connects
            check_requests(read, cache, sql)

    try:
        asyncio.run(greenlet_spawn(check)) if is_async else check()
    finally:
        cache.detach()


def test_a_function_takes_a_traced_connection(sql):
    with pgfresh.Listener(URL) as listener, closing(connection.Database.connect(URL)) as plain:

        @pgfresh.cached(listener, "shop_product", connection="database")
        def price(database):
            with database.cursor() as cursor:
                cursor.execute(PRICE)
                return cursor.fetchone()[0]

        wait_until(lambda: price(plain) and price.stats()["hits"])
        plain.cursor().execute("UPDATE shop_product SET price = 1")
        assert price(plain) == 1
        plain.rollback()
        assert price(plain) == 450


@pytest.mark.parametrize("driver", PLAIN_DRIVERS)
def test_a_plain_drivers_engine_hits_and_rechecks(sql, driver):
    def check():
        engine = PlainEngine(URL, driver, cache := pgfresh.QueryCache(URL))
        alone = engine.connect_alone()

        def pooled():
            with engine.connect() as connection:
                return connection.execute(PRICE)[0][0]

        price = pgfresh.cached(cache.listener)(lambda raw: alone.execute(PRICE)[0][0])
        try:
            for read in (pooled, lambda: price(alone.raw)):
                seen = [request(read) for _ in range(5)]
                assert {result for result, _ in seen} == {450}
                assert not [
                    s for _, spans in seen for s in spans if any(word in s.text for word in OUR_WORDS)
                ]
            marks = [span.is_hit for span in request(pooled)[1] if "shop_product" in span.text]
            assert set(marks) == ({True} if "psycopg" in driver and TRACER != "sentry" else set())
            assert min(cache.stats()["hits"], price.stats()["hits"]) >= 2, cache.report()
            sql.execute("UPDATE shop_product SET maker_id = 2")
            assert (request(read)[0], price.stats()["saved"]) == (450, 1)
            with entered(alone.raw.transaction()):
                alone.execute("UPDATE shop_product SET price = 451")
                assert (pooled(), read()) == (450, 451)
            assert pooled() == 451
        finally:
            engine.dispose()
            cache.detach()

    asyncio.run(greenlet_spawn(check)) if "async" in driver else check()
