"""Queries that a router sends to a replica are cached through the listener of its primary."""

import io
import os
import random
from contextlib import contextmanager

import psycopg
import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connections
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from shop.models import Maker

import pgfresh.django
from pgfresh.django import get_cache
from tests.support.shop import is_hit
from tests.support.shop import warm as warm_function
from tests.support.waiting import wait_until

HELD_FROM_THE_START = get_cache("replica")


@contextmanager
def reading_from(choose):
    router = type("Router", (), {"db_for_read": lambda *_, **__: choose()})
    with override_settings(DATABASE_ROUTERS=[router()]):
        yield


class Replica:
    def __init__(self, connection, primary):
        self._connection, self._primary = connection, primary

    def pause(self):
        self._connection.execute("SELECT pg_wal_replay_pause()")
        wait_until(lambda: self._ask("SELECT pg_get_wal_replay_pause_state()") == "paused")

    def catch_up(self):
        self._connection.execute("SELECT pg_wal_replay_resume()")
        self._primary.execute("SELECT pg_logical_emit_message(true, 'flush', '')")
        [(written,)] = self._primary.execute("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(lambda: self._ask("SELECT pg_last_wal_replay_lsn() >= %s", written))

    def _ask(self, query, *values):
        return self._connection.execute(query, values).fetchone()[0]


@pytest.fixture(autouse=True)
def replica(sql):
    with psycopg.connect(os.environ["REPLICA_URL"], autocommit=True) as connection:
        get_cache().listener.start()
        (replica := Replica(connection, sql)).catch_up()
        yield replica


def name():
    return Maker.objects.get(id=1).name


@pytest.mark.parametrize("alias", ["replica", "mirror"])
def test_queries_and_functions_hit_and_keep_nothing_that_lags(alias, sql, warm, replica):
    functions = [pgfresh.django.cached(name), pgfresh.django.cached(Maker)(name)]
    with reading_from(lambda: alias):
        assert {warm(name, alias), *map(warm_function, functions)} == {"Ahmad"}
        replica.pause()
        Maker.objects.filter(id=1).update(name="Ahmad Tea")
        assert {each() for each in [name, *functions] * 3} == {"Ahmad"}
        replica.catch_up()
        assert {each() for each in [name, *functions]} == {"Ahmad Tea"}
        assert {warm(name, alias), *map(warm_function, functions)} == {"Ahmad Tea"}

    assert get_cache(alias).listener is get_cache().listener
    assert get_cache("replica") is HELD_FROM_THE_START
    listeners = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgfresh listener'"
    assert sql.execute(listeners).fetchone() == (1,)


def test_a_page_is_never_older_than_the_replica(replica):
    view = pgfresh.django.cached_view(lambda _request: HttpResponse(name()))
    urls, client, chance = type("Urls", (), {"urlpatterns": [path("", view)]}), Client(), random.Random(1)

    def hit():
        return (response := client.get("/"))["Cache-Status"] == "pgfresh; hit" and response.text

    with override_settings(ROOT_URLCONF=urls), reading_from(lambda: chance.choice(["replica", "mirror"])):
        assert wait_until(hit) == "Ahmad"
        replica.pause()
        Maker.objects.filter(id=1).update(name="Ahmad Tea")
        assert {client.get("/").text for _ in range(4)} == {"Ahmad"}
        replica.catch_up()
        assert {client.get("/").text for _ in range(4)} == {"Ahmad Tea"}
        assert wait_until(hit) == "Ahmad Tea"


def test_a_router_that_picks_a_replica_at_random_has_one_result():
    function = pgfresh.django.cached(lambda: [name() for _ in range(12)])
    chance = random.Random(1)
    with reading_from(lambda: chance.choice(["replica", "mirror"])):
        warm_function(function)
        assert all(is_hit(function) for _ in range(10))


def test_replicas_in_different_states_share_no_result(sql, replica):
    sql.execute("CREATE SCHEMA other; CREATE TABLE other.shop_maker AS SELECT 1::int8 id, 'Other' AS name")
    replica.catch_up()
    function, chosen = pgfresh.django.cached(name), []
    with reading_from(lambda: chosen[-1]):
        for alias, expected in 3 * [("replica", "Ahmad"), ("elsewhere", "Other"), ("mirror", "Ahmad")]:
            chosen.append(alias)
            assert {function() for _ in range(3)} == {expected}
        with connections["mirror"].cursor() as cursor:
            cursor.execute("SET search_path = other")
        for alias, expected in 3 * [("replica", "Ahmad"), ("mirror", "Other")]:
            chosen.append(alias)
            assert {function() for _ in range(3)} == {expected}
    connections["mirror"].close()


def test_a_caller_that_is_pinned_to_the_primary_is_not_rechecked_on_the_replica(replica):
    function, chosen = pgfresh.django.cached(name), ["replica"]
    with reading_from(lambda: chosen[-1]):
        warm_function(function)
        replica.pause()
        Maker.objects.filter(id=1).update(name="Ahmad Tea")
        assert function() == "Ahmad"
        chosen.append("default")
        assert function() == "Ahmad Tea"


def test_the_command_and_the_checks_say_whose_replica_it_is():
    call_command("pgfresh", "status", database="replica", stdout=(said := io.StringIO()))
    assert "the listener of 'default'" in said.getvalue()
    for replicas, mistake in [({"replica": "main"}, "'main'"), ({"replica": "replica"}, "both")]:
        with override_settings(PGFRESH={"REPLICAS": replicas}):
            assert mistake in checks.run_checks(tags=["pgfresh"])[0].msg


def test_the_setting_names_the_primary(warm, replica):
    with override_settings(PGFRESH={"REPLICAS": {"replica": "default"}}), reading_from(lambda: "replica"):
        get_cache("replica").listener.start()
        replica.catch_up()
        assert warm(name, "replica") == "Ahmad"
    told = {"LISTENERS": {"replica": os.environ["DATABASE_URL"]}}
    with override_settings(PGFRESH=told), reading_from(lambda: "replica"):
        get_cache("replica").listener.start()
        replica.catch_up()
        assert warm(name, "replica") == "Ahmad"
        assert get_cache("replica").listener is not get_cache().listener


def test_a_replica_that_the_setting_leaves_out():
    named = pgfresh.django.cached(Maker)(lambda: Maker.objects.using("replica").count())
    with override_settings(PGFRESH={"DATABASES": ["default"]}):
        for _ in range(3):
            named()
        assert named.stats()["size"] == 0
