"""The log looks after itself, and never fails or holds up a write."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from db_triggers.dsn import Dsn
from db_triggers.listener import log, payload
from db_triggers.watches import installation
from pgfresh import Watch
from retrieval.apps.local_postgres import throwaway_server
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.waiting import wait_until

ROWS = "SELECT count(*) FROM pgfresh_log.changes"
PRUNE = "SELECT pgfresh_log.prune_v1(1)"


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
    assert value(db, ROWS) == 2 * (8 + 100)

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
    db.execute("DELETE FROM pgfresh_log.marks WHERE cluster = 7")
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


def test_a_prepared_transaction_is_heard_when_it_commits(products, db, listener):
    read = reader(listener, db, strict=True)
    name = f"'{db.info.dbname}'"
    db.execute("BEGIN; SET LOCAL pgfresh.bell = off; UPDATE products SET price = 11")
    db.execute(f"PREPARE TRANSACTION {name}")
    try:
        assert warm(read) == 10
    finally:
        db.execute(f"COMMIT PREPARED {name}")
    assert read() == 11


def test_a_long_transaction_silences_the_bell_only_briefly_and_the_bell_names_no_table(products, dsn, db):
    with connect(dsn, autocommit=False) as long, connect(dsn) as ear:
        ear.execute("LISTEN kb_published")
        long.execute("UPDATE products SET price = 0 WHERE id = 2")

        def ring():
            db.execute("UPDATE products SET price = price + 1 WHERE id = 1")
            return list(ear.notifies(timeout=0.01))

        assert {payload.parse(each.payload) for each in wait_until(ring)} == {log.BELL}


def test_busy_writers_ring_for_few_of_their_commits(products, dsn, db):
    with connect(dsn) as ear, ThreadPoolExecutor(1) as pool:
        ear.execute("LISTEN kb_published")
        spent = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint + 3900"
        db.execute(f"SELECT setval('pgfresh_log.bell', {spent}); UPDATE products SET price = 0")
        db.execute("NOTIFY kb_published, 'end'")
        heard = pool.submit(lambda: next(ear.notifies(timeout=10, stop_after=1))).result()
    assert heard.payload == "end"


def test_it_leaves_lastval_alone(db):
    db.execute("CREATE TABLE tickets (id serial)")
    installation.install(db, Watch("tickets", via="log", scope="id"))
    db.execute("INSERT INTO tickets DEFAULT VALUES")
    assert value(db, "SELECT lastval()") == 1


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE pgfresh_log.changes",
        "DROP FUNCTION pgfresh_log.read_v1",
        "CREATE OR REPLACE FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) RETURNS integer "
        "LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'",
    ],
    ids=["table dropped", "reader dropped", "writer replaced"],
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


@pytest.mark.parametrize("function", ["ring_v1", "prune_v1"])
def test_installing_again_restores_a_function_that_only_some_writes_call(products, db, function):
    db.execute(f"DROP FUNCTION pgfresh_log.{function}")
    assert installation.install(db, Watch("products", via="log", scope="id"))
    assert value(db, "SELECT to_regproc(%s) IS NOT NULL", f"pgfresh_log.{function}")
