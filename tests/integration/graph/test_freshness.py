"""Answers are cached, and follow both the triples and the plan cache."""

from db_triggers.watches.watch import encode_filter
from retrieval import invalidate_cache
from retrieval.graph import KnowledgeGraph
from retrieval.graph.schema import WATCHES
from retrieval.graph.storage.memory import memory_of
from retrieval.runtime import runtime_of
from tests.support.waiting import await_until

QUESTION = "What is the religion of Ada Moss's spouse?"


async def test_a_repeat_is_a_hit_until_plain_sql_changes_the_triples(kb, facts, sql):
    async def values(**options):
        return (await KnowledgeGraph(kb).ask(QUESTION, **options)).values

    first = await KnowledgeGraph(kb).ask(QUESTION)
    assert await KnowledgeGraph(kb).ask(QUESTION) is first
    assert KnowledgeGraph(kb).stats()["hits"] == 1
    invalidate_cache()
    assert await KnowledgeGraph(kb).ask(QUESTION) is not first

    sql.execute("UPDATE kb_triple SET object = 'Jain' WHERE relation = 'religion'")

    async def changed():
        return await values() == ("Jain",)

    await await_until(changed, timeout=1)
    sql.execute("TRUNCATE kb_triple")
    assert await values(strict=True) == ()
    sql.execute("INSERT INTO kb_triple VALUES ('ada moss', 'spouse', 'Jo'), ('Jo', 'religion', 'Sikh')")
    assert await values(strict=True) == ("Sikh",)


async def test_what_one_teaches_reaches_another_and_bookkeeping_does_not(make_kb, facts, sql):
    teacher, pupil = KnowledgeGraph(make_kb()), KnowledgeGraph(make_kb())
    assert not (await pupil.ask("Who is the boss of Dev Rao?")).found
    await teacher.teach([{"text": "Who is the boss of Ada Moss?", "relations": ["reports_to"]}])
    sql.execute("UPDATE kb_plan SET used_at = '2001-01-01'")
    answer = await pupil.ask("Who is the boss of Dev Rao?", strict=True)
    assert answer.values == ("Ben_Okafor",)
    assert sql.execute("SELECT used_at > '2002-01-01' FROM kb_plan").fetchone() == (True,)
    assert await pupil.ask("Who is the boss of Dev Rao?", strict=True) is answer
    sql.execute("DELETE FROM kb_plan")
    assert not (await pupil.ask("Who is the boss of Dev Rao?", strict=True)).found


async def test_nothing_is_cached_when_disabled_or_unwatched(make_kb, facts, sql):
    disabled = KnowledgeGraph(make_kb(retrieval_cache_enabled=False))
    assert await disabled.ask(QUESTION) is not await disabled.ask(QUESTION)
    sql.execute("ALTER TABLE kb_triple DISABLE TRIGGER USER")
    graph = KnowledgeGraph(make_kb())
    assert (await graph.ask(QUESTION)).found
    sql.execute("DELETE FROM kb_triple WHERE relation = 'religion'")
    assert not (await graph.ask(QUESTION)).found


async def test_the_migration_installs_the_declared_watches(kb):
    memo = memory_of(runtime_of(kb)).answers
    await KnowledgeGraph(kb).ask("anything")
    assert [encode_filter(table.verdict.watch) for table in memo.tables] == list(map(encode_filter, WATCHES))
