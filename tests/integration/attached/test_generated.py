"""An attached engine gives what a plain one does, for generated queries between generated writes."""

import os

from tests.support.attached import DRIVERS, closing_engine, engine_for, with_and_without_sqlalchemy
from tests.support.differential import differences
from tests.support.plain import PLAIN_DRIVERS
from tests.support.query_schema import DECLARED

# For a longer search by hand, with other seeds.
EFFORT = int(os.environ.get("PGFRESH_TEST_EFFORT", "1"))


def found(app, seed, queries, **options):
    attached = app.attach(app.dsn, pure=DECLARED, **options)
    with closing_engine(engine_for(app.dsn, app.driver)) as plain:
        return list(differences(app.db, attached, plain, seed, queries=queries, writes=20 * EFFORT))


@with_and_without_sqlalchemy
def test_no_result_differs_from_a_plain_engines(app):
    assert (
        found(app, seed=10 * EFFORT + (DRIVERS + PLAIN_DRIVERS).index(app.driver), queries=24 * EFFORT) == []
    )
    stats = app.cache.stats()
    if app.driver == "psycopg2" and app.db.info.server_version < 150_000:
        assert "needs PostgreSQL 15" in app.cache.report()[0].reason
    else:
        assert stats["hits"] > 2 * stats["misses"] / 3, app.cache.report()


def test_the_comparison_finds_a_cache_that_does_not_catch_up(app):
    assert found(app, seed=1, queries=12, strict=False)
