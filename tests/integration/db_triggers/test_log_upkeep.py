"""The log looks after itself, and never fails or holds up a write."""

import asyncio
import subprocess

import pytest

from db_triggers.dsn import Dsn
from db_triggers.listener import log
from db_triggers.watches import installation
from pgfresh import Watch
from retrieval.apps.local_postgres import throwaway_server
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.waiting import wait_until

ROWS = "SELECT count(*) FROM pgfresh_log.changes"
PRUNE = "SELECT pgfresh_log.prune_v2(1, 4096)"


@pytest.fixture
def products(db):
    stock(db, via="log", scope="id")


def commit_many(db, count, table="busy"):
    """Writes every row in each of so many transactions."""
    db.execute(f"""
        DO $$ BEGIN FOR n IN 1..{count} LOOP
            UPDATE {table} SET price = price + 1; COMMIT;
        END LOOP; END $$
    """)


@pytest.fixture
def busy(db):
    db.execute("CREATE TABLE busy AS SELECT id, 0 AS price FROM generate_series(1, 100) id")
    installation.install(db, Watch("busy", via="log", scope="id"))


def test_writers_keep_it_small_with_no_listener_and_beside_a_pruner_that_never_ends(busy, dsn, db):
    commit_many(db, 30)
    with connect(dsn, autocommit=False) as stuck:
        db.execute(PRUNE)
        assert value(stuck, PRUNE)
        commit_many(db, 400)
        assert value(db, ROWS) < 33_000
    assert value(db, "SELECT count(*) FROM pgfresh_log.marks") < 50


def buffers(db, statement):
    """How many pages it touches, once its plans are made."""
    for _ in range(2):
        [explained] = value(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}")
    return explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"]


def test_an_open_transaction_adds_no_work_to_a_catch_up_or_a_prune(products, busy, dsn, db):
    def work():
        for _ in range(4):
            db.execute(PRUNE)
        recent = value(db, "SELECT pg_current_snapshot()::text")
        db.execute("UPDATE products SET price = price + 1 WHERE id = 1")
        reads = (f"SELECT pgfresh_log.read_v2('{since}')" for since in (recent, long_ago))
        return [buffers(db, statement) for statement in (*reads, PRUNE)]

    with connect(dsn, autocommit=False) as forgotten:
        forgotten.execute("UPDATE products SET price = 0 WHERE id = 2")
        long_ago = value(db, "SELECT pg_current_snapshot()::text")
        usual = work()
        db.execute("""
            DO $$ BEGIN FOR n IN 1..20 LOOP
                INSERT INTO pgfresh_log.changes
                SELECT pg_current_xact_id(), 'busy'::regclass, '{*}' FROM generate_series(1, 4000);
                COMMIT; PERFORM pgfresh_log.prune_v2(1, 4096); COMMIT;
            END LOOP; END $$
        """)
        assert value(db, "SELECT pg_relation_size('pgfresh_log.changes') / 8192") > 500
        for before, now in zip(usual, work(), strict=True):
            assert now < before + 60


def test_a_reader_that_keeps_up_loses_nothing_to_pruning(products, db, listener):
    read = reader(listener, db, "SELECT price FROM products WHERE id = %s")
    for _ in range(3):
        db.execute("UPDATE products SET price = price + 1 WHERE id = 2")
        db.execute(PRUNE)
        listener.catch_up()
        warm(read, 1)
        assert value(db, PRUNE)
        listener.catch_up()
        assert is_hit(read, 1)


def test_a_reader_that_slept_through_pruning_knows(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("SET pgfresh.bell = off; UPDATE products SET price = 11")
    for _ in range(4):  # the first notices of pruning are pruned too
        db.execute(PRUNE)
    assert value(db, f"{ROWS} WHERE relation <> 0") == 0
    listener.catch_up()
    assert read() == 11


def test_serializable_writers_do_not_conflict_over_it_and_a_listener_prunes_for_them(
    products, dsn, db, monkeypatch
):
    db.execute("CREATE TABLE a (id int); CREATE TABLE b (id int)")
    for table in "ab":
        installation.install(db, Watch(table, via="log", scope="id"))
    with connect(dsn) as first, connect(dsn) as second:
        for step in (
            "BEGIN ISOLATION LEVEL SERIALIZABLE",
            "INSERT INTO {} SELECT mod(n, 100) FROM generate_series(1, 300) n",
            "INSERT INTO {} VALUES (1)",
            PRUNE,
            "COMMIT",
        ):
            first.execute(step.format("a"))
            second.execute(step.format("b"))
    assert value(db, ROWS) == 2 * 257

    monkeypatch.setattr(log, "NEGLECTED_ROWS", 1)
    for _ in range(2):
        asyncio.run(log.prune_if_neglected(Dsn.parse(dsn)))
        db.execute("UPDATE products SET price = price + 1")
    assert value(db, ROWS) < 10


def test_rows_and_marks_from_another_cluster_are_ignored_and_swept(products, db, listener):
    read = reader(listener, db)
    warm(read)
    db.execute("""
        INSERT INTO pgfresh_log.changes VALUES ('99999999999', 'products'::regclass, '{*}'), ('3', 0, '{3}');
        INSERT INTO pgfresh_log.marks VALUES ('4', '99999999999:99999999999:', 7)
    """)
    listener.catch_up()
    assert is_hit(read)
    assert not value(db, PRUNE)
    assert value(db, PRUNE)
    assert value(db, f"{ROWS} WHERE xid IN ('3', '99999999999')") == 0


def test_a_dump_works_in_another_cluster(own_server, listen, postgres_version):
    with connect(own_server.url) as db:
        stock(db, via="log", scope="id")
        commit_many(db, 500, "products")
        db.execute("TRUNCATE pgfresh_log.changes, pgfresh_log.marks")
        commit_many(db, 10, "products")  # with transaction ids that lie in the other cluster's future
        db.execute(PRUNE)
    dump = subprocess.run(
        [own_server.bin / "pg_dump", own_server.url], capture_output=True, check=True
    ).stdout
    with throwaway_server(version=postgres_version) as other, connect(other.url) as db:
        restore = [other.bin / "psql", "--set=ON_ERROR_STOP=1", other.url]
        subprocess.run(restore, input=dump, capture_output=True, check=True)
        read = reader(listen(other.url, max_staleness=30), db, strict=True)
        assert warm(read) == 520
        db.execute("UPDATE products SET price = 11")
        assert read() == 11
        for _ in range(2):
            db.execute(PRUNE)
        assert value(db, f"{ROWS} WHERE relation <> 0") == 0


def test_a_copy_of_the_database_and_a_publication_of_all_tables_work(databases, listen):
    original = databases.create()
    with connect(original) as db:
        stock(db, via="log", scope="id")
        db.execute("UPDATE products SET price = 9")
    copy = databases.create(template=original)
    with connect(databases.as_superuser(copy)) as db, listen(copy, max_staleness=30) as listener:
        db.execute("SET client_min_messages = error; CREATE PUBLICATION everything FOR ALL TABLES")
        assert value(db, "SELECT array_agg(tablename::text) FROM pg_publication_tables") == ["products"]
        read = reader(listener, db, strict=True)
        assert warm(read) == 9
        db.execute("SET session_replication_role = replica; UPDATE products SET price = 11")
        assert read() == 11
        db.execute(PRUNE)
        assert value(db, PRUNE)


def test_it_leaves_lastval_alone(db):
    db.execute("CREATE TABLE tickets (id serial)")
    installation.install(db, Watch("tickets", via="log", scope="id"))
    db.execute("INSERT INTO tickets DEFAULT VALUES")
    assert value(db, "SELECT lastval()") == 1


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE pgfresh_log.changes",
        "DROP FUNCTION pgfresh_log.read_v2",
        "CREATE OR REPLACE FUNCTION pgfresh_log.tend_v2(written oid) RETURNS boolean RETURN false",
        "DROP FUNCTION pgfresh_log.tend_v2",
        "DROP SCHEMA pgfresh_log CASCADE",
    ],
    ids=["table dropped", "reader dropped", "chores replaced", "chores dropped", "all dropped"],
)
def test_a_damaged_log_fails_no_write_and_stops_the_hits_until_mended(products, db, listen, damage):
    listener = listen(max_staleness=0.4)
    read = reader(listener, db)
    warm(read)
    db.execute(damage)
    db.execute("UPDATE products SET price = 11")
    wait_until(lambda: "change log that is missing" in (listener.status().tables["products"].reason or ""))
    assert read() == 11
    assert installation.install(db, Watch("products", via="log", scope="id"))
    assert warm(read) == 11


def test_a_truncated_log_outdates_its_tables(products, db, listener):
    read = reader(listener, db, strict=True)
    warm(read)
    db.execute("UPDATE products SET price = 11; TRUNCATE pgfresh_log.changes")
    assert read() == 11


@pytest.mark.parametrize(
    "part", ["FUNCTION prune_v2", "TABLE marks", "SEQUENCE bell_v2", "SEQUENCE secret_v2"]
)
def test_a_part_that_only_some_writes_need_fails_none_and_is_restored(products, db, part):
    db.execute("DROP " + part.replace(" ", " pgfresh_log."))
    db.execute("INSERT INTO products (id) SELECT generate_series(3, 2000)")
    assert value(db, f"{ROWS} WHERE relation <> 0") > 256
    watch = Watch("products", via="log", scope="id")
    assert [installation.install(db, watch) for _ in range(2)] == [True, False]


def test_a_lock_on_the_marks_holds_up_no_write(busy, dsn, db):
    with connect(dsn, autocommit=False) as other:
        other.execute("LOCK pgfresh_log.marks")
        db.execute("SET statement_timeout = '20s'")
        assert not value(db, PRUNE)
        commit_many(db, 30)
