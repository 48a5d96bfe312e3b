"""Where a unit of work begins and ends: other threads, forks, decorators and responses."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pgfresh

NAME = "SELECT name FROM shops WHERE id = 1"


def set_price(app, price):
    app.db.execute("UPDATE products SET price = %s WHERE id = 1", [price])


def test_what_an_inner_unit_waited_for_counts_for_the_outer(app):
    app.warm()
    with pgfresh.fresh():
        assert app.value() == 10
        set_price(app, 11)
        with pgfresh.fresh():
            pass
        assert app.value() == 11


def test_a_reply_to_a_thread_outside_the_unit_counts(app):
    app.warm()
    with pgfresh.fresh(), ThreadPoolExecutor(1) as helper:
        assert app.value() == 10
        app.db.execute("UPDATE products SET price = 11; UPDATE shops SET name = 'new'")
        assert helper.submit(contextvars.Context().run, app.value, NAME).result() == "new"
        assert app.value() == 11
