"""Nothing that a table has withdrawn is shown, with no worker running, and a sync then shows what is new."""

import asyncio

import psycopg
import pytest

from retrieval.sources import batch
from tests.support.articles import BOTH, cached, queued, shown
from tests.support.knowledge import keys
from tests.support.waiting import await_until

FIRST, SECOND = BOTH
in_partitions = pytest.mark.parametrize("partitioned", [True])


@in_partitions
async def test_each_kind_of_write_hides_its_row_at_once(kb, sql):
    steps = [
        ("UPDATE articles SET status = 'draft' WHERE id = 1", [SECOND], [SECOND]),
        ("UPDATE articles SET status = 'published' WHERE id = 1", [SECOND], BOTH),
        ("UPDATE early SET body = 'thick wool'", [SECOND], BOTH),
        ("UPDATE articles SET id = 3 WHERE id = 1", [SECOND], [SECOND, "articles/3"]),
        ("DELETE FROM articles WHERE id = 3", [SECOND], [SECOND]),
        ("INSERT INTO articles VALUES (1, 'Coat', 'wool')", [SECOND], BOTH),
        ("TRUNCATE articles; INSERT INTO articles VALUES (2, 'Hat', 'wool')", [], [SECOND]),
    ]
    for write, before_sync, after_sync in steps:
        await cached(kb)
        sql.execute(write)
        assert await shown(kb) == before_sync, write
        assert (await kb.sources.sync()).ok
        assert await shown(kb) == after_sync, write
    assert queued(sql) == 0


async def test_a_move_to_another_tenant_embeds_nothing(kb, sql):
    assert await cached(kb, filters={"tenant": "north"}) == BOTH
    sql.execute("UPDATE articles SET tenant = 'south' WHERE id = 1")
    assert await shown(kb, filters={"tenant": "north"}) == [SECOND]
    assert await kb.read(FIRST) is None

    report = await kb.sources.sync()
    assert (report.changed, report.embedded) == (1, 0)
    assert await shown(kb, filters={"tenant": "south"}) == [FIRST]


async def test_other_columns_and_other_rows_leave_a_cached_search_alone(kb, sql):
    assert (await cached(kb, "socks"))[0] == SECOND
    sql.execute("UPDATE articles SET views = views + 1")
    assert queued(sql) == 0
    sql.execute("INSERT INTO articles VALUES (7, 'Plan', 'secret', 'draft')")
    misses = kb.cache.misses
    await shown(kb, "socks")
    assert kb.cache.misses == misses


async def test_a_long_text_is_queued_only_when_it_differs(kb, sql):
    long = "(SELECT string_agg(md5(n::text), ' ') FROM generate_series(1, 400) AS n)"
    for change, rows in (
        (f"body = {long}", 1),
        ("views = 1", 1),
        (f"body = {long}", 1),
        ("body = upper(body)", 2),
    ):
        sql.execute(f"UPDATE articles SET {change} WHERE id = 1")
        assert queued(sql) == rows, change


@in_partitions
async def test_without_strict_it_is_hidden_within_the_bound(kb, make_kb, sql):
    other = make_kb(retrieval_max_staleness_seconds=0.3)
    for write, left in (("DELETE FROM articles WHERE id = 2", [FIRST]), ("TRUNCATE early", [])):
        await cached(other)
        sql.execute(write)
        await asyncio.sleep(0.3)  # the bound itself
        assert keys(await other.search("wool")) == left


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
async def test_a_writer_whose_snapshot_is_older_than_the_entity(kb, kb_dsn, sql, level):
    sql.execute("INSERT INTO articles VALUES (3, 'Hat', 'wool')")
    with psycopg.connect(kb_dsn) as writer:
        writer.execute(f"SET TRANSACTION ISOLATION LEVEL {level}; SELECT FROM articles")
        await kb.sources.sync()
        assert "articles/3" in await cached(kb)
        writer.execute("DELETE FROM articles WHERE id = 3")
    assert await shown(kb) == BOTH


async def test_a_write_that_races_the_worker_stays_queued(kb, kb_dsn, sql, monkeypatch):
    replace = batch.documents.replace
    # It is earlier in the queue, and commits later.
    with psycopg.connect(kb_dsn) as slow:
        slow.execute("UPDATE articles SET status = 'draft' WHERE id = 2")
        sql.execute("UPDATE articles SET body = 'wool, edited' WHERE id = 1")

        async def write_meanwhile(*arguments):
            sql.execute("UPDATE articles SET status = 'draft' WHERE id = 1")
            return await replace(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(batch.documents, "replace", write_meanwhile)
            assert (await kb.sources.sync()).changed == 1
    assert await shown(kb) == []
    assert (await kb.sources.sync()).removed == 2


async def test_a_bulk_load_and_logical_replication_are_seen(kb, sql, databases, kb_dsn):
    await cached(kb)
    with psycopg.connect(databases.as_superuser(kb_dsn)) as loader:
        loader.execute("SET session_replication_role = replica")
        loader.execute("DELETE FROM articles WHERE id = 1")
        with loader.cursor().copy("COPY articles (id, body) FROM STDIN") as copy:
            for n in range(10, 310):
                copy.write_row((n, f"linen {n}"))
    assert await shown(kb) == [SECOND]
    assert (await kb.sources.sync()).added == 300


UNSEEN = {
    "a truncated partition": "TRUNCATE early",
    "a detached one": "ALTER TABLE articles DETACH PARTITION early",
    "a dropped one": "DROP TABLE early",
    "a write while it was detached": """
        ALTER TABLE articles DETACH PARTITION early; DELETE FROM early;
        ALTER TABLE articles ATTACH PARTITION early FOR VALUES FROM (0) TO (2)""",
    "a write with the triggers off": """
        ALTER TABLE early DISABLE TRIGGER USER; DELETE FROM early; ALTER TABLE early ENABLE TRIGGER USER""",
    "a rewrite": "ALTER TABLE articles ALTER body TYPE text USING replace(body, 'warm wool', 'linen')",
    "a swap": """
        CREATE TABLE new (LIKE articles INCLUDING ALL); INSERT INTO new SELECT * FROM late;
        ALTER TABLE articles RENAME TO old; ALTER TABLE new RENAME TO articles""",
    "an emptied queue": "DELETE FROM early; TRUNCATE kb_source_queue",
}


@in_partitions
@pytest.mark.parametrize("change", UNSEEN.values(), ids=UNSEEN)
async def test_what_no_trigger_sees_withholds_the_source_until_a_sync(kb, sql, change):
    await cached(kb)
    sql.execute(change)
    assert await shown(kb) == []
    [status] = await kb.sources.list()
    assert status.withheld
    assert "pgfresh source sync" in status.problem

    assert (await kb.sources.sync()).ok
    assert await shown(kb) == [SECOND]
    sql.execute("DELETE FROM articles")
    assert await shown(kb) == []


REWRITES = [
    "VACUUM FULL articles",
    "CLUSTER articles USING articles_pkey",
    "ALTER TABLE articles ALTER views TYPE bigint",
    "VACUUM FULL kb_source_queue",
]


async def test_a_rewrite_that_changes_none_of_its_columns_withholds_nothing(kb, sql):
    for rewrite in REWRITES:
        sql.execute(rewrite)
        outcome = await kb.search("wool", strict=True)
        assert (sorted(keys(outcome)), outcome.incomplete) == (BOTH, False), rewrite
    sql.execute("DELETE FROM articles WHERE id = 1")
    assert await shown(kb) == [SECOND]
    assert (await kb.sources.sync()).removed == 1
    sql.execute(REWRITES[0])
    assert await shown(kb) == [SECOND]


async def test_a_rewrite_that_may_have_changed_them_withholds_the_source(kb, sql):
    [(on_truncate,)] = sql.execute("SELECT trigger_name || '_truncate' FROM kb_source")
    for statements in (
        ["ALTER TABLE articles ALTER body TYPE text USING upper(body)"],
        ["TRUNCATE kb_source_seal", "VACUUM FULL articles"],  # as a crash empties it
        ["DELETE FROM articles WHERE id = 1", "TRUNCATE kb_source_queue"],
        [
            f"ALTER TABLE articles DISABLE TRIGGER {on_truncate}",
            "TRUNCATE articles",
            f"ALTER TABLE articles ENABLE ALWAYS TRIGGER {on_truncate}",
        ],
    ):
        assert await cached(kb)
        for statement in statements:
            sql.execute(statement)
        assert await shown(kb) == [], statements
        assert (await kb.sources.sync()).ok


async def test_swapped_labels_of_an_enum_withhold_it_too(kb, sql):
    await cached(kb)
    sql.execute("ALTER TYPE status RENAME VALUE 'published' TO 'gone'")
    assert await shown(kb) == []
    assert "--where" in (await kb.sources.sync()).problems[0]
    assert "--where" in (await kb.sources.list())[0].problem
    sql.execute("ALTER TYPE status RENAME VALUE 'draft' TO 'published'")
    assert (await kb.sources.sync()).removed == 2


@in_partitions
async def test_harmless_changes_withhold_nothing_and_a_new_partition_is_read(kb, sql):
    for change in (
        "VACUUM ANALYZE articles",
        "ALTER TABLE articles ADD COLUMN note text; CREATE INDEX ON articles (views)",
        "GRANT SELECT ON articles TO PUBLIC; ALTER TYPE status ADD VALUE 'review'",
        "CREATE TABLE last (LIKE articles INCLUDING DEFAULTS); INSERT INTO last VALUES (1000, 'Hat', 'wool')",
        "ALTER TABLE articles ATTACH PARTITION last DEFAULT",
    ):
        sql.execute(change)
        assert await shown(kb) == BOTH, change
    assert (await kb.sources.sync()).added == 1
    sql.execute("DROP TABLE last")
    assert "articles/1000" not in await shown(kb)


async def test_a_block_outlasts_an_unpublishing(kb, sql):
    sql.execute("INSERT INTO kb_blocked SELECT id FROM kb_entity WHERE key = 'articles/1'")
    for status in ("draft", "published"):
        sql.execute("UPDATE articles SET status = %s", [status])
        await kb.sources.sync()
    assert await shown(kb) == [SECOND]
    sql.execute("DELETE FROM kb_blocked")
    assert await shown(kb) == BOTH


async def test_a_cached_answer_goes_too(kb, sql):
    answers = kb.semantic_cache("answers")
    calls = []

    async def answer():
        calls.append(await shown(kb))
        return calls[-1]

    async def ask():
        await kb.listener.acatch_up()
        return await answers.get_or_load("what is made of wool", answer)

    async def is_hit():
        before = len(calls)
        await ask()
        return len(calls) == before

    await await_until(is_hit)
    sql.execute("DELETE FROM articles WHERE id = 1")
    assert await ask() == [SECOND]
