"""Watches that report through the change log: what is heard, and how exactly."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from db_triggers.names import TableName
from db_triggers.watches import installation
from pgfresh import Watch, cached, install_sql
from tests.support import first_log
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.waiting import wait_until


@pytest.fixture
def products(db):
    stock(db, via="log", scope=("id", "shop_id", "note"))


class Pins:
    """Tells which pinned reads of `products` a write outdates."""

    def __init__(self, listener, db):
        self.listener, self.db = listener, db
        self.freshness = listener.feed.freshness
        self.table = self.freshness.track(TableName(None, "products"))

    def outdated(self, write, **pins):
        self.listener.catch_up()
        assert self.table.verdict.problem is None
        scopes = {
            (column, each): self.table.scopes_of({column: [each]}) or [None]
            for column, values in pins.items()
            for each in values
        }
        before = self.freshness.generation
        self.db.execute(write)
        self.listener.catch_up()
        assert not self.freshness.unchanged(self.table, None, before)
        return [pin for pin, [s] in scopes.items() if not self.freshness.unchanged(self.table, s, before)]


@pytest.fixture
def pins(products, listener, db):
    return Pins(listener, db)


def test_a_write_outdates_the_old_and_new_value_of_each_scope_column(pins):
    write = "UPDATE products SET shop_id = 3, note = 'é' WHERE id = 1"
    assert pins.outdated(write, id=[1, 2], shop_id=[1, 2, 3], note=["é", "e"]) == [
        ("id", 1),
        ("shop_id", 1),
        ("shop_id", 3),
        ("note", "é"),
    ]
    assert pins.outdated("DELETE FROM products WHERE id = 2", id=[1, 2]) == [("id", 2)]
    assert pins.outdated("TRUNCATE products", id=[7]) == [("id", 7)]


def test_a_null_outdates_no_value(pins):
    write = "INSERT INTO products (id, shop_id) VALUES (3, NULL)"
    assert pins.outdated(write, id=[1, 3], shop_id=[1], note=[""]) == [("id", 3)]


def test_a_few_hundred_rows_outdate_their_scopes_and_more_the_whole_table(pins, db):
    write = "INSERT INTO products (id, shop_id) SELECT n, 5 + mod(n, 2) FROM generate_series({}, {}) n"
    assert pins.outdated(write.format(10, 265), id=[1], shop_id=[1, 5]) == [("shop_id", 5)]
    assert pins.outdated(write.format(300, 5000), id=[1], shop_id=[1]) == [("id", 1), ("shop_id", 1)]
    assert value(db, "SELECT count(*) FROM pgfresh_log.changes WHERE relation <> 0") == 256 + 257
    assert pins.outdated("DELETE FROM products WHERE id = 2", id=[1, 2]) == [("id", 2)]


def test_a_bulk_write_to_one_table_leaves_another_its_scopes(pins, db):
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other", via="log", scope="id"))
    write = "INSERT INTO other SELECT generate_series(1, 5000); DELETE FROM products WHERE id = 2"
    assert pins.outdated(write, id=[1, 2]) == [("id", 2)]


def test_switching_ways_under_load_serves_nothing_stale(products, dsn, db, listener):
    done = threading.Event()

    def write_and_read(row):
        with connect(dsn) as own:
            read, price = reader(listener, own, "SELECT price FROM products WHERE id = %s", strict=True), 0
            while not done.is_set():
                own.execute("UPDATE products SET price = %s WHERE id = %s", [price := price + 1, row])
                assert [read(row), read(row)] == [price, price]
            return read.stats()["hits"]

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write_and_read, row) for row in (1, 2)]
        try:
            for via in ["notify", "log"] * 3:
                due = value(db) + 25
                wait_until(lambda due=due: value(db) >= due or writers[0].done())
                installation.install(
                    db, Watch("products", via=via, scope="id"), replace=True, lock_timeout=30
                )
        finally:
            done.set()
        assert sum(writer.result() for writer in writers) > 0


def test_the_bell_has_a_quiet_table_followed_at_once(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("UPDATE products SET price = 11")
    wait_until(lambda: read() == 11, timeout=5)  # the next heartbeat is 7.5 s away


def test_commits_are_heard_in_whatever_order_they_land(products, dsn, db, listener):
    price = cached(listener, "products", scope="id", strict=True, connection="db")(
        lambda id, db=db: value(db, "SELECT price FROM products WHERE id = %s", id)  # noqa: A006
    )
    with connect(dsn, autocommit=False) as slow:
        slow.execute("SAVEPOINT s; UPDATE products SET price = 0 WHERE id = 1; ROLLBACK TO s")
        slow.execute("UPDATE products SET price = 11 WHERE id = 1")
        db.execute("UPDATE products SET price = 21 WHERE id = 2")
        assert [warm(price, 1), warm(price, 2)] == [10, 21]
        slow.commit()
    assert price(1) == 11
    assert is_hit(price, 2)


@pytest.mark.parametrize(
    "migration",
    [
        "ADD extra json",
        "ALTER shop_id TYPE bigint",
        "ALTER shop_id TYPE text",
        "RENAME shop_id TO store_id",
        "DROP shop_id",
        "DROP shop_id, ADD shop_id uuid",
    ],
)
def test_a_migration_is_not_hindered_and_writes_are_still_heard(pins, db, migration):
    db.execute("UPDATE products SET price = 1")  # so that this session has the trigger's plans
    db.execute(f"ALTER TABLE products {migration}")
    assert ("id", 1) in pins.outdated("UPDATE products SET price = 2 WHERE id = 1", id=[1])
    db.execute("ALTER TABLE products RENAME TO goods; DELETE FROM goods; DROP TABLE goods")


def test_the_statements_pass_through_a_driver_that_looks_for_placeholders(db):
    db.execute('CREATE TABLE odd ("100%" int, ":a $pgfresh$ {NEW}" int)')
    watch = Watch("odd", via="log", scope=["100%", ":a $pgfresh$ {NEW}"])
    for statement in install_sql(watch):
        db.execute(statement, ())
    db.execute("INSERT INTO odd VALUES (1, 2)")
    assert value(db, "SELECT scopes FROM pgfresh_log.changes") == ["100%=1", ":a $pgfresh$ {NEW}=2"]
    assert not installation.install(db, watch)


def test_the_last_uninstall_removes_the_log(products, db, listener):
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other", via="log"))
    read = reader(listener, db)
    warm(read)
    installation.uninstall(db, "other")
    listener.catch_up()
    assert is_hit(read)
    installation.uninstall(db, "products")
    assert value(db, "SELECT to_regnamespace('pgfresh_log')") is None
    db.execute("UPDATE products SET price = 11")
    listener.catch_up()
    assert read() == 11
    assert listener.status().reconnects == 0


def test_a_verdict_is_replaced_only_when_the_catalog_entry_changes(pins, db, listener):
    db.execute("CREATE TABLE plain (id int); CREATE VIEW shown AS TABLE plain")
    table, view = pins.table, pins.freshness.track(TableName(None, "shown"))
    for change, replaced in [
        ("UPDATE products SET price = 0; ANALYZE products", []),
        ("GRANT SELECT ON products TO PUBLIC", [table]),
        ("CREATE POLICY everyone ON products USING (true)", [table]),
        ("GRANT SELECT (id) ON shown TO PUBLIC", [view]),
        ("CREATE OR REPLACE VIEW shown AS SELECT id FROM plain WHERE id > 0", [view]),
    ]:
        listener.catch_up()
        listener.catch_up()
        before = {each: each.verdict for each in (table, view)}
        db.execute(change)
        listener.catch_up()
        assert [each for each in before if each.verdict is not before[each]] == replaced, change
    assert view.verdict.oid == value(db, "SELECT 'shown'::regclass::oid")


def test_a_witness_follows_the_catalog_and_one_that_fails_harms_nothing(db, listen):
    listener = listen(max_staleness=0.4)
    listener.start()
    freshness = listener.feed.freshness
    count = freshness.track_witness("SELECT count(*)::text FROM pg_proc WHERE proname = 'answer'")
    broken = freshness.track_witness("SELECT (1 / 0)::text")
    listener.catch_up()
    assert (count.value, broken.value) == ("0", None)
    db.execute("CREATE FUNCTION answer() RETURNS int RETURN 42")
    wait_until(lambda: count.value == "1")
    assert listener.status().reconnects == 0
    listener.close()
    assert count.value is None


@pytest.mark.parametrize("watch", [{}, {"scope": "id"}, {"scope": "id", "columns": ["price"]}])
def test_an_update_that_changes_nothing_is_not_logged_whatever_the_columns_types(db, watch):
    stock(db, via="log", **watch)
    db.execute("UPDATE products SET price = price")
    db.execute("ALTER TABLE products ADD extra json DEFAULT '{}', DROP status")
    db.execute("UPDATE products SET price = price, extra = '{}'")
    assert value(db, "SELECT count(*) FROM pgfresh_log.changes") == 0
    db.execute("UPDATE products SET price = NULL WHERE id = 1")
    assert value(db, "SELECT count(*) FROM pgfresh_log.changes") == 1


def test_a_value_that_becomes_null_or_empty_is_outdated(pins):
    assert pins.outdated("UPDATE products SET note = '' WHERE id = 1", note=["", "a"]) == [("note", "")]
    assert pins.outdated("UPDATE products SET note = NULL WHERE id = 1", note=["", "a"]) == [("note", "")]


@pytest.mark.parametrize(
    ("install", "via", "scope"),
    [
        (installation.install, "log", ["email", "team"]),
        (first_log.install, "log", ["email", "team"]),
        (installation.install, "notify", "team"),
    ],
)
def test_scopes_are_compared_as_bytes_beside_a_column_that_ignores_case(db, listener, install, via, scope):
    db.execute("""
        DO $$ BEGIN
            CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        EXCEPTION WHEN feature_not_supported THEN  -- a server built without ICU
            CREATE COLLATION nocase FROM "C";
        END $$;
        CREATE TABLE products (email text COLLATE nocase, team text);
        INSERT INTO products VALUES ('a@example.com', 'Ops')
    """)
    install(db, Watch("products", via=via, scope=scope))
    outdated = Pins(listener, db).outdated("UPDATE products SET team = 'ops'", team=["Ops", "ops"])
    assert outdated == [("team", "Ops"), ("team", "ops")]
