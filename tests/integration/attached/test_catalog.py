"""A change to the catalog ends the cached results that it can affect, and no others."""

import secrets

import pytest

import pgfresh
from db_triggers.freshness import waiting
from pgfresh.queries import planner
from tests.support.attached import PRICE

TAXED = "SELECT taxed(price) FROM products WHERE id = :id"
DEFINE = "CREATE OR REPLACE FUNCTION taxed(n int) RETURNS int LANGUAGE sql RETURN n + {}"


def hear(app):
    """As the listener's next regular heartbeat would."""
    feed = app.listener.feed
    for witness in feed.freshness.witnesses:
        feed.freshness.ask_again(witness)
    waiting.run_blocking(waiting.catch_up(feed, waiting.THREAD))


def learnt(app, sql):
    function = pgfresh.cached(app.listener)(lambda: app.value(sql))
    for _ in range(4):
        function()
    assert function.stats()["hits"]
    return function


def is_hit(function):
    before = function.stats()["hits"]
    function()
    return function.stats()["hits"] > before


def test_what_other_clients_create_touches_nothing(app, superuser_db):
    app.db.execute(DEFINE.format(1))
    function, role = learnt(app, TAXED), f"role_{secrets.token_hex(4)}"
    with app.examining(0):
        for change in (
            "CREATE TEMPORARY VIEW products AS SELECT 1",
            "CREATE FUNCTION pg_temp.taxed(int) RETURNS int LANGUAGE sql RETURN 1",
            "CREATE TABLE unrelated (id serial PRIMARY KEY)",
            f"CREATE ROLE {role}",
            f"DROP ROLE {role}",
        ):
            superuser_db.execute(change)
            hear(app)
            assert (is_hit(function), app.is_hit(TAXED)) == (True, True), change


def test_a_replaced_function_ends_only_what_calls_it(app):
    app.db.execute(DEFINE.format(1))
    taxed, plain = learnt(app, TAXED), learnt(app, PRICE)
    outer = pgfresh.cached(app.listener)(lambda: taxed())
    assert [outer() for _ in range(3)] == [11, 11, 11]
    app.db.execute(DEFINE.format(2))
    hear(app)
    assert (is_hit(plain), app.is_hit(PRICE)) == (True, True)
    with app.examining(1):
        assert (outer(), taxed(), app.value(TAXED)) == (12, 12, 12)


def test_a_new_schema_on_the_search_path_ends_a_functions_result(app):
    function = learnt(app, PRICE)
    app.db.execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER CREATE VIEW products AS SELECT 1 id, 99 price")
    hear(app)
    assert function() == 99


def test_a_function_that_reads_no_table_is_still_not_cached(app):
    function = pgfresh.cached(app.listener)(lambda: app.value("SELECT 1"))
    assert not any(is_hit(function) for _ in range(4))


@pytest.fixture
def around_discovery(app, monkeypatch):
    """Runs one command just before the next discovery, and one after its transaction has ended."""

    def arrange(before, after):
        discover, overlook = planner.discover, planner.Session.overlook_traffic

        async def first(*arguments, **options):
            monkeypatch.setattr(planner, "discover", discover)
            monkeypatch.setattr(planner.Session, "overlook_traffic", then)
            before()
            return await discover(*arguments, **options)

        def then(session):
            monkeypatch.setattr(planner.Session, "overlook_traffic", overlook)
            overlook(session)
            after()

        monkeypatch.setattr(planner, "discover", first)

    return arrange


def test_a_change_that_is_heard_during_discovery_is_not_missed(app, around_discovery):
    app.db.execute(DEFINE.format(1))
    app.warm()
    hear(app)
    around_discovery(lambda: None, lambda: (app.db.execute(DEFINE.format("random() * 0")), hear(app)))
    assert "random()" in app.reason(TAXED)


def test_a_change_that_is_undone_before_the_listener_looks_is_not_missed(app, around_discovery):
    app.db.execute(DEFINE.format("random() * 0").replace("n int", "n bigint"))
    app.warm()
    hear(app)
    around_discovery(
        lambda: app.db.execute(DEFINE.format(1)), lambda: app.db.execute("DROP FUNCTION taxed(int)")
    )
    assert "random()" in app.reason(TAXED)


def test_a_change_to_a_new_table_just_after_discovery_is_not_missed(app, around_discovery):
    swap = "ALTER TABLE products RENAME price TO old; ALTER TABLE products ADD price regclass"
    around_discovery(lambda: None, lambda: app.db.execute(swap))
    assert not any(app.is_hit() for _ in range(4))
