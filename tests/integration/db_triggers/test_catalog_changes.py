"""Changes that no trigger reports, and tables whose triggers cannot be trusted."""

import logging
import subprocess

import pytest

from db_triggers.watches import installation
from pgfresh import Watch
from tests.support.shop import connect, is_hit, logged, reader, stock, warm
from tests.support.waiting import wait_until

TOTAL = "SELECT coalesce(sum(amount), 0) FROM sales"
ALWAYS = "ALTER TABLE products ENABLE ALWAYS TRIGGER pgfresh_update"


@pytest.fixture
def sales(db):
    """Partitions on two levels, one of them with its columns in another order."""
    db.execute("""
        CREATE TABLE sales (region int, amount int, body json) PARTITION BY LIST (region);
        CREATE TABLE north PARTITION OF sales FOR VALUES IN (1);
        CREATE TABLE south (body json, gone int, amount int, region int);
        ALTER TABLE south DROP gone;
        ALTER TABLE sales ATTACH PARTITION south FOR VALUES IN (2);
        CREATE TABLE west PARTITION OF sales FOR VALUES IN (3) PARTITION BY RANGE (amount);
        CREATE TABLE far_west PARTITION OF west DEFAULT;
        INSERT INTO sales VALUES (1, 1), (2, 10), (3, 100);
        CREATE TABLE east (LIKE sales);
        INSERT INTO east VALUES (4, 1000)
    """)
    installation.install(db, Watch("sales"))


@pytest.mark.parametrize(
    "watch",
    [
        {},
        {"scope": "region"},
        {"columns": ["amount"], "where": {"region": [1, 2, 3, 4, 5]}},
        {"via": "log", "scope": ["region", "body"]},
        {"via": "log", "columns": ["amount"], "where": {"region": [1, 2, 3, 4, 5]}},
    ],
)
def test_writes_straight_into_any_partition_are_heard(sales, db, listener, watch):
    installation.install(db, Watch("sales", **watch), replace=True)
    read = reader(listener, db, TOTAL, "sales")
    for change, total in [
        ("UPDATE north SET amount = 2", 112),
        ("UPDATE south SET amount = 20", 122),
        ("DELETE FROM far_west", 22),
        ("UPDATE sales SET region = 2, amount = 3 WHERE region = 1", 23),
        ("CREATE TABLE later PARTITION OF sales FOR VALUES IN (5)", 23),
        ("INSERT INTO later VALUES (5, 500)", 523),
        ("ALTER TABLE sales ATTACH PARTITION east FOR VALUES IN (4)", 1523),
        ("UPDATE east SET amount = 2000", 2523),
        ("TRUNCATE later", 2023),
        ("ALTER TABLE sales DETACH PARTITION east", 23),
        ("DROP TABLE south", 0),
    ]:
        warm(read)
        db.execute(change)
        listener.catch_up()
        assert read() == total, change


def test_one_partition_can_be_cached_over(sales, db, listener):
    read = reader(listener, db, "SELECT sum(amount) FROM south", "south")
    for change, total in [("UPDATE sales SET amount = 5", 5), ("TRUNCATE sales", None)]:
        warm(read)
        db.execute(change)
        listener.catch_up()
        assert read() == total


def test_a_disabled_trigger_on_one_partition_is_found_and_mended(sales, db, listener):
    read = reader(listener, db, TOTAL, "sales")
    warm(read)
    db.execute("ALTER TABLE far_west DISABLE TRIGGER USER")
    listener.catch_up()
    assert "far_west" in listener.status().tables["sales"].reason
    assert installation.install(db, Watch("sales"))
    listener.catch_up()
    assert warm(read) == 111


def test_inheritance_children_need_and_get_their_own_triggers(products, db, listener):
    read = reader(listener, db, "SELECT sum(price) FROM products")
    warm(read)
    db.execute("CREATE TABLE books () INHERITS (products); INSERT INTO books (id, price) VALUES (3, 1)")
    listener.catch_up()
    assert read() == 31
    assert "public.books has no watch" in listener.status().tables["products"].reason
    assert installation.install(db, Watch("products"))
    listener.catch_up()
    for change, total in [("UPDATE books SET price = 2", 32), ("ALTER TABLE books NO INHERIT products", 30)]:
        warm(read)
        db.execute(change)
        listener.catch_up()
        assert read() == total


@pytest.mark.parametrize(
    "change",
    [
        f"ALTER TABLE products DISABLE TRIGGER pgfresh_update; UPDATE products SET price = 11; {ALWAYS}",
        "ALTER TABLE products ALTER price TYPE int USING price + 1",
        "ALTER TABLE products DROP price; ALTER TABLE products ADD price int DEFAULT 11",
        "ALTER TABLE products RENAME TO old; ALTER TABLE next.products SET SCHEMA public",
        "ALTER SCHEMA public RENAME TO old; ALTER SCHEMA next RENAME TO public",
    ],
    ids=["disabled for one write", "retyped", "column replaced", "table swapped", "schema swapped"],
)
def test_ddl_that_changes_rows_is_noticed_by_the_heartbeat(products, db, superuser_db, listen, change):
    db.execute("CREATE SCHEMA next; CREATE TABLE next.products AS SELECT 1 AS id, 11 AS price")
    installation.install(db, Watch("next.products"))
    read = reader(listen(max_staleness=0.4), db)
    assert warm(read) == 10
    superuser_db.execute(change)
    wait_until(lambda: read() == 11)
    assert warm(read) == 11


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_a_materialized_view_follows_refresh(products, db, listener, how):
    db.execute("CREATE MATERIALIZED VIEW prices AS TABLE products; CREATE UNIQUE INDEX ON prices (id)")
    read = reader(listener, db, "SELECT max(price) FROM prices", "prices")
    for price in (1, 2):
        warm(read)
        db.execute(f"UPDATE products SET price = {price}; REFRESH MATERIALIZED VIEW {how} prices")
        listener.catch_up()
        assert read() == price


def test_a_renamed_enum_label_outdates(products, db, listener):
    db.execute("CREATE TYPE size AS ENUM ('small'); ALTER TABLE products ADD size size DEFAULT 'small'")
    read = reader(listener, db, "SELECT size::text FROM products")
    listener.catch_up()
    assert warm(read) == "small"
    db.execute("ALTER TYPE size RENAME VALUE 'small' TO 'S'")
    listener.catch_up()
    assert read() == "S"


def test_a_changed_policy_outdates(products, db, listener):
    db.execute("""
        ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY visible ON products USING (true)
    """)
    read = reader(listener, db, "SELECT count(*) FROM products", vary=lambda: "anyone")
    assert warm(read) == 2
    db.execute("ALTER POLICY visible ON products USING (id = 1)")
    listener.catch_up()
    assert read() == 1


def test_vacuum_and_other_tables_outdate_nothing(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("VACUUM ANALYZE products")
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other"))
    db.execute("INSERT INTO other VALUES (1)")
    listener.catch_up()
    assert is_hit(read)


def test_the_heartbeat_waits_for_no_table_lock(sales, dsn, db, listener):
    read = reader(listener, db, TOTAL, "sales")
    warm(read)
    with connect(dsn, autocommit=False) as other:
        other.execute("LOCK sales")
        listener.catch_up()
        assert listener.status().serving
        assert is_hit(read)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("ALTER TABLE products DISABLE TRIGGER USER", "not ENABLE ALWAYS"),
        ("ALTER TABLE products DISABLE TRIGGER USER, ENABLE TRIGGER USER", "not ENABLE ALWAYS"),
        ("DROP TRIGGER pgfresh_update ON products", "lacks its UPDATE trigger"),
        (
            "CREATE OR REPLACE FUNCTION pgfresh_notify_v1() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN RETURN NULL; END'",
            "altered",
        ),
    ],
    ids=["disabled", "re-enabled", "dropped", "function replaced"],
)
def test_damaged_triggers_stop_the_hits_until_mended(db, listener, caplog, damage, reason):
    caplog.set_level(logging.INFO)
    stock(db, scope="shop_id")
    read = reader(listener, db)
    warm(read)
    db.execute(damage)
    listener.catch_up()
    for price in (11, 12):
        db.execute(f"UPDATE products SET price = {price}")
        assert read() == price
    [warning] = logged(caplog)
    assert reason in warning
    assert warning.endswith("Run: pgfresh install public.products --scope shop_id")

    assert installation.install(db, Watch("products", scope="shop_id"))
    listener.catch_up()
    assert warm(read) == 12
    assert logged(caplog, logging.INFO) == ["Caching over products again."]


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("plain", "has no watch. Run: pgfresh install public.plain"),
        ("nested", "has no watch. Run: pgfresh install public.plain"),
        ("counter", "not a table"),
        ("absent", "does not exist"),
    ],
)
def test_what_is_not_watched_is_not_cached(products, db, listener, caplog, table, reason):
    db.execute("""
        CREATE TABLE plain (id int); CREATE SEQUENCE counter;
        CREATE VIEW joined AS SELECT id FROM plain JOIN products USING (id);
        CREATE VIEW nested AS TABLE joined
    """)
    read = reader(listener, db, table=table)
    assert [read(), read()] == [10, 10]
    assert read.stats()["bypasses"] == 2
    [warning] = logged(caplog)
    assert reason in warning


@pytest.mark.parametrize("via", ["notify", "log"])
def test_triggers_survive_dump_and_restore(own_server, listen, tmp_path, via):
    def run(program, *arguments):
        subprocess.run([own_server.bin / program, "-d", own_server.url, *arguments], check=True)

    dump, watch = tmp_path / "dump", {"where": {"status": "published"}, "columns": ["price"], "scope": "id"}
    watch["via"] = via
    with connect(own_server.url) as db, listen(own_server.url, max_staleness=30) as listener:
        stock(db, **watch)
        db.execute("CREATE TABLE bodies (body json) PARTITION BY LIST ((body::text))")
        db.execute("CREATE TABLE any_body PARTITION OF bodies DEFAULT")
        installation.install(db, Watch("bodies"))
        db.execute("INSERT INTO products (id) VALUES (3)")  # so that the dump has rows of the log
        run("pg_dump", "--format=custom", "--file", dump)
        db.execute("UPDATE products SET price = 11; DROP TABLE bodies")
        read = reader(listener, db)
        assert warm(read) == 11

        run("pg_restore", "--clean", "--if-exists", dump)
        listener.catch_up()
        assert warm(read) == 10
        assert not installation.install(db, Watch("products", **watch))
        assert not installation.install(db, Watch("bodies"))
        db.execute("INSERT INTO bodies VALUES ('1'); UPDATE bodies SET body = '2'; TRUNCATE products")
        listener.catch_up()
        assert warm(read) is None

        run("pg_restore", "--data-only", "--disable-triggers", dump)
        listener.catch_up()
        assert read() == 10
        assert "not ENABLE ALWAYS" in listener.status().tables["products"].reason
