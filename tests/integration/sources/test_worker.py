"""The worker: it wakes, shares its queue, outlives faults, and leaves the same mirror as a new one would."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager, suppress

import psycopg
import pytest
from prometheus_client import CollectorRegistry

from retrieval.ingest.preparing import Preparer
from retrieval.ingest.sources import BATCH
from retrieval.metrics import Collector
from retrieval.models.protocols import ModelError
from retrieval.sources import rows, worker
from retrieval.sources.registry import LOCK_SPACE
from tests.support.articles import BOTH, ROWS, SOURCE, cached, mirror, queued, shown
from tests.support.models import HashingEmbedder
from tests.support.waiting import await_until

NEW = "INSERT INTO articles VALUES (3, 'Hat', 'wool felt')"
BLOCKED = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@asynccontextmanager
async def watching(kb):
    task = asyncio.create_task(kb.sources.sync(watch=True))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def vectors(sql):
    return sql.execute("SELECT count(*) FROM kb_vector").fetchone()[0]


async def test_it_wakes_on_a_write_and_words_do_not_wait_for_the_model(kb, make_kb, sql, monkeypatch):
    monkeypatch.setattr(worker, "LOOK_SECONDS", 600)
    model, release = HashingEmbedder(), threading.Event()
    embed = model.embed
    model.embed = lambda texts: release.wait(20) and embed(texts)
    async with watching(make_kb(embedding=model, retrieval_max_staleness_seconds=120)):
        for write in (NEW, "UPDATE articles SET body = 'wool tweed' WHERE id = 3"):
            sql.execute(write)
            await await_until(lambda: not queued(sql))
        assert "articles/3" in await shown(kb, "tweed")
        assert vectors(sql) == 2
        release.set()
        await await_until(lambda: "Hat\nwool tweed" in model.texts)


async def test_it_outlives_a_failing_model_a_lost_connection_and_a_truncate(kb, make_kb, sql, monkeypatch):
    monkeypatch.setattr(worker, "LOOK_SECONDS", 0.05)
    model = HashingEmbedder()
    model.error = ModelError("The model is away.")
    async with watching(make_kb(embedding=model)):
        sql.execute(NEW)
        await await_until(lambda: not queued(sql))
        sql.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND usename = user AND pid <> pg_backend_pid()"
        )
        sql.execute(f"TRUNCATE articles; {NEW}")
        model.error = None
        await await_until(lambda: not queued(sql) and vectors(sql) == 3)
    assert await shown(kb) == ["articles/3"]


async def test_it_outlives_a_comparison_that_is_cancelled(kb, kb_dsn, sql, monkeypatch):
    monkeypatch.setattr(worker, "LOOK_SECONDS", 0.05)
    sql.execute(f"TRUNCATE articles; {NEW}")
    with psycopg.connect(kb_dsn) as obstacle:
        obstacle.execute("SELECT FROM kb_source FOR UPDATE")
        once = asyncio.create_task(kb.sources.sync())
        await await_until(lambda: sql.execute(f"SELECT pg_cancel_backend(pid) {BLOCKED}").rowcount)
        assert "canceling statement" in (await once).problems[0]
        async with watching(kb):
            await await_until(lambda: sql.execute(f"SELECT pg_cancel_backend(pid) {BLOCKED}").rowcount)
            obstacle.rollback()
            await await_until(lambda: not queued(sql))
    assert await shown(kb) == ["articles/3"]


async def test_cancelling_ends_what_waits_in_the_database(kb, kb_dsn, sql):
    with psycopg.connect(kb_dsn) as reader:
        reader.execute("SELECT FROM articles")
        removing = asyncio.create_task(kb.sources.remove("articles", lock_timeout=600))
        await await_until(lambda: sql.execute(f"SELECT {BLOCKED}").rowcount)
        removing.cancel()
        await await_until(lambda: not sql.execute(f"SELECT {BLOCKED}").rowcount)
    assert await shown(kb) == BOTH


async def test_a_bad_row_holds_up_no_other_and_is_reported_everywhere(kb, sql):
    sql.execute("ALTER TABLE kb_chunk ADD CHECK (content <> 'refused')")
    sql.execute("UPDATE articles SET title = repeat('long ', 999) WHERE id = 1")
    sql.execute(f"UPDATE articles SET body = 'refused' WHERE id = 2; {NEW}")
    report = await kb.sources.sync()
    assert report.added == 1
    assert sorted(problem[:24] for problem in report.problems) == [
        "articles/1: The title ha",
        "articles/2: The database",
    ]
    assert await shown(kb) == ["articles/3"]

    sql.execute("UPDATE articles SET body = 'wool' WHERE id = 3")
    registry = CollectorRegistry()
    registry.register(Collector(kb))
    counts = [
        registry.get_sample_value(f"pgfresh_source_{n}", {"source": "articles"}) for n in ("queued", "failed")
    ]
    assert counts == [1, 2]
    sql.execute("UPDATE articles SET title = 'Short', body = 'wool'")
    assert (await kb.sources.sync()).ok
    assert len(await shown(kb)) == 3


async def test_a_row_that_outlasts_the_roles_time_limit_is_stored(kb, make_kb, sql):
    sql.execute("ALTER TABLE kb_chunk ADD CHECK (content <> 'wool felt' OR pg_sleep(1.1) IS NOT NULL)")
    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET statement_timeout = '1s'; {NEW}")
    assert (await make_kb(embedding=None).sources.sync()).added == 1


async def test_a_failed_row_is_stored_as_soon_as_its_remedy_is_followed(kb, sql):
    sql.execute(f"INSERT INTO kb_entity (key) VALUES ('articles/3'); {NEW}")
    assert "Another document has this key. Remove it" in (await kb.sources.sync()).problems[0]
    sql.execute("DELETE FROM kb_entity WHERE key = 'articles/3'")
    report = await kb.sources.sync()
    assert (report.added, report.problems) == (1, [])


async def test_large_rows_are_taken_a_few_at_a_time(kb, sql, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_SIZE", 15)
    sql.execute("INSERT INTO articles SELECT n, '', 'ten letters' FROM generate_series(10, 15) AS n")
    steps = []
    report = await kb.sources.sync(progress=lambda unit, done, total: steps.append((unit, done, total)))
    assert (report.added, steps[:3]) == (6, [("rows", 2, 6), ("rows", 4, 6), ("rows", 6, 6)])


async def test_workers_share_the_queue(kb, make_kb, sql):
    sql.execute("INSERT INTO articles SELECT n, '', 'linen ' || n FROM generate_series(10, 309) AS n")
    reports = await asyncio.gather(*(make_kb(embedding=None).sources.sync() for _ in range(2)))
    assert sum(report.added for report in reports) == 300
    assert all(report.added for report in reports)


async def test_it_gives_way_to_a_migration_and_then_goes_on(kb, kb_dsn, sql):
    sql.execute(NEW)
    with psycopg.connect(kb_dsn) as migration:
        migration.execute("LOCK articles")
        syncing = asyncio.create_task(kb.sources.sync())
        waits = "SELECT FROM pg_locks WHERE relation = 'articles'::regclass AND NOT granted"
        await await_until(lambda: sql.execute(waits).rowcount)
        await await_until(lambda: not sql.execute(waits).rowcount)
        migration.execute("ALTER TABLE articles ALTER title TYPE varchar(99)")
    assert (await syncing).added == 1
    assert await shown(kb) == [*BOTH, "articles/3"]


async def test_emptying_the_mirror_holds_up_no_migration(kb, kb_dsn, sql):
    sql.execute("TRUNCATE articles")
    with psycopg.connect(kb_dsn) as obstacle:  # it stands for a mirror that takes minutes to delete
        obstacle.execute("SELECT FROM kb_entity FOR UPDATE")
        syncing = asyncio.create_task(kb.sources.sync())
        await await_until(lambda: sql.execute(f"SELECT {BLOCKED}").rowcount)
        sql.execute("LOCK articles NOWAIT; ALTER TABLE articles ADD COLUMN note text")
        sql.execute(ROWS)
    await syncing
    await kb.sources.sync()
    assert await shown(kb) == BOTH


@pytest.mark.parametrize("partitioned", [True])
async def test_mending_a_trigger_gives_way_before_a_deadlock(kb, kb_dsn, sql):
    sql.execute("ALTER TABLE articles ENABLE TRIGGER USER")
    with psycopg.connect(kb_dsn) as writer:
        writer.execute("UPDATE late SET body = 'wool, edited'")
        syncing = asyncio.create_task(kb.sources.sync())
        await await_until(lambda: syncing.done() or sql.execute(f"SELECT {BLOCKED}").rowcount)
        await asyncio.to_thread(writer.execute, "UPDATE articles SET views = 1")
        assert "locked" in (await syncing).problems[0]
    assert (await kb.sources.sync()).changed == 1


def random_write(chance, step):
    row, tenant = chance.randrange(12), chance.choice(("north", "south"))
    writes = {
        f"INSERT INTO articles VALUES ({row}, '', 'wool v{step}') ON CONFLICT DO NOTHING": 12,
        f"UPDATE articles SET body = 'wool v{step}' WHERE id % 6 = {row % 6}": 6,
        f"UPDATE articles SET status = '{chance.choice(('draft', 'published'))}' WHERE id = {row}": 6,
        f"UPDATE articles SET tenant = '{tenant}' WHERE id = {row}": 4,
        f"UPDATE articles SET id = {row} WHERE id = {chance.randrange(12)} "
        f"AND NOT EXISTS (SELECT FROM articles WHERE id = {row})": 3,
        f"DELETE FROM articles WHERE id = {row}": 3,
        "TRUNCATE early": 1,
        "TRUNCATE articles": 0.3,
        f"ALTER TABLE articles DISABLE TRIGGER USER; DELETE FROM articles WHERE id = {row}; "
        "ALTER TABLE articles ENABLE TRIGGER USER": 1,
    }
    return chance.choices(list(writes), list(writes.values()))[0]


@pytest.mark.parametrize("partitioned", [True])
async def test_random_writes_and_a_worker_that_is_killed(kb, cli, sql):
    chance, seen = random.Random(1), 0
    published = "SELECT 'articles/' || id, body, tenant FROM articles WHERE status = 'published'"
    for life in range(3):
        with cli.start("source", "sync", "--watch") as process:
            try:
                for step in range(50):
                    sql.execute(random_write(chance, f"{life}x{step}"))
                    if step % 10 == 5:  # otherwise the search races the worker
                        await await_until(lambda: not queued(sql), timeout=60)
                    outcome = await kb.search("wool", strict=True, top_k=50)
                    found = {(e.key, e.content, e.attributes["tenant"]) for e in outcome.evidence}
                    assert found <= set(sql.execute(published)), step
                    seen += len(found)
                sql.execute("UPDATE articles SET body = body || ' more'")
                await asyncio.sleep(chance.uniform(0, 0.03))  # to catch it anywhere in its batch
            finally:
                process.kill()
    assert seen > 150

    assert (await kb.sources.sync()).ok
    ended = mirror(sql)
    await kb.sources.remove("articles")
    await kb.sources.add("articles", **SOURCE)
    await kb.sources.sync()
    assert ended == mirror(sql) != []


def test_no_function_that_forbids_scans_is_compiled_for_it(sql):
    """A server with JIT would do so on each call, and fill a mirror some twenty times more slowly."""
    compiled = sql.execute(
        "SELECT proname, 'jit=off' <> ALL (proconfig) FROM pg_proc "
        "WHERE 'enable_seqscan=off' = ANY (proconfig)"
    ).fetchall()
    assert ("kb_index_chunk", False) in compiled
    assert [name for name, may in compiled if may] == []


async def test_a_change_of_attributes_alone_parses_no_text_and_stores_the_same(kb, sql, monkeypatch):
    sql.execute("ALTER TABLE articles ADD extra json DEFAULT '1'")
    sql.execute("INSERT INTO articles (id, body) SELECT n, 'felt' FROM generate_series(3, 300) AS n")
    source = SOURCE | {"attributes": ["tenant", "extra"]}
    await kb.sources.add("articles", **source, replace=True)
    await kb.sources.sync()
    assert await cached(kb, filters={"tenant": "north"}, query="coat")
    sql.execute("""UPDATE articles SET tenant = 'south', extra = '{"price": 1.50, "note": "a\\u0000b"}'""")
    sql.execute("UPDATE articles SET extra = '1e999' WHERE id = 2")
    with monkeypatch.context() as patch:
        patch.delattr(Preparer, "parse")
        report = await kb.sources.sync()
    assert (report.changed, [problem[:10] for problem in report.problems]) == (299, ["articles/2"])
    assert "articles/1" in await shown(kb, "coat", filters={"extra.price": {"gt": 1}})

    sql.execute("DELETE FROM articles WHERE id = 2")
    await kb.sources.sync()
    stored = "SELECT key, attributes, d.* FROM kb_entity JOIN kb_document d ON entity_id = id ORDER BY id"
    quickly = sql.execute(stored).fetchall()
    sql.execute("UPDATE kb_document SET (input_hash, text_hash) = (chunking, chunking)")
    sql.execute("INSERT INTO kb_source_queue (source) VALUES ('articles')")
    assert (await kb.sources.sync()).changed == 0
    assert sql.execute(stored).fetchall() == quickly


async def test_only_two_batches_are_large_at_once(kb, sql):
    sql.execute("INSERT INTO articles (id, body) SELECT n, 'felt' FROM generate_series(3, 150) AS n")
    await kb.sources.sync()
    steps = []
    for turn, expected in ((0, 150), (1, BATCH)):
        sql.execute("SELECT pg_advisory_lock(%s, %s)", [LOCK_SPACE + 1, turn])  # as another worker's would
        sql.execute("UPDATE articles SET tenant = tenant || 'x'")
        steps.clear()
        assert (await kb.sources.sync(progress=lambda _, done, __: steps.append(done))).changed == 150
        assert steps[0] == expected
