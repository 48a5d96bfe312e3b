"""Whatever Django sends is answered as the database would answer it."""

import datetime
import io
import logging
import os
from zoneinfo import ZoneInfo

import psycopg
import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.management import call_command
from django.db import InterfaceError, ProgrammingError, connection, connections, transaction
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from django.db.backends.postgresql.psycopg_any import sql as composition
from django.db.models import F, Sum
from django.test.utils import CaptureQueriesContext
from psycopg.rows import scalar_row
from shop.models import Maker, Product

import pgfresh
import pgfresh.django
from tests.support.profiling import files_crossed

SAME_DATABASE = [alias for alias in settings.DATABASES if alias not in ("other", "lite", "manual")]


def price(using="default"):
    return Product.objects.using(using).get(id=1).price


def by_cursor():
    with connection.cursor() as cursor:
        cursor.execute("SELECT price FROM shop_product WHERE id = %(id)s", {"id": 1})
        return cursor.fetchone()[0]


READS = {
    "get": price,
    "aggregate": lambda: Product.objects.aggregate(total=Sum(F("price") * 1))["total"] - 300,
    "related": lambda: Maker.objects.get(name="Ahmad").products.first().price,
    "many": lambda: Product.objects.filter(tags__slug="green", details__sizes=[1]).get().price,
    "prefetch": lambda: Maker.objects.prefetch_related("products__tags").get(id=1).products.all()[0].price,
    "raw": lambda: Product.objects.raw("SELECT id, price FROM shop_product WHERE id = %s", [1])[0].price,
    "cursor": by_cursor,
}


def test_the_driver_is_the_one_asked_for():
    assert connection.Database.__name__ == os.environ["DRIVER"]


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_each_kind_of_read_hits_and_follows_plain_sql(read, warm, sql):
    assert warm(read) == 450
    sql.execute("UPDATE shop_product SET price = 475 WHERE id = 1")
    assert read() == 475


@pytest.mark.parametrize("alias", SAME_DATABASE)
def test_each_kind_of_connection(alias, warm, sql):
    assert warm(lambda: price(alias), alias) == 450
    connections[alias].close()
    misses = pgfresh.django.stats(alias)["misses"]
    sql.execute("UPDATE shop_product SET price = 1 WHERE id = 2")
    assert (price(alias), pgfresh.django.stats(alias)["misses"]) == (450, misses)
    with transaction.atomic(alias):
        Product.objects.using(alias).update(price=0)
        assert [price(alias), price(alias)] == [0, 0]
        transaction.set_rollback(True, alias)
    assert price(alias) == 450
    sql.execute("UPDATE shop_product SET price = 475")
    assert price(alias) == 475


def test_an_atomic_block_is_one_unit_that_begins_when_it_is_entered(warm, catch_ups):
    warm(price)
    catch_ups.clear()
    with transaction.atomic():
        assert [price(), price(), price()] == [450] * 3
    assert len(catch_ups) == 1
    price(), price()
    assert len(catch_ups) == 3


def test_with_autocommit_off(warm, sql):
    assert warm(lambda: price("manual"), "manual") == 450
    Product.objects.using("manual").update(price=0)
    assert price("manual") == 0
    transaction.rollback("manual")
    assert price("manual") == 450
    transaction.commit("manual")
    sql.execute("UPDATE shop_product SET price = 475")
    assert price("manual") == 475
    connections["manual"].close()


def test_a_fixed_snapshot_is_kept(warm, sql):
    warm(price)
    with transaction.atomic():
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert price() == 450
        sql.execute("UPDATE shop_product SET price = 475")
        assert (warm(lambda: price("checked"), "checked"), price()) == (475, 450)


def test_databases_are_kept_apart(warm):
    for alias in ("other", "lite"):
        Maker.objects.using(alias).update_or_create(id=1, defaults={"name": alias})
    for alias, name in (("default", "Ahmad"), ("other", "other")):
        assert warm(lambda alias=alias: Maker.objects.using(alias).get(id=1).name, alias) == name
    assert [Maker.objects.using("lite").get(id=1).name for _ in range(3)] == ["lite"] * 3
    assert pgfresh.django.stats("lite")["misses"] == 0


def test_tenants_are_kept_apart(warm, sql):
    tenants = connections["tenants"]
    sql.execute("CREATE SCHEMA acme")
    tenants.schema_name = "acme"
    call_command("migrate", database="tenants", run_syncdb=True, verbosity=0)
    Maker.objects.using("tenants").create(id=1, name="Acme")
    for schema, name in [("acme", "Acme"), ("public", "Ahmad")] * 2:
        tenants.schema_name = schema
        assert warm(lambda: Maker.objects.using("tenants").get(id=1).name, "tenants") == name
    with pytest.raises(pgfresh.InputError, match="vary="):
        pgfresh.django.cached(using="tenants")
    sql.execute("DROP SCHEMA acme CASCADE")


def test_a_hit_is_a_copy_in_the_connections_time_zone(warm, monkeypatch):
    warm(lambda: Product.objects.get(id=1)).details["sizes"].clear()
    product = warm(lambda: Product.objects.get(id=1))
    assert (product.details, product.added.tzinfo) == ({"sizes": [1]}, datetime.UTC)
    monkeypatch.setattr(connection, "timezone", ZoneInfo("Asia/Tokyo"))
    assert warm(lambda: Product.objects.get(id=1)).added.tzinfo == ZoneInfo("Asia/Tokyo")


def test_a_cursor_reads_a_hit_as_it_reads_the_database(warm):
    def use():
        with connection.cursor() as cursor:
            cursor.execute("SELECT id FROM shop_product, generate_series(1, 3) ORDER BY id")
            seen = [cursor.description[0].name, cursor.rowcount, cursor.statusmessage, cursor.fetchone()]
            seen += [cursor.fetchmany(2), cursor.fetchmany(), cursor.rownumber, cursor.scroll(-2)]
            seen += [list(cursor), cursor.fetchall(), cursor.fetchone()]
            cursor.execute("SET application_name = 'used again'")
            return [*seen, cursor.description]

    with pgfresh.uncached():
        expected = use()
    assert warm(use) == expected


def test_the_drivers_cursor_is_a_real_one(warm):
    warm(by_cursor)
    with connection.cursor() as cursor:
        assert composition.Identifier("a b").as_string(cursor.cursor) == '"a b"'
    with pytest.raises((InterfaceError, ProgrammingError), match="closed"):
        cursor.execute("SELECT price FROM shop_product WHERE id = %(id)s", {"id": 1})


def test_copy_and_batches_count_as_writes(warm):
    assert warm(Maker.objects.count) == 2
    with transaction.atomic(), connection.cursor() as cursor:
        if is_psycopg3:
            with cursor.copy("COPY shop_maker FROM STDIN") as copy:
                copy.write_row([3, "Copied"])
        else:
            cursor.copy_expert("COPY shop_maker FROM STDIN", io.StringIO("3\tCopied\n"))
        assert Maker.objects.count() == 3
        transaction.set_rollback(True)
    assert warm(Maker.objects.count) == 2
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany("INSERT INTO shop_maker VALUES (%s, 'Batch')", [[3], [4]])
        assert Maker.objects.count() == 4


@pytest.mark.parametrize("alias", sorted({"default", "bound"} & set(connections)))
def test_django_logs_and_wraps_a_hit_like_any_query(alias, warm):
    wrapped = []

    def note(execute, statement, *arguments):
        wrapped.append(statement)
        return execute(f"/* traced */ {statement}", *arguments)

    def watch():
        with CaptureQueriesContext(connections[alias]) as log, connections[alias].execute_wrapper(note):
            Maker.objects.using(alias).get(name="Ahmad")
        return [query["sql"] for query in log], wrapped.pop(), len(wrapped)

    with pgfresh.uncached():
        expected = watch()
    assert warm(watch, alias) == expected
    assert "= 'Ahmad'" in expected[0][0]


@pytest.mark.parametrize("alias", SAME_DATABASE)
def test_the_rows_of_an_iterator_are_never_kept(warm, alias):
    names, cache = (
        Maker.objects.using(alias).order_by("-name").values("name"),
        pgfresh.django.get_cache(alias),
    )

    async def read_async():
        return [row async for row in names.aiterator()]

    cache.clear()
    for _ in range(4):
        assert (
            list(names.iterator()) == async_to_sync(read_async)() == [{"name": "Twinings"}, {"name": "Ahmad"}]
        )
    assert cache.stats()["size"] == 0
    assert [warm(lambda: price(alias), alias) for _ in names.iterator()] == [450, 450]
    assert list(names.none().iterator()) == []


def test_the_log_gives_each_reads_outcome(warm, caplog):
    with caplog.at_level(logging.DEBUG, "pgfresh.queries"):
        warm(lambda: Maker.objects.filter(name__contains="secret").count())
        assert len(list(Maker.objects.iterator())) == 2
    outcomes = [record.message.partition(":")[0] for record in caplog.records]
    assert outcomes[0].startswith("uncached, as it has run only once")
    assert outcomes[-3:] == ["miss", "hit", "uncached, as it uses iterator() or a server-side cursor"]
    assert "secret" not in caplog.text


def test_a_connection_that_is_closed_inside_atomic(warm):
    warm(price)
    with transaction.atomic():
        Product.objects.update(price=0)
        connection.close()
        assert not connection.is_usable()
    assert warm(price) == 450


def test_a_lost_connection_is_replaced(warm, sql):
    warm(price)
    sql.execute("SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid])
    with pytest.raises(Exception, match="connection") as raised:
        Product.objects.update(price=0)
    assert not isinstance(raised.value, psycopg.Error)  # Django's own, as without the cache
    connection.close_if_unusable_or_obsolete()
    assert warm(price) == 450


@pytest.mark.skipif(not (is_psycopg3 and hasattr(psycopg.Cursor, "results")), reason="new in psycopg 3.3")
def test_a_hit_is_read_whole_through_psycopgs_other_ways(warm):
    def use():
        with connection.cursor() as cursor:
            cursor.cursor.row_factory = scalar_row
            cursor.execute("SELECT nullif(id, 1) FROM shop_maker ORDER BY id")
            return [list(result) for result in cursor.results()]

    assert warm(use) == [[None, 2]]


def test_a_hit_crosses_few_files(warm):
    with pgfresh.fresh():
        warm(lambda: Maker.objects.get(id=1))
        before = pgfresh.django.stats()["hits"]
        assert 0 < len(files := files_crossed(lambda: Maker.objects.get(id=1))) <= 8, files
    assert pgfresh.django.stats()["hits"] == before + 1
