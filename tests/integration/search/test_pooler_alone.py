"""A knowledge base that has only the URL of a PgBouncer in transaction mode."""

import asyncio

import pytest

from retrieval import Document
from retrieval.repo.engine import transaction
from retrieval.runtime import runtime_of
from tests.support.articles import BOTH, ROWS, SOURCE, TABLE, cached, shown
from tests.support.pgbouncer import pgbouncer


@pytest.fixture
def pooled(kb_dsn):
    """It resets a backend after each transaction, so no prepared statement can survive by luck."""
    with pgbouncer(kb_dsn, default_pool_size=2, server_reset_query_always=1) as url:
        yield url


async def test_ingest_and_concurrent_searches_work_and_doctor_says_how_to_cache(make_kb, pooled, cli):
    async with make_kb(database_url=pooled) as kb:
        assert (await kb.ingest(Document("coat", "", "wool coat"), publish=True)).ok
        outcomes = await asyncio.gather(*(kb.search(f"wool coat {n}") for n in range(40)))
        assert all(outcome.found for outcome in outcomes)
    advice = cli("doctor", status=1, DATABASE_URL=pooled).stdout
    assert "LISTENER_DATABASE_URL" in advice
    assert "pgfresh migrate --via log" in advice


async def test_with_its_watches_on_the_log_it_caches_too(make_kb, kb_dsn, sql, cli):
    sql.execute(f"{TABLE}; {ROWS}")
    with pgbouncer(kb_dsn, default_pool_size=2) as pooled:
        cli("migrate", "--via", "log", DATABASE_URL=pooled)
        assert "not cached" not in cli("doctor", DATABASE_URL=pooled).stdout
        async with make_kb(database_url=pooled) as kb:
            await kb.sources.add("articles", **SOURCE)
            assert (await kb.sources.sync()).ok
            assert await cached(kb) == BOTH
            sql.execute("DELETE FROM articles WHERE id = 2")
            assert await shown(kb) == BOTH[:1]
        cli("migrate", "--via", "notify", DATABASE_URL=pooled)
        assert "pgfresh migrate --via log" in cli("doctor", status=1, DATABASE_URL=pooled).stdout


async def test_a_direct_connection_still_keeps_its_prepared_statements(kb):
    await kb.search("wool")
    async with transaction(runtime_of(kb).engine) as connection:
        assert (await connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements")).scalar() > 1
