"""The report names the table whose writes outdate a statement or a function most."""

import pytest

import pgfresh
from db_triggers.listener import chores
from pgfresh import cached
from tests.support.shop import warm

JOINED = "SELECT s.name, p.price FROM products p JOIN shops s ON s.id = p.shop_id WHERE p.id = :id"


def blame(app, kind):
    [report] = [each for each in app.cache.report() if each.kind == kind]
    return report.outdated_by, report.outdated


@pytest.mark.parametrize("is_swept", [False, True])
def test_for_a_statement_and_a_function_that_names_its_tables(app, is_swept):
    read = pgfresh.fresh(cached(app.listener, "products", "shops")(lambda: app.rows(JOINED)))

    def write(statement):
        app.db.execute(statement)
        app.listener.catch_up()
        if is_swept:  # then the next call finds no entry to look at
            list(chores.steps(app.listener.feed.freshness))
        read()

    app.warm(JOINED)
    warm(read)
    pgfresh.invalidate_cache()
    read()
    assert blame(app, "query") == blame(app, "function") == (None, 0)
    for _ in range(2):
        write("UPDATE shops SET name = name || '!'")
    write("UPDATE products SET price = price + 1 WHERE id = 1")
    assert blame(app, "query") == blame(app, "function") == ("public.shops", 2)
    for _ in range(2):
        write("UPDATE products SET price = price + 1 WHERE id = 2")  # not a row of the statement's
    assert (blame(app, "query"), blame(app, "function")) == (("public.shops", 2), ("public.products", 3))
    assert read.report() in app.cache.report()


def test_a_write_that_a_recheck_finds_harmless_is_not_blamed(app):
    @pgfresh.fresh
    @cached(app.listener)
    def read():
        return app.value("SELECT count(*) FROM shops"), app.value()

    warm(read)
    for price in (10, 10, 11):
        app.db.execute(f"UPDATE shops SET name = name || '!'; UPDATE products SET price = {price}")
        assert read() == (2, price)
    assert blame(app, "function") == ("public.products", 1)


def test_a_function_that_runs_uncached_has_its_reason(app):
    read = cached(app.listener)(lambda: app.value("SELECT random() FROM shops"))
    for _ in range(3):
        read()
    report = read.report()
    assert (report.calls, report.hits, report.uncached) == (3, 0, 3)
    assert "random()" in report.reason
