"""Connections that are shared, used through the driver, or given loaders of their own."""

import threading
from contextlib import closing

import pytest
from django.db import connection, connections, transaction
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from django.db.backends.signals import connection_created
from shop.models import Maker, Tag

from pgfresh.queries import planner

KEPT = sorted({"default", "pooled"} & set(connections))
VARCHAR = 1043


def name(using="default"):
    return Maker.objects.using(using).get(id=1).name


def slug(using):
    return Tag.objects.using(using).get().slug


def shout(wrapper):
    """Makes a connection load varchar in capitals."""
    wrapper.ensure_connection()
    if is_psycopg3:
        from psycopg.adapt import Loader

        loader = type("Shouting", (Loader,), {"load": lambda _, data: bytes(data).decode().upper()})
        wrapper.connection.adapters.register_loader(VARCHAR, loader)
    else:
        from psycopg2.extensions import new_type, register_type

        register_type(
            new_type((VARCHAR,), "SHOUTING", lambda text, _: text and text.upper()), wrapper.connection
        )


def test_threads_that_share_a_connection_lose_no_write(sql, warm, monkeypatch):
    shared, discover = connections["default"], planner.discover
    writer = threading.Thread(target=lambda: shared.cursor().execute("INSERT INTO shop_tag VALUES ('new')"))

    def write_meanwhile(*arguments, **options):
        if writer.ident is None:
            writer.start()
            writer.join(0.2)  # in vain, if it waits for its turn
        return discover(*arguments, **options)

    monkeypatch.setattr(planner, "discover", write_meanwhile)
    shared.inc_thread_sharing()
    warm(Maker.objects.filter(name__endswith="shared").exists)
    writer.join()
    shared.dec_thread_sharing()
    assert sql.execute("SELECT count(*) FROM shop_tag").fetchone() == (2,)


@pytest.mark.skipif(is_psycopg3, reason="psycopg 3 shows all its traffic in one place")
def test_a_write_through_a_cursor_of_another_class_is_noticed(warm):
    from psycopg2.extras import RealDictCursor

    def count():
        return Maker.objects.filter(name="Draft").count()

    warm(count)
    with transaction.atomic():
        name(), Maker.objects.filter(name="Opens the transaction").count(), count()
        with connection.connection.cursor(cursor_factory=RealDictCursor) as cursor:
            cursor.execute("UPDATE shop_maker SET name = 'Draft'")
        assert count() == 2
        transaction.set_rollback(True)
    assert count() == 0


@pytest.mark.parametrize("alias", KEPT)
def test_a_connection_with_a_loader_of_its_own_shares_no_results(alias, warm):
    wrapper = connections[alias]
    assert warm(lambda: slug(alias), alias) == "green"
    try:
        shout(wrapper)
        assert warm(lambda: slug(alias), alias) == "GREEN"
        wrapper.close()  # a pool gives the same one again
        assert slug(alias) == ("GREEN" if alias == "pooled" else "green")
    finally:
        wrapper.close()
        wrapper.close_pool()
    assert slug(alias) == "green"


@pytest.mark.parametrize("alias", KEPT)
def test_loaders_that_every_connection_gets_cost_no_hits(alias, warm):
    def set_up(connection, **_):
        connection.cursor().execute("RESET work_mem")  # as django.contrib.postgres asks for hstore's oid
        shout(connection)

    def on_a_new_connection():
        with closing(connections[alias]):
            return Tag.objects.using(alias).values_list("slug").get(slug="green")

    connections[alias].close()
    connection_created.connect(set_up)
    try:
        assert warm(on_a_new_connection, alias) == ("GREEN",)
    finally:
        connection_created.disconnect(set_up)
        connections[alias].close_pool()
