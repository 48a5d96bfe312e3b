"""These run in a process of their own, as Django can be configured only once."""

import os
from contextlib import closing

import django
import psycopg
import pytest
from django.core.management import call_command
from django.db import connections

import pgfresh.django
from db_triggers.freshness import waiting
from tests.support.steady import never_stepping_aside

__all__ = ["never_stepping_aside"]

django.setup()

STOCK = """
    DELETE FROM shop_product_tags; DELETE FROM shop_product; DELETE FROM shop_maker; DELETE FROM shop_tag;
    INSERT INTO shop_maker VALUES (1, 'Ahmad'), (2, 'Twinings');
    INSERT INTO shop_product (id, maker_id, price, details, added)
    VALUES (1, 1, 450, '{"sizes": [1]}', '2020-01-01 12:00Z'), (2, 2, 300, '{}', '2020-01-01 12:00Z');
    INSERT INTO shop_tag VALUES ('green');
    INSERT INTO shop_product_tags (product_id, tag_id) VALUES (1, 'green');
"""


@pytest.fixture(scope="session", autouse=True)
def migrated():
    for alias in {"default", "other", "lite"} & set(connections):
        call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
    yield
    for connection in connections.all():
        connection.close()
        getattr(connection, "close_pool", lambda: None)()


@pytest.fixture(autouse=True)
def sql(migrated):
    """Another program's connection, of which Django knows nothing."""
    with closing(psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)) as connection:
        connection.execute(STOCK)
        yield connection


@pytest.fixture
def warm():
    """Calls a function until it is answered from memory, and returns that answer."""

    def until_it_hits(function, using="default"):
        for _ in range(6):
            before = pgfresh.django.stats(using)
            result = function()
            after = pgfresh.django.stats(using)
            if after["hits"] > before["hits"] and after["misses"] == before["misses"]:
                return result
        raise AssertionError(pgfresh.django.get_cache(using).report())

    return until_it_hits


@pytest.fixture
def catch_ups(monkeypatch):
    """Grows by one for each round trip that a unit of work makes to catch up."""
    made, catch_up = [], waiting.catch_up
    monkeypatch.setattr(waiting, "catch_up", lambda *arguments: made.append(1) or catch_up(*arguments))
    return made
