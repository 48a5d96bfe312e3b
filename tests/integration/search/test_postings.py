"""Postings are packed at each refresh, and neither search nor a writer can tell."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.config import Config

from pgfresh import PgfreshError
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.repo import statistics
from retrieval.runtime import runtime_of
from retrieval.search import candidates
from tests.support.knowledge import add, keys
from tests.support.shop import connect, value
from tests.support.waiting import wait_until

STORED = """
    SELECT (SELECT count(*) FROM kb_recent_posting),
           (SELECT coalesce(sum(cardinality(postings)), 0) FROM kb_posting_block)
"""
DIFFERENCES = """
    SELECT count(*)
    FROM (SELECT chunk_id, key AS term, value::int AS occurrences FROM kb_passage, jsonb_each(terms)) AS due
    FULL JOIN (SELECT chunk_id, term COLLATE "default", sum(occurrences) AS occurrences FROM kb_posting
               GROUP BY 1, 2) AS held USING (chunk_id, term)
    WHERE due.occurrences IS DISTINCT FROM held.occurrences
"""


@pytest.fixture
def kb(make_kb):
    return make_kb(embedding=None, retrieval_cache_enabled=False)


async def refresh(kb):
    assert await statistics.refresh_if_due(runtime_of(kb).engine)


def refresh_in(connection):
    for statement in statistics.REFRESH:
        connection.execute(statement)


async def test_writes_to_packed_passages_show_at_once_and_the_next_refresh_drops_what_they_left(kb, sql):
    add(sql, "coat", "wool coat")
    add(sql, "hat", "wool hat")
    await refresh(kb)
    assert sql.execute(STORED).fetchone() == (0, 4)

    sql.execute("UPDATE kb_chunk SET content = 'silk coat' WHERE content = 'wool coat'")
    add(sql, "sock", "wool wool")
    for stored in (3, 4), (0, 5):
        assert sql.execute(STORED).fetchone() == stored
        assert [keys(await kb.search(word)) for word in ("wool", "silk")] == [["sock", "hat"], ["coat"]]
        assert value(sql, DIFFERENCES) == 0
        await statistics.refresh_if_due(runtime_of(kb).engine)
    sql.execute("TRUNCATE kb_chunk")
    assert sql.execute(STORED).fetchone() == (0, 0)


async def test_postings_of_passages_that_are_gone_hide_no_others(kb, sql, monkeypatch):
    monkeypatch.setattr(candidates, "POSTINGS_BUDGET", 200)
    add(sql, "gone", *["wool wool"] * 450)
    add(sql, "packed", "wool and other words")
    await refresh(kb)
    sql.execute("DELETE FROM kb_entity WHERE key = 'gone'")
    add(sql, "recent", "wool and still more words")
    assert keys(await kb.search("wool")) == ["packed", "recent"]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_refresh_neither_holds_up_nor_fails_a_writer(sql, kb_dsn, isolation):
    add(sql, "during", "wool")
    add(sql, "after", "silk")
    with connect(kb_dsn) as writer:
        writer.execute(f"SET lock_timeout = '5s'; BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
        with sql.transaction():
            refresh_in(sql)
            writer.execute("UPDATE kb_chunk SET content = 'linen' WHERE content = 'wool'")
        writer.execute("UPDATE kb_chunk SET content = 'tweed' WHERE content = 'silk'; COMMIT")
    assert value(sql, DIFFERENCES) == 0


def test_a_writer_does_not_hold_up_a_refresh_and_may_roll_back(sql, kb_dsn):
    add(sql, "coat", "wool")
    with connect(kb_dsn, autocommit=False) as writer:
        writer.execute("DELETE FROM kb_chunk")
        with sql.transaction():
            sql.execute("SET LOCAL lock_timeout = '5s'")
            refresh_in(sql)
        writer.rollback()
    assert value(sql, DIFFERENCES) == 0


async def test_the_room_that_a_bulk_load_took_is_given_back_once_no_snapshot_needs_it(own_server):
    migrate.upgrade(own_server.url, advise=lambda _: None)
    size = "SELECT pg_total_relation_size('kb_recent_posting')"
    settings = Settings(database_url=own_server.url, retrieval_embedding_model="none")
    with connect(own_server.url) as sql, connect(own_server.url) as reader:
        add(sql, "big", *[" ".join(f"w{n}" for n in range(100))] * 200)
        loaded = value(sql, size)
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        async with KnowledgeBase(settings) as kb:
            await refresh(kb)
            assert value(sql, size) >= loaded
            reader.execute("COMMIT")
            assert not await statistics.refresh_if_due(runtime_of(kb).engine)
        assert value(sql, size) < loaded / 20


def move_to(dsn, revision, step=command.upgrade):
    with migrate.migrating(dsn) as connection:
        config = Config()
        config.set_main_option("script_location", str(migrate.FOLDER))
        config.attributes.update(connection=connection, advise=lambda _: None)
        step(config, revision)


def test_packing_an_older_index_keeps_its_readers_and_a_write_in_flight(dsn, db):
    move_to(dsn, "0005")
    add(db, "notes", "Release v2.10.3", "wool")
    db.execute("GRANT ALL ON kb_posting, kb_source TO pg_monitor")
    # As a process of version 0.2 reads the index, which it goes on doing during and after the migration.
    wool = """SELECT count(*) FROM (SELECT chunk_id, entity_id, occurrences, length FROM kb_posting
                                    WHERE term = 'wool' ORDER BY sparsity, chunk_id LIMIT 200) AS best"""
    with connect(dsn, autocommit=False) as writer, connect(dsn) as reader, ThreadPoolExecutor() as pool:
        add(writer, "late", "wool")
        reader.execute(f"BEGIN; {wool}")
        upgrade = pool.submit(migrate.upgrade, dsn, advise=lambda _: None)
        waiting = "SELECT count(*) FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
        wait_until(lambda: value(db, waiting, "kb_chunk"))
        writer.commit()
        wait_until(lambda: value(db, waiting, "kb_posting"))
        assert value(db, wool) == 2  # though the migration is waiting for the reader
        reader.execute("COMMIT")
        assert upgrade.result().indexed == 1
    assert (value(db, wool), value(db, DIFFERENCES)) == (2, 0)
    assert value(db, "SELECT count(*) FROM kb_posting WHERE term = '2.10'") == 1
    for table in "kb_posting", "kb_posting_block", "kb_recent_posting", "kb_source_seal":
        for privilege in "SELECT", "INSERT", "DELETE", "TRUNCATE":
            assert value(db, "SELECT has_table_privilege('pg_monitor', %s, %s)", table, privilege)

    move_to(dsn, "0005", command.downgrade)
    add(db, "more", "wool")
    assert (value(db, wool), value(db, DIFFERENCES)) == (3, 0)


def test_a_migration_gives_way_to_a_transaction_that_searched_and_then_writes(dsn, db):
    move_to(dsn, "0005")
    with connect(dsn, autocommit=False) as application, ThreadPoolExecutor() as pool:
        application.execute("TABLE kb_posting")
        upgrade = pool.submit(migrate.upgrade, dsn, advise=lambda _: None)
        waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'kb_posting'::regclass AND NOT granted"
        wait_until(lambda: value(db, waiting))
        application.execute("SET lock_timeout = '20s'")
        add(application, "late", "wool")
        application.commit()
        with pytest.raises(PgfreshError, match=r"is using kb_posting.*Run it again"):
            upgrade.result()
    migrate.upgrade(dsn, advise=lambda _: None)
    assert value(db, "SELECT count(*) FROM kb_posting WHERE term = 'wool'") == 1


def test_a_migration_behind_an_open_write_holds_up_no_other_and_ends(dsn, db, monkeypatch):
    move_to(dsn, "0006")
    monkeypatch.setattr(migrate, "LOCK_ATTEMPTS", 2)
    write = "SELECT kb_enqueue('articles', '{1}')"
    with ThreadPoolExecutor() as pool, connect(dsn, autocommit=False) as forgotten:
        forgotten.execute(write)
        upgrade = pool.submit(migrate.upgrade, dsn, advise=lambda _: None)
        db.execute("SET statement_timeout = '10s'")
        wait_until(lambda: db.execute(write) and upgrade.done())
        with pytest.raises(PgfreshError, match=r"is using kb_source_queue.*Run it again"):
            upgrade.result()
    assert migrate.upgrade(dsn, advise=lambda _: None).before == "0006"
