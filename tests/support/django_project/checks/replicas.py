"""Queries that a router sends to a replica run uncached, and start no listener."""

import os

import psycopg
from django.test import override_settings
from shop.models import Maker

import pgfresh.django
from tests.support.waiting import wait_until


class Router:
    def db_for_read(self, model, **hints):
        return "replica"


def name(**using):
    return Maker.objects.db_manager(**using).get(id=1).name


def test_a_replica(sql, warm):
    function, named = pgfresh.django.cached(name), pgfresh.django.cached(Maker)(name)
    with (
        override_settings(DATABASE_ROUTERS=[Router()]),
        psycopg.connect(os.environ["REPLICA_URL"]) as replica,
    ):
        [(written,)] = sql.execute("SELECT pg_current_wal_flush_lsn()::text")
        wait_until(lambda: replica.execute("SELECT pg_last_wal_replay_lsn() >= %s", [written]).fetchone()[0])
        assert {each() for each in [name, function, named] * 4} == {"Ahmad"}
        assert (function.stats()["size"], named.stats()["size"], pgfresh.django.stats("replica")["hits"]) == (
            0,
            0,
            0,
        )
        assert "not connected yet" in pgfresh.django.get_cache("replica").listener.status().reason

        assert warm(lambda: name(using="default")) == "Ahmad"
        assert {function(using="default") for _ in range(4)} == {"Ahmad"}
        assert function.stats()["hits"] > 0


def test_a_replica_that_the_setting_leaves_out():
    named = pgfresh.django.cached(Maker)(lambda: Maker.objects.using("replica").count())
    with override_settings(PGFRESH={"DATABASES": ["default"]}):
        for _ in range(3):
            named()
        assert named.stats()["size"] == 0
