"""A table of articles as a source, and what search shows of it."""

import pytest

from tests.support.knowledge import keys

TABLE = """
    CREATE TYPE status AS ENUM ('draft', 'published');
    CREATE TABLE articles (
        id int PRIMARY KEY, title text, body text, status status NOT NULL DEFAULT 'published',
        tenant text NOT NULL DEFAULT 'north', views int NOT NULL DEFAULT 0
    )
"""
PARTITIONS = """ PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF articles FOR VALUES FROM (0) TO (2);
    CREATE TABLE late PARTITION OF articles FOR VALUES FROM (2) TO (1000)
"""
ROWS = "INSERT INTO articles VALUES (1, 'Coat', 'warm wool'), (2, 'Socks', 'soft wool')"
SOURCE = {"title": "title", "text": "body", "attributes": "tenant", "where": {"status": "published"}}
BOTH = ["articles/1", "articles/2"]


@pytest.fixture
def partitioned():
    return False


@pytest.fixture
async def kb(make_kb, sql, partitioned):
    """With the source filled in. Its heartbeats are rare, so they cannot stand in for a catch-up."""
    sql.execute(TABLE + PARTITIONS * partitioned)
    sql.execute(ROWS)
    kb = make_kb(retrieval_max_staleness_seconds=120)
    await kb.sources.add("articles", **SOURCE)
    assert (await kb.sources.sync()).added == 2
    return kb


async def shown(kb, query="wool", **options):
    return sorted(keys(await kb.search(query, strict=True, top_k=50, **options)))


async def cached(kb, query="wool", **options):
    """What search shows, once it is known to come from the cache."""
    await shown(kb, query, **options)
    await shown(kb, query, **options)
    hits = kb.cache.hits
    found = await shown(kb, query, **options)
    assert kb.cache.hits == hits + 1
    return found


def mirror(sql):
    return sql.execute(
        "SELECT e.*, ARRAY(SELECT content FROM kb_chunk WHERE entity_id = e.id ORDER BY position) "
        "FROM kb_entity e ORDER BY id"
    ).fetchall()


def queued(sql):
    return sql.execute("SELECT count(*) FROM kb_source_queue").fetchone()[0]
