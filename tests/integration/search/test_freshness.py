"""Search keeps the promise, whoever writes and whatever fails."""

import asyncio
import logging

import pytest

from db_triggers.watches import installation
from pgfresh import Watch, cached
from retrieval import KnowledgeBase, Settings, invalidate_cache, migrate
from retrieval.apps.demo import workers
from retrieval.search.pipeline import Pipeline
from tests.support.knowledge import add, keys
from tests.support.pgbouncer import pgbouncer
from tests.support.proxy import Proxy
from tests.support.shop import connect, logged
from tests.support.waiting import await_until, wait_until

PATIENT = {"retrieval_max_staleness_seconds": 30}


async def warm(kb, query="wool"):
    async def hit():
        before = kb.cache.hits
        await kb.search(query)
        return kb.cache.hits > before

    await await_until(hit)


@pytest.fixture
async def kb(make_kb, sql):
    """Its lease outlasts any pause of a busy machine, so hits and misses can be counted exactly."""
    add(sql, "coat", "wool coat")
    return make_kb(**PATIENT)


def test_a_publish_in_plain_sql_reaches_several_processes(kb_dsn, sql):
    add(sql, "old", "Parental leave is 16 weeks. That is all.")
    add(sql, "new", "Parental leave is 20 weeks long. That is all.", status="draft")
    settings = Settings(database_url=kb_dsn, retrieval_embedding_model="none", **PATIENT)
    with workers.started(3, settings) as processes:
        processes.call("warm_up")
        assert [reply["hits"] for reply in processes.call("ask", 3)] == [2, 2, 2]
        processes.call("ask_until_it_changes")
        sql.execute("UPDATE kb_entity SET status = 'published'")
        assert [reply["answers"] for reply in processes.replies()] == [
            ["Parental leave is 20 weeks long."]
        ] * 3


@pytest.fixture
def proxy(kb_dsn):
    with Proxy(kb_dsn) as proxy:
        yield proxy


@pytest.mark.parametrize("path", ["invalidate_cache", "ttl"])
async def test_without_notifications_a_new_entity_shows_by_each_other_path(
    proxy, make_kb, sql, path, monkeypatch
):
    # From PostgreSQL 19 on, a catch-up would otherwise notice the loss.
    monkeypatch.setattr("db_triggers.listener.notify.FIRST_VERSION_WITHOUT_BARRIER", 99)
    add(sql, "coat", "wool coat")
    ttl = 1 if path == "ttl" else 60
    kb = make_kb(listener_database_url=proxy.url, retrieval_cache_ttl_seconds=ttl, **PATIENT)
    await warm(kb)
    proxy.drop_notifications = True
    add(sql, "hat", "wool hat")
    if path == "invalidate_cache":
        assert keys(await kb.search("wool", strict=True)) == ["coat"]
        invalidate_cache()
        assert keys(await kb.search("wool")) == ["coat", "hat"]
    else:
        await await_until(lambda: shows(kb, ["coat", "hat"]))
    await kb.close()


async def shows(kb, expected):
    return keys(await kb.search("wool")) == expected


async def test_a_write_while_the_server_restarts_is_seen_and_hits_resume(own_server, caplog):
    caplog.set_level(logging.INFO, "pgfresh")
    migrate.upgrade(own_server.url, advise=lambda _: None)
    with connect(own_server.url) as sql:
        add(sql, "coat", "wool coat")
    async with KnowledgeBase(Settings(database_url=own_server.url, retrieval_embedding_model="none")) as kb:
        await warm(kb)
        own_server.restart()
        with connect(own_server.url) as sql:
            add(sql, "hat", "wool hat")
        assert keys(await kb.search("wool", strict=True)) == ["coat", "hat"]
        await warm(kb)
    assert (len(logged(caplog)), len(logged(caplog, logging.INFO))) == (1, 1)


async def test_a_write_while_the_listener_is_dead_is_seen(kb, sql):
    await warm(kb)
    sql.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE application_name = 'pgfresh listener' AND datname = current_database()"
    )
    add(sql, "hat", "wool hat")
    await await_until(lambda: kb.listener.status().reconnects)
    assert await shows(kb, ["coat", "hat"])
    await warm(kb)


async def test_the_listener_hears_while_the_event_loop_is_blocked(kb, sql):
    await warm(kb)
    generation = kb.listener.status().generation
    sql.execute("UPDATE kb_entity SET status = 'draft'")
    wait_until(lambda: kb.listener.status().generation > generation)  # blocks this loop
    assert await shows(kb, [])


async def test_many_writes_cost_one_miss(kb, sql):
    await warm(kb)
    for number in range(500):
        sql.execute("UPDATE kb_chunk SET content = %s", [f"wool {number}"])
    await kb.listener.acatch_up()
    misses = kb.cache.misses
    assert {(await kb.search("wool")).evidence[0].content for _ in range(600)} == {"wool 499"}
    assert kb.cache.misses == misses + 1


class Gate:
    """Holds the first search after it has read, and counts them all."""

    def __init__(self, monkeypatch):
        self.reached, self.open = asyncio.Event(), asyncio.Event()
        self.runs = 0
        self.error = None
        original = Pipeline.run

        async def run(*arguments, **options):
            self.runs += 1
            first = self.runs == 1
            result = await original(*arguments, **options)
            if first:
                self.reached.set()
                await self.open.wait()
                if self.error:
                    raise self.error
            return result

        monkeypatch.setattr(Pipeline, "run", run)


@pytest.fixture
async def gate(kb, monkeypatch):
    await warm(kb, "coat")
    return Gate(monkeypatch)


async def test_a_search_that_a_write_overtook_is_neither_joined_nor_stored(kb, sql, gate):
    overtaken = asyncio.create_task(kb.search("wool"))
    await gate.reached.wait()
    add(sql, "hat", "wool hat")
    await kb.listener.acatch_up()
    assert await shows(kb, ["coat", "hat"])
    gate.open.set()
    assert keys(await overtaken) == ["coat"]
    assert await shows(kb, ["coat", "hat"])
    assert gate.runs == 2


@pytest.mark.parametrize(
    ("cancelled", "runs"), [(None, 1), (0, 2), (50, 1)], ids=["none", "leader", "waiter"]
)
async def test_concurrent_misses_load_once_whoever_is_cancelled(kb, gate, cancelled, runs):
    tasks = [asyncio.create_task(kb.search("wool")) for _ in range(100)]
    await gate.reached.wait()
    if cancelled is not None:
        tasks.pop(cancelled).cancel()
    gate.open.set()
    assert [keys(outcome) for outcome in await asyncio.gather(*tasks)] == [["coat"]] * len(tasks)
    assert await shows(kb, ["coat"])
    assert gate.runs == runs


async def test_an_error_is_not_cached(kb, gate):
    gate.error = ZeroDivisionError()
    gate.open.set()
    with pytest.raises(ZeroDivisionError):
        await kb.search("wool")
    assert await shows(kb, ["coat"])


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM kb_entity",
        "UPDATE kb_entity SET status = 'draft'",
        "INSERT INTO kb_blocked SELECT id FROM kb_entity",
        "TRUNCATE kb_chunk",
    ],
)
async def test_what_is_withdrawn_leaves_every_layer(make_kb, sql, statement):
    add(sql, "coat", "wool coat")
    kb = make_kb(retrieval_semantic_search=True, **PATIENT)

    @cached(kb.listener, "kb_statistics")
    async def page():
        return keys(await kb.search("wool"))

    async def everywhere():
        return [
            keys(await kb.search("wool")),
            keys(await kb.search("Wool?")),
            await kb.semantic_cache("answers").get_or_load("wool", page),
            await page(),
        ]

    assert await everywhere() == await everywhere() == [["coat"]] * 4
    assert all(kb.stats()[layer]["hits"] for layer in ("results", "semantic"))
    sql.execute(statement)
    await kb.listener.acatch_up()
    assert await everywhere() == [[]] * 4


async def test_a_function_around_an_uncached_search_is_not_cached(make_kb, sql):
    kb = make_kb(retrieval_cache_enabled=False)

    @cached(kb.listener, "kb_statistics")
    async def page():
        return keys(await kb.search("wool"))

    assert await page() == []
    add(sql, "coat", "wool coat")
    assert await page() == ["coat"]


async def test_the_blocklist_is_cached_for_each_entity(kb, sql):
    assert [await kb.is_blocked(entity) for entity in (1, 2, 1, 2)] == [False] * 4
    sql.execute("INSERT INTO kb_blocked VALUES (1)")
    await kb.listener.acatch_up()
    assert [await kb.is_blocked(entity) for entity in (1, 2)] == [True, False]
    assert (kb.stats()["blocklist"]["hits"], kb.stats()["blocklist"]["misses"]) == (3, 3)


async def test_a_strict_search_sees_the_commit_before_it(kb, sql):
    for number in range(100):
        sql.execute("UPDATE kb_chunk SET content = %s", [f"wool {number}"])
        assert (await kb.search("wool", strict=True)).evidence[0].content == f"wool {number}"


async def test_a_disabled_trigger_stops_the_hits(kb, sql):
    await warm(kb)
    sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER pgfresh_update")
    await kb.search("wool", strict=True)
    sql.execute("UPDATE kb_chunk SET content = 'silk'")
    assert await shows(kb, [])
    assert (
        "pgfresh install public.kb_chunk --scope entity_id" in kb.listener.status().tables["kb_chunk"].reason
    )


async def test_a_watch_that_was_narrowed_stops_the_hits(kb, sql, caplog):
    installation.install(sql, Watch("kb_entity", columns=["status"], scope="id"), replace=True)
    await kb.search("wool")
    sql.execute("UPDATE kb_entity SET title = 'New'")
    assert (await kb.search("wool")).evidence[0].title == "New"
    assert "pgfresh install kb_entity --where status=published --scope id --replace" in caplog.text
    assert not kb.listener.status().tables["kb_entity"].serving


async def test_searches_go_through_a_pooler_while_the_listener_goes_direct(make_kb, kb_dsn, sql):
    add(sql, "coat", "wool coat")
    with pgbouncer(kb_dsn, default_pool_size=2) as pooled:
        kb = make_kb(database_url=pooled, listener_database_url=kb_dsn)
        await warm(kb)
        outcomes = await asyncio.gather(*(kb.search(f"wool {n}") for n in range(20)), kb.search("tweed"))
        assert [outcome.found for outcome in outcomes] == [True] * 20 + [False]
        await kb.close()
