"""Connections that are shared, used through the driver, or given loaders of their own."""

import threading

import pytest
from django.db import connection, connections, transaction
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from shop.models import Maker

from pgfresh.queries import plans


def name(using="default"):
    return Maker.objects.using(using).get(id=1).name


def test_threads_that_share_a_connection_lose_no_write(sql, warm, monkeypatch):
    shared, discover = connections["default"], plans.discover
    writer = threading.Thread(target=lambda: shared.cursor().execute("INSERT INTO shop_tag VALUES ('new')"))

    def write_meanwhile(*arguments):
        if writer.ident is None:
            writer.start()
            writer.join(0.2)  # in vain, if it waits for its turn
        return discover(*arguments)

    monkeypatch.setattr(plans, "discover", write_meanwhile)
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
