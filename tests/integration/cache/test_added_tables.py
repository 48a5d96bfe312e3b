"""Tables that a load names as it runs, and tables that nothing uses any more."""

import asyncio
import gc
import traceback

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from db_triggers.names import TableName
from db_triggers.watches import installation
from pgfresh import Watch, cached
from pgfresh.core.hit import enclosing_load
from tests.support.shop import is_hit, logged, value, warm
from tests.support.waiting import wait_until


@pytest.fixture
def stock(products, db):
    db.execute("CREATE TABLE stock AS SELECT 5 AS units")
    installation.install(db, Watch("stock"))


def units_reader(listener, db):
    @cached(listener, "products", strict=True, connection="connection")
    def units(connection=db):
        found = value(connection, "SELECT units FROM stock")
        enclosing_load().read(TableName.parse("stock"))
        return found

    return units


def test_an_added_table_is_followed(stock, listener, db):
    units = units_reader(listener, db)
    assert warm(units) == 5
    db.execute("UPDATE stock SET units = 4")
    assert units() == 4


@pytest.mark.parametrize(
    ("statement", "warning"),
    [
        ("ALTER TABLE stock DISABLE TRIGGER USER", "Not caching over stock"),
        ("ALTER TABLE stock ENABLE ROW LEVEL SECURITY", "stock has row-level security"),
    ],
)
def test_an_added_table_is_checked_like_a_named_one(stock, listener, db, caplog, statement, warning):
    db.execute(statement)
    units = units_reader(listener, db)
    for expected in (5, 4, 3, 2):
        db.execute(f"UPDATE stock SET units = {expected}")
        assert (units(), is_hit(units)) == (expected, False)
        listener.catch_up()  # which checks the table
    assert sum(warning in message for message in logged(caplog)) == 1


def test_rule_4_covers_an_added_table(stock, listener, db, dsn, caplog):
    db.execute("CREATE SCHEMA other; CREATE TABLE other.stock AS SELECT 77 AS units")
    units = units_reader(listener, db)
    warm(units)
    units.clear()
    with psycopg.connect(dsn, options="-csearch_path=other,public", autocommit=True) as elsewhere:
        assert units(elsewhere) == 77
    assert units() == 5
    assert any("search_path" in message for message in logged(caplog))


def test_the_tables_of_discarded_functions_leave_the_heartbeat(products, listener):
    functions = [cached(listener, "products", f"gone_{n}")(lambda: None) for n in range(500)]
    kept = cached(listener, "products")(lambda: None)
    listener.catch_up()
    assert len(listener.status().tables) == 501
    functions.clear()
    gc.collect()
    wait_until(lambda: list(listener.status().tables) == ["products"])
    warm(kept)


async def test_synchronous_calls_in_greenlets_share_one_load(products, listener, dsn):
    @cached(listener, "products", ignore="session")
    def price(session):
        return session.scalar(text("SELECT price FROM products, pg_sleep(0.05) WHERE id = 1"))

    async def request():
        async with AsyncSession(engine) as session:
            return await session.run_sync(price)

    engine = create_async_engine(dsn.replace("postgresql:", "postgresql+psycopg:"))
    try:
        assert await asyncio.gather(*(request() for _ in range(4))) == 4 * [10]
    finally:
        await engine.dispose()
    assert price.stats()["misses"] == 1


def test_a_traceback_shows_the_source_of_the_wrapper(products, listener):
    @cached(listener, "products")
    def broken(sku):
        raise LookupError(sku)

    with pytest.raises(LookupError) as caught:
        broken(1)
    [frame] = [f for f in traceback.extract_tb(caught.tb) if f.filename.startswith("<pgfresh hit")]
    assert frame.name.endswith("broken")
    assert frame.line.startswith("return _pg_fetch(")
