"""Which writes outdate which entries."""

from contextvars import ContextVar
from uuid import uuid4

import asyncpg
import pytest

from db_triggers.names import TableName
from db_triggers.watches import ddl, installation, models
from pgfresh import PgfreshError, Watch, cached, invalidate_cache
from tests.support.proxy import Proxy
from tests.support.shop import connect, is_hit, logged, reader, stock, value, warm
from tests.support.waiting import wait_until


def test_every_function_over_a_table_follows_it(products, db, listener):
    one, other = reader(listener, db), reader(listener, db, table="public.products")
    assert warm(one) == warm(other) == 10
    db.execute("UPDATE products SET price = 11")
    wait_until(lambda: one() == other() == 11)


def test_many_writes_cost_one_miss(products, db, listener):
    read = reader(listener, db)
    for price in range(500):
        db.execute("UPDATE products SET price = %s", [price])
    listener.catch_up()
    assert {read() for _ in range(600)} == {499}
    assert (read.stats()["misses"], read.stats()["hits"]) == (1, 599)


def test_any_of_several_tables_outdates(products, db, listener):
    db.execute("CREATE TABLE taxes AS SELECT 1 AS tax")
    installation.install(db, Watch("taxes"))
    gross = cached(listener, "products", "taxes")(lambda: value(db) + value(db, "TABLE taxes"))
    for write, expected in [("UPDATE taxes SET tax = 2", 12), ("UPDATE products SET price = 20", 22)]:
        warm(gross)
        db.execute(write)
        listener.catch_up()
        assert gross() == expected


def test_invalidate_cache_needs_no_write(products, db, listener):
    read = reader(listener, db)
    warm(read)
    invalidate_cache()
    assert [is_hit(read), is_hit(read)] == [False, True]


@pytest.fixture
def count(db, listener):
    @cached(listener, "items", scope="owner")
    def count(owner):
        return value(db, "SELECT count(*) FROM items WHERE owner = %s", owner)

    return count


@pytest.mark.parametrize(
    ("kind", "mine", "theirs"),
    [("int", 1, 2), ("uuid", uuid4(), uuid4()), ("text", "秘" * 3000, "b")],
    ids=["int", "uuid", "text"],
)
def test_a_scope_ignores_writes_to_other_scopes(db, listener, count, kind, mine, theirs):
    db.execute(f"CREATE TABLE items (owner {kind})")
    installation.install(db, Watch("items", scope="owner"))
    listener.catch_up()
    assert warm(count, mine) == warm(count, theirs) == 0
    db.execute("INSERT INTO items VALUES (%s)", [theirs])
    listener.catch_up()
    assert is_hit(count, mine)
    assert warm(count, theirs) == 1
    db.execute("UPDATE items SET owner = %s", [mine])
    listener.catch_up()
    assert (count(mine), count(theirs)) == (1, 0)


@pytest.mark.parametrize(
    ("kind", "scope", "asked", "written"),
    [
        ("int", None, 1, "1"),
        ("int", "other", 1, "1"),
        ("int", "owner", "01", "1"),
        ("int", "owner", 1.0, "1"),
        ("numeric", "owner", 1, "1.0"),
        ("char(3)", "owner", "a ", "a"),
        ("uuid", "owner", "A" * 32, "a" * 32),
    ],
)
def test_where_values_may_be_spelled_differently_any_write_outdates(
    db, listener, count, kind, scope, asked, written
):
    db.execute(f"CREATE TABLE items (owner {kind}, other int DEFAULT 7)")
    installation.install(db, Watch("items", scope=scope))
    listener.catch_up()
    assert warm(count, asked) == 0
    db.execute("INSERT INTO items VALUES (%s)", [written])
    listener.catch_up()
    assert count(asked) == 1


@pytest.mark.parametrize(
    ("scope", "survived"),
    [("id", [True, False]), ("code", [True, True]), ("kinds.code", [False, True])],
)
def test_a_scope_over_two_tables(db, listener, scope, survived):
    column, tables = scope.rpartition(".")[2], ("items", "kinds")
    for table in tables:
        db.execute(f"CREATE TABLE {table} ({column} int)")
        installation.install(db, Watch(table, scope=column))
    read = cached(listener, *tables, scope=scope)(lambda id=1, code=1: None)  # noqa: A006
    for table, expected in zip(tables, survived, strict=True):
        warm(read)
        db.execute(f"INSERT INTO {table} VALUES (7)")
        listener.catch_up()
        assert is_hit(read) == expected, table
    with pytest.raises(ValueError, match="not among those named"):
        cached(listener, "items", scope="kinds.code")


async def test_a_coroutine_that_a_wrapper_passes_on_is_not_stored(products, listener, caplog):
    async def seven():
        return 7

    read = cached(listener, "products", copy=False)(lambda: seven())
    assert [await read(), await read()] == [7, 7]
    assert "directly on the async function" in caplog.text


def test_under_a_collation_that_equates_other_spellings_any_write_outdates(db, superuser_db, listener):
    # A real one needs ICU, which not every build has.
    db.execute('CREATE COLLATION loose FROM "C"; CREATE TABLE items (owner text COLLATE loose)')
    superuser_db.execute("UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'loose'")
    installation.install(db, Watch("items", scope="owner"))
    read = cached(listener, "items", scope="owner")(lambda owner: None)
    warm(read, "ANN")
    db.execute("INSERT INTO items VALUES ('ann')")
    listener.catch_up()
    assert not is_hit(read, "ANN")


@pytest.mark.parametrize("via", ["notify", "log"])
def test_a_virtual_column_can_filter_a_watch_but_is_no_scope(db, superuser_db, listener, via):
    computed = db.info.server_version >= 180000
    db.execute(f"CREATE TABLE items (raw int, shop int {'GENERATED ALWAYS AS (raw) VIRTUAL' * computed})")
    if not computed:  # an earlier server has none, so the catalog only says that it is one
        superuser_db.execute("UPDATE pg_attribute SET attgenerated = 'v' WHERE attname = 'shop'")
    watch = Watch("items", scope="shop", via=via)
    with pytest.raises(PgfreshError, match="virtual generated column"):
        installation.install(db, watch)
    [family] = installation.inspect(db, [TableName.parse("items")])
    assert not models.wanted(family, models.Keys(foreign=["shop"]), "mark").scope
    if not computed:
        return

    read = cached(listener, "items", scope="shop", strict=True)(lambda shop: None)
    filtered = Watch("items", where={"shop": 7}, columns=["shop"], via=via)
    for each in watch, filtered:
        for statement in ddl.install_sql(each):  # as 0.2 did, with no check
            db.execute(statement)
        if each is filtered:
            read = cached(listener, "items", strict=True)(lambda shop: 0)
        for write in "INSERT INTO items VALUES (7)", "UPDATE items SET raw = 8":
            warm(read, 7)
            db.execute(write)
            assert not is_hit(read, 7)


def test_tenants_never_get_each_other_s_rows(products, db, dsn, listener, caplog):
    db.execute("""
        ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own ON products USING (shop_id = current_setting('app.shop')::int)
    """)
    shop = ContextVar("shop")

    def prices(connection):
        return value(connection, "SELECT sum(price) FROM products")

    blind = cached(listener, "products", connection="connection")(prices)
    aware = cached(listener, "products", connection="connection", vary=shop.get)(prices)
    with connect(dsn) as one, connect(dsn) as two:
        for number, connection in 3 * [(1, one), (2, two)]:
            connection.execute(f"SET app.shop = {number}")
            shop.set(number)
            assert blind(connection) == aware(connection) == number * 10
    # A process's first load under this policy only shows that the setting matters.
    assert (blind.stats()["hits"], aware.stats()["hits"]) in [(0, 3), (0, 4)]
    [warning] = logged(caplog)
    assert "row-level security" in warning
    assert listener.status().tables["products"].row_security


def test_turning_on_row_security_stops_the_hits(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    listener.catch_up()
    assert read() is None
    assert not is_hit(read)


@pytest.mark.parametrize("inner_is_warm", [False, True])
def test_an_outer_result_follows_the_inner_function_s_table(products, db, listener, inner_is_warm):
    db.execute("CREATE TABLE pages (id int)")
    installation.install(db, Watch("pages"))
    inner = reader(listener, db)
    outer = cached(listener, "pages")(lambda: f"{inner()} EUR")
    if inner_is_warm:
        warm(inner)
    assert warm(outer) == "10 EUR"
    db.execute("UPDATE products SET price = 11")
    listener.catch_up()
    assert outer() == "11 EUR"


def test_an_outer_result_follows_another_database_and_needs_its_lease(db, databases, listener, listen):
    db.execute("CREATE TABLE pages (id int)")
    installation.install(db, Watch("pages"))
    url = databases.create()
    with connect(url) as far, Proxy(url) as proxy, listen(proxy.url, max_staleness=0.4) as far_listener:
        stock(far)
        inner = reader(far_listener, far)
        outer = cached(listener, "pages")(lambda: inner())
        exact = cached(listener, "pages", strict=True)(lambda: inner())
        for price in range(20):
            warm(exact)
            far.execute("UPDATE products SET price = %s", [price])
            assert exact() == price
        warm(outer)
        proxy.freeze()
        far.execute("UPDATE products SET price = 99")
        wait_until(lambda: not far_listener.status().serving)
        assert outer() == 99


async def test_asyncpg_records_are_cached(products, dsn, listener):
    @cached(listener, "products", connection="pool")
    async def rows(pool):
        return await pool.fetch("SELECT id, gen_random_uuid(), now() FROM products ORDER BY id")

    async with asyncpg.create_pool(dsn, min_size=1) as pool:
        (await rows(pool)).clear()
        assert [row["id"] for row in await rows(pool)] == [1, 2]
    assert rows.stats()["hits"] == 1
