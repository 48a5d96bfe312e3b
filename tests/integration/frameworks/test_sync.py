"""`SyncKnowledgeBase`, from threads, greenlets and forked children."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pgfresh import cached
from retrieval import Document, KnowledgeBase, PgfreshError, SyncKnowledgeBase
from retrieval.graph import KnowledgeGraph
from retrieval.metrics import Collector
from tests.support.knowledge import keys
from tests.support.waiting import wait_until

CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = user"


def test_it_has_all_that_a_knowledge_base_has(sync_kb):
    assert {name for name in dir(KnowledgeBase) if not name.startswith("_")} <= set(dir(sync_kb))
    assert sync_kb.ingest(Document("tea", "Tea", "Tea is free.")).ok
    assert not sync_kb.search("tea").found
    assert sync_kb.publish("tea") == 1
    [block] = sync_kb.search("tea").evidence
    assert sync_kb.read("tea").passages[0].content == "Tea is free."
    assert (sync_kb.is_blocked(block.entity_id), sync_kb.referrers("tea")) == (False, [])
    assert sync_kb.unpublish("tea") == 1
    assert not sync_kb.search("tea").found
    assert sync_kb.remove("tea") == 1
    assert any(metric.samples for metric in Collector(sync_kb).collect())
    with pytest.raises(ValueError, match="top_k"):
        sync_kb.search("tea", top_k=0)
    with pytest.raises(TypeError, match="limit"):
        sync_kb.search("tea", limit=1)
    with pytest.raises(PgfreshError, match="not SyncKnowledgeBase"):
        KnowledgeGraph(sync_kb)


def test_a_row_that_moves_to_another_tenant_leaves_the_old_view_before_any_sync(sync_kb, sql):
    sql.execute("CREATE TABLE notes (id int PRIMARY KEY, body text, tenant text)")
    sql.execute("INSERT INTO notes VALUES (1, 'Tea is free.', 'acme')")
    views, threads = [sync_kb.pinned({"tenant": name}) for name in ("acme", "globex")], set()

    def found():
        return [view.search("tea", strict=True).found for view in views]

    assert sync_kb.sources.add("notes", text="body", attributes="tenant")
    assert sync_kb.sources.sync(progress=lambda *_: threads.add(threading.get_ident())).ok
    assert (found(), threads) == ([True, False], {threading.get_ident()})
    sql.execute("UPDATE notes SET tenant = 'globex'")
    assert found() == [False, False]
    sync_kb.sources.sync()
    assert found() == [False, True]
    assert [source.name for source in sync_kb.sources.list()] == ["notes"]
    assert sync_kb.sources.remove("notes") == 1


def test_threads_share_one_cache_and_each_keeps_its_pin(sync_kb):
    def ask(tenant):
        with sync_kb.pinned({"tenant": tenant}) as view:
            return keys(view.search("refunds"))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, ["acme", "globex"] * 100)) == [["acme"], ["globex"]] * 100
    assert sync_kb.stats()["results"]["size"] == 2
    view = sync_kb.pinned({"tenant": "acme"})
    for closed in (lambda: view.remove("globex"), lambda: view.ingest([]), lambda: Collector(view)):
        with pytest.raises(PgfreshError, match="A pinned view"):
            closed()


def test_the_callers_code_runs_on_its_thread_and_may_call_back(settings, tmp_path):
    threads = {}

    def note(name, value=None):
        threads.setdefault(name, set()).add(threading.get_ident())
        return value

    (file := tmp_path / "tea.md").write_text("Tea is free.")
    with SyncKnowledgeBase(settings, recorder=lambda _: note("recorder")) as kb:
        documents = (note("generator", Document(n, None, f"Coffee {n}.")) for n in range(3))
        assert kb.ingest(file, documents, progress=lambda _: note("progress")).added == 4
        cache, step = kb.semantic_cache("answers"), kb.derived("words")
        assert cache.get_or_load("five?", lambda: note("load", keys(kb.search("five")))) == ["acme"]
        assert cache.get_or_load("five?", pytest.fail) == ["acme"]
        assert step.get_or_compute("text", lambda: note("compute", 1)).value == 1
        with pytest.raises(ZeroDivisionError):
            cache.get_or_load("other", lambda: 1 / 0)
    names = ("generator", "progress", "recorder", "load", "compute")
    assert threads == {name: {threading.get_ident()} for name in names}


def test_caches_around_a_search_follow_it_and_keep_tenants_apart(sync_kb, sql):
    @cached(sync_kb.listener, "kb_blocked")
    def found():
        return keys(sync_kb.search("five"))

    assert [found(), found(), found.stats()["hits"]] == [["acme"], ["acme"], 1]
    sql.execute("UPDATE kb_chunk SET content = 'Refunds are instant.' WHERE content LIKE '%five%'")
    sync_kb.listener.catch_up()
    assert found() == []

    for tenant in ("acme", "globex"):
        view, shared = sync_kb.pinned({"tenant": tenant}), sync_kb.semantic_cache("answers")
        assert shared.get_or_load("refunds", lambda view=view: keys(view.search("refunds"))) == [tenant]


def test_an_interrupted_call_is_cancelled_and_holds_up_nobody(sync_kb):
    def interrupt():
        raise KeyboardInterrupt

    cache = sync_kb.semantic_cache("answers")
    with pytest.raises(KeyboardInterrupt):
        cache.get_or_load("question", interrupt)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(cache.get_or_load, "question", lambda: 1).result(10) == 1


def test_closing_ends_the_calls_under_way_and_every_connection(sync_kb, sql):
    sync_kb.search("zeppelin")
    with ThreadPoolExecutor(1) as pool, sql.transaction():
        sql.execute("LOCK TABLE kb_chunk")
        waiting = pool.submit(sync_kb.read, "acme")
        wait_until(lambda: sql.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall())
        sync_kb.close()
        assert "has been closed" in str(waiting.exception(10))
    with pytest.raises(PgfreshError, match="has been closed"):
        sync_kb.search("refunds")
    wait_until(lambda: sql.execute(CONNECTIONS).fetchone() == (1,))


def test_one_that_is_dropped_ends_its_thread(settings):
    before = set(threading.enumerate())
    assert SyncKnowledgeBase(settings).read("acme")
    wait_until(lambda: gc.collect() is not None and set(threading.enumerate()) <= before)


# In a process of its own, so that children can exit normally, running every finaliser.
PROGRAM = """
import sys
if sys.argv[2] == "gevent":
    import gevent.monkey; gevent.monkey.patch_all()
import gc, os, signal, threading
from concurrent.futures import ThreadPoolExecutor
from retrieval import Document, Settings, SyncKnowledgeBase
from tests.support.models import HashingEmbedder

kb = SyncKnowledgeBase(Settings(database_url=sys.argv[1]), embedding=HashingEmbedder())

def works(word):
    assert not kb.search(word).found
    kb.ingest(Document(word, None, word), publish=True)
    with ThreadPoolExecutor(4) as pool:
        assert {outcome.evidence[0].key for outcome in pool.map(kb.search, [word] * 8)} == {word}
    hits = kb.cache.hits
    assert kb.search(word).found and kb.cache.hits > hits

def keep_reading():
    while not done and os.getpid() == parent:
        assert kb.read("acme")

done, parent = False, os.getpid()
works("before")
reader = threading.Thread(target=keep_reading)
if sys.argv[2] == "threads":  # a greenlet would go on in the child
    reader.start()
for word, ending in [("closes", kb.close), ("exits", gc.collect)]:
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        works(word)
        ending()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    assert kb.search(word, strict=True).found
done = True
works("after")
assert kb.listener.status().reconnects == 0
kb.close()
"""


@pytest.mark.parametrize("concurrency", ["threads", "gevent"])
def test_children_and_their_busy_parent_all_go_on_after_a_fork(settings, concurrency):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, settings.database_url, concurrency],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
