import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from db_triggers.watches import installation
from pgfresh import Watch
from retrieval import KnowledgeBase, PgfreshError, Settings, migrate
from retrieval.repo.indexing import repair_index
from retrieval.runtime import runtime_of
from retrieval.schema import WATCHES
from tests.support.knowledge import add, embed, keys, trace
from tests.support.models import HashingEmbedder
from tests.support.shop import connect, value
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[3]
OBJECTS = """
    SELECT relname::text FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relname !~ '^pgfresh_version'
    UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1
"""


def alembic(cli, *arguments):
    command = [sys.executable, "-m", "alembic", "-c", ROOT / "alembic.ini", *arguments]
    return subprocess.run(
        command, env=cli.env, cwd=cli.folder, capture_output=True, text=True, check=True
    ).stdout


def test_alembic_and_migrate_build_the_same_and_downgrade_leaves_nothing(bare_cli, dsn, db):
    bare_cli.env["DATABASE_URL"] = dsn
    assert "CREATE EXTENSION vector" in alembic(bare_cli, "upgrade", "head")
    built = db.execute(OBJECTS).fetchall()
    add(db, "coat", "wool")
    alembic(bare_cli, "downgrade", "base")
    assert db.execute(OBJECTS).fetchall() == []

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: bare_cli.json("migrate"), range(2)))
    assert sorted(report["changed"] for report in reports) == [False, True]
    assert db.execute(OBJECTS).fetchall() == built


def test_the_migrated_triggers_are_the_declared_watches(sql):
    assert [installation.install(sql, watch) for watch in WATCHES] == [False] * len(WATCHES)


def test_migrating_spares_a_watch_of_the_users_own(dsn, db):
    db.execute("CREATE TABLE products (id int)")
    installation.install(db, Watch("products"))
    migrate.upgrade(dsn, advise=lambda _: None)
    assert not installation.install(db, Watch("products"))


async def test_search_is_by_words_until_pgvector_is_added(dsn, db, superuser_dsn):
    model = HashingEmbedder(synonyms={"jacket": "coat"})
    async with KnowledgeBase(Settings(database_url=dsn), embedding=model) as kb:
        with pytest.raises(PgfreshError, match="Run: pgfresh migrate"):
            await kb.search("coat")
        migrate.upgrade(dsn, advise=lambda _: None)
        add(db, "coat", "coat")
        outcome = await kb.search("coat")
        assert (keys(outcome), outcome.degraded, model.texts) == (["coat"], False, [])
        assert "no pgvector" in trace(outcome)

        migrate.upgrade(superuser_dsn, advise=pytest.fail)
        await embed(kb)
        assert keys(await kb.search("jacket", strict=True)) == ["coat"]


@pytest.fixture
def heard(sql, kb_dsn):
    """Runs SQL, and gives the tables and values that were notified."""
    add(sql, "live", "wool")
    add(sql, "draft", "silk", status="draft")
    with connect(kb_dsn) as listening:
        payloads = []
        listening.add_notify_handler(lambda notify: payloads.append(json.loads(notify.payload)))
        listening.execute("LISTEN kb_published")

        def run(statement):
            payloads.clear()
            sql.execute(statement)
            listening.execute("SELECT")
            return sorted(
                (payload["table"].removeprefix("public."), payload.get("value")) for payload in payloads
            )

        yield run


def test_writes_that_cannot_change_a_search_send_nothing(heard):
    for statement in (
        "BEGIN; UPDATE kb_entity SET status = 'published'; ROLLBACK",
        "UPDATE kb_entity SET title = title, status = status; UPDATE kb_chunk SET content = content",
        "UPDATE kb_entity SET title = 'New', attributes = '{\"a\": 1}' WHERE key = 'draft'",
        "INSERT INTO kb_entity (key, title) VALUES ('another', 'Draft')",
        "INSERT INTO kb_gap (query_text) VALUES ('tweed')",
    ):
        assert heard(statement) == [], statement


def test_writes_that_can_change_a_search_name_the_entity(heard):
    assert heard("UPDATE kb_entity SET title = 'New' WHERE id = 1") == [("kb_entity", "1")]
    assert heard("UPDATE kb_entity SET status = 'published' WHERE id = 2") == [("kb_entity", "2")]
    assert heard("UPDATE kb_entity SET status = 'archived' WHERE id = 2") == [("kb_entity", "2")]
    assert heard("UPDATE kb_chunk SET heading = 'Care' WHERE entity_id = 1") == [("kb_chunk", "1")]
    assert heard("INSERT INTO kb_blocked VALUES (2)") == [("kb_blocked", "2")]
    [(table, _)] = heard("INSERT INTO kb_vector SELECT content_hash, 'm', '{1}' FROM kb_passage LIMIT 1")
    assert table == "kb_vector"
    assert heard("DELETE FROM kb_entity WHERE id = 1") == [("kb_chunk", "1"), ("kb_entity", "1")]
    assert ("kb_entity", None) in heard("TRUNCATE kb_entity CASCADE")


def indexed(sql):
    return sorted(term for (term,) in sql.execute("SELECT term FROM kb_posting"))


def test_postings_follow_every_kind_of_write(sql):
    add(sql, "a", "wool-coats and/or <hats>", title="Winter")
    assert indexed(sql) == ["coat", "hat", "winter", "wool"]
    sql.execute("UPDATE kb_chunk SET content = '羊毛衫 ＳＩＬＫ', heading = 'Care', id = 7")
    sql.execute("UPDATE kb_entity SET title = ''")
    assert indexed(sql) == sorted(["care", "silk", "羊", "毛", "衫", "羊毛", "毛衫"])
    sql.execute("DELETE FROM kb_entity")
    assert indexed(sql) == []
    add(sql, "b", "linen")
    sql.execute("TRUNCATE kb_chunk")
    assert (indexed(sql), value(sql, "SELECT count(*) FROM kb_passage")) == ([], 0)


def test_a_huge_or_odd_chunk_is_indexed_to_its_end(sql):
    add(sql, "a", "x" * 3000 + " " + "wool " * 220_000 + "needle", "", "🧥")
    assert {"needl", "wool"} <= set(indexed(sql))


def test_a_role_that_may_only_write_chunks_keeps_the_index(sql, databases, kb_dsn):
    add(sql, "a", title="Winter")
    sql.execute("GRANT INSERT ON kb_chunk TO pg_monitor")
    with connect(databases.as_superuser(kb_dsn)) as writer:
        writer.execute("SET ROLE pg_monitor; CREATE TEMP TABLE kb_recent_posting (decoy int)")
        writer.execute("INSERT INTO kb_chunk (entity_id, content) VALUES (1, 'wool')")
    assert indexed(sql) == ["winter", "wool"]


RETITLE = "UPDATE kb_entity SET title = 'Summer'"


def test_a_chunk_edited_during_a_change_of_title_gets_the_new_one(sql, kb_dsn):
    add(sql, "a", "silk", title="Winter")
    with connect(kb_dsn, autocommit=False) as slow, connect(kb_dsn) as quick:
        slow.execute(RETITLE)
        other = threading.Thread(target=quick.execute, args=["UPDATE kb_chunk SET content = 'wool'"])
        other.start()
        wait_until(lambda: value(sql, "SELECT pg_blocking_pids(%s)", quick.info.backend_pid))
        slow.execute("UPDATE kb_chunk SET heading = 'Care'")
        slow.commit()
        other.join()
    assert indexed(sql) == ["care", "summer", "wool"]


async def test_a_change_of_title_waits_for_no_writer_and_what_it_missed_is_repaired(kb, sql, kb_dsn):
    add(sql, "a", "silk", title="Winter")
    with connect(kb_dsn, autocommit=False) as slow:
        slow.execute(
            "INSERT INTO kb_chunk (entity_id, content) VALUES (1, 'wool'); UPDATE kb_chunk SET position = 1"
        )
        sql.execute(f"SET lock_timeout = '5s'; {RETITLE}")
        slow.execute("UPDATE kb_entity SET entity_type = 'guide'")
        slow.commit()
    assert (keys(await kb.search("winter")), await embed(kb)) == (["a"], 0)
    assert await repair_index(runtime_of(kb).engine) == 2
    assert indexed(sql) == ["silk", "summer", "summer", "wool"]
    assert not (await kb.search("winter", strict=True)).found


async def test_writes_while_the_indexing_triggers_were_off_are_repaired(kb, sql):
    add(sql, "a", "silk")
    sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER kb_index; DELETE FROM kb_chunk")
    add(sql, "b", "wool")
    assert [await repair_index(runtime_of(kb).engine) for _ in range(2)] == [2, 0]
    assert indexed(sql) == ["wool"]


def test_every_table_can_be_truncated_at_once(sql):
    add(sql, "a", "silk")
    sql.execute("TRUNCATE kb_entity, kb_chunk, kb_passage, kb_posting_block, kb_recent_posting CASCADE")
    assert indexed(sql) == []
