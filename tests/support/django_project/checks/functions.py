"""`@cached`, with no listener, tables or bypass of its own."""

import asyncio
from contextlib import aclosing, nullcontext
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.sessions.models import Session
from django.db import ProgrammingError, connection, transaction
from django.http import HttpRequest
from django.test import override_settings
from django.utils import timezone, translation
from shop.models import Maker, OwnProduct, Product, current

import pgfresh
import pgfresh.django
from pgfresh.django import cached

DECORATORS = {
    "bare": cached,
    "options": cached(ttl=30),
    "named": cached(Product),
}
# As people wrote it before there was an app.
BY_HAND = pgfresh.cached(
    pgfresh.django.get_cache().listener, "shop_product", bypass=lambda: connection.in_atomic_block
)


def hits(function, *arguments):
    """Calls it until it hits."""
    call = async_to_sync(function) if function.__name__.startswith("async") else function
    for _ in range(6):
        before, result = function.stats()["hits"], call(*arguments)
        if function.stats()["hits"] > before:
            return result
    raise AssertionError(function.stats())


def price(number):
    return Product.objects.get(id=number).price


async def async_price(number):
    return (await Product.objects.aget(id=number)).price


@pytest.mark.parametrize("decorate", DECORATORS.values(), ids=DECORATORS)
def test_it_follows_every_writer(decorate, sql):
    function = decorate(price)
    assert hits(function, 1) == 450
    Product.objects.update(price=460)
    assert function(1) == 460
    sql.execute("UPDATE shop_product SET price = 475")
    with pgfresh.fresh(), transaction.atomic():
        assert function(1) == 475
        assert hits(function, 1) == 475
        Product.objects.update(price=0)
        assert function(1) == 0
        transaction.set_rollback(True)
    assert function(1) == 475


@pytest.mark.parametrize("decorate", [*DECORATORS.values(), BY_HAND], ids=[*DECORATORS, "by hand"])
def test_what_an_async_function_reads_inside_atomic_is_never_stored(decorate):
    function = decorate(async_price)
    assert hits(function, 2) == 300
    with transaction.atomic():
        Product.objects.update(price=0)
        assert [async_to_sync(function)(1) for _ in range(3)] == [0, 0, 0]
        assert decorate is BY_HAND or async_to_sync(function)(2) == 0
        transaction.set_rollback(True)
    assert [async_to_sync(function)(number) for number in (1, 2)] == [450, 300]


def test_a_write_to_another_row_or_database_leaves_it_cached():
    function = cached(price)
    hits(function, 1)
    Product.objects.filter(id=2).update(price=1)
    Maker.objects.using("other").update(name="Elsewhere")
    function(1)
    before = function.stats()["hits"]
    Maker.objects.using("other").update(name="Again")
    assert (function(1), function.stats()["hits"]) == (450, before + 1)


@pytest.mark.parametrize(
    "unfollowable", [lambda: Maker.objects.using("lite").count(), lambda: len(list(Maker.objects.iterator()))]
)
def test_what_cannot_be_followed_is_not_stored(unfollowable):
    function = cached(lambda: (price(1), unfollowable()))
    assert len({function() for _ in range(4)}) == 1
    assert function.stats()["size"] == 0


def test_a_named_table_does_not_vouch_for_a_tenants_table_of_that_name(sql):
    function = cached(Maker, vary=lambda: "tenant")(lambda: Maker.objects.get(id=1).name)
    sql.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.shop_maker AS SELECT 1 AS id, 'Old' AS name")
    connection.cursor().execute("SET search_path = tenant")
    try:
        assert {function() for _ in range(4)} == {"Old"}
        sql.execute("UPDATE tenant.shop_maker SET name = 'New'")
        with pgfresh.fresh():
            assert function() == "New"
    finally:
        connection.close()
        sql.execute("DROP SCHEMA tenant CASCADE")


def maker():
    return Maker.objects.get(id=1).name


@pytest.mark.parametrize("tables", [["shop_maker"], []], ids=["named", "learnt"])
def test_a_warm_result_is_not_served_to_another_search_path_or_role(sql, tables):
    function = cached(*tables)(maker)
    assert hits(function) == "Ahmad"
    sql.execute("CREATE SCHEMA tenant; CREATE TABLE tenant.shop_maker AS SELECT 1 AS id, 'Theirs' AS name")
    try:
        connection.cursor().execute("SET search_path = tenant")
        assert function() == "Theirs"
        connection.cursor().execute("RESET search_path; SET ROLE pg_database_owner")
        with pytest.raises(ProgrammingError, match="permission denied"):
            function()
    finally:
        connection.close()
        sql.execute("DROP SCHEMA tenant CASCADE")
    assert hits(function) == "Ahmad"


def test_the_language_and_the_time_zone_are_in_the_key():
    @cached
    def label():
        return translation.gettext("Yes"), timezone.localtime(Product.objects.get(id=1).added).hour

    for language, zone, expected in [
        ("de", "UTC", ("Ja", 12)),
        ("fr", "UTC", ("Oui", 12)),
        ("fr", "CET", ("Oui", 13)),
    ]:
        with translation.override(language), timezone.override(zone):
            assert (label(), hits(label)) == (expected, expected)


def test_max_staleness_is_a_setting():
    with override_settings(PGFRESH={"MAX_STALENESS": 7}):
        assert hits(cached(maker)) == "Ahmad"
        freshness = pgfresh.django.get_cache().listener.feed.freshness
        assert 5 < freshness.lease - freshness.clock() <= 7


def test_a_routers_choice_is_in_the_key():
    class Router:
        alias = "default"

        def db_for_read(self, model, **hints):
            return self.alias

    function, router = cached(maker), Router()
    Maker.objects.using("other").update_or_create(id=1, defaults={"name": "Theirs"})
    with override_settings(DATABASE_ROUTERS=[router]):
        assert hits(function) == "Ahmad"
        router.alias = "other"
        assert (function(), hits(function)) == ("Theirs", "Theirs")
    Maker.objects.using("other").filter(id=1).delete()


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("load", [price, async_price])
def test_a_write_that_leaves_its_rows_the_same_does_not_run_it(sql, load, atomic):
    function = cached(load)
    assert hits(function, 1) == 450
    call, misses = async_to_sync(function) if load is async_price else function, function.stats()["misses"]
    for statement, expected in [("price + 1; UPDATE shop_product SET price = price - 1", 450), ("475", 475)]:
        sql.execute(f"UPDATE shop_product SET price = {statement}")
        with pgfresh.fresh(), transaction.atomic() if atomic else nullcontext():
            assert call(1) == expected
    stats = function.stats()
    assert (stats["misses"], stats["rechecks"], stats["saved"]) == (misses + 1, 2, 1)


def test_a_session_expires(sql):
    Session.objects.create(session_key="key", expire_date=timezone.now() + timedelta(hours=1))
    is_valid = cached(lambda: Session.objects.filter(pk="key", expire_date__gt=timezone.now()).exists())
    assert hits(is_valid) is True
    [(until,)] = sql.execute("UPDATE django_session SET expire_date = now() + '0.3 s' RETURNING expire_date")
    with pgfresh.fresh():
        is_valid()
    sql.execute("SELECT pg_sleep_until(%s)", [until])
    assert is_valid() is False
    Session.objects.all().delete()


def test_a_request_under_ignore_keeps_no_revoked_permission():
    function = cached(ignore="request")(lambda request: request.allowed and price(1))
    for allowed, expected in [*4 * [(True, 450)], (False, False)]:
        (request := HttpRequest()).allowed = allowed
        assert function(request) == expected


def test_live(sql):
    async def follow():
        async with aclosing(cached(price).live(1)) as values:
            first = await anext(values)
            sql.execute("UPDATE shop_product SET price = 475")
            return first, await asyncio.wait_for(anext(values), 30)

    assert asyncio.run(follow()) == (450, 475)


def test_a_manager_that_takes_the_tenant_from_a_thread_local():
    function = cached(lambda: list(OwnProduct.objects.filter(id=1).values_list("price", flat=True)))
    for maker, prices in [(1, [450]), (0, []), (1, [450])]:
        current.maker = maker
        assert (function(), hits(function)) == (prices, prices)
