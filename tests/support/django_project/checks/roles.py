"""An alias whose login has no rights of its own, and which reaches the database through PgBouncer."""

import os
from contextlib import closing

import psycopg
from shop.models import Product

import pgfresh.django


def test_the_listener_takes_on_the_role(sql, warm):
    listener = pgfresh.django.get_cache("assuming").listener
    listener.start()
    with closing(psycopg.connect(os.environ["POOLED_URL"], autocommit=True)) as other:
        [(is_left_behind,)] = other.execute("SELECT current_user <> session_user")
        assert not is_left_behind

    @pgfresh.fresh
    def price():
        return Product.objects.using("assuming").get(id=1).price

    assert warm(price, "assuming") == 450
    sql.execute("UPDATE shop_product SET price = 451 WHERE id = 1")
    assert price() == 451
    # Only a role that may read the table is told which of its rows changed.
    with closing(psycopg.connect(os.environ["POOLED_URL"])) as busy:
        busy.execute("SELECT 1")  # holds the backend on which Django set the role, if it is shared
        sql.execute("UPDATE shop_product SET price = 1 WHERE id = 2")
        listener.catch_up()
    freshness = listener.feed.freshness
    [table] = [each for each in freshness.tables if each.name.name == "shop_product"]
    assert "id=2" in table.scopes
