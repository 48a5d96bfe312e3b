"""Search says when a document that could have answered is hidden, and tells no tenant of another's."""

import random

import psycopg
import pytest

from retrieval import Conversation
from retrieval.repo import backlog
from retrieval.search import hidden
from retrieval.search.assembly import INCOMPLETE
from retrieval.sources import trigger
from tests.support.articles import BOTH, SOURCE, cached, shown
from tests.support.knowledge import keys

NEWCOMER = "INSERT INTO articles VALUES (3, 'Hat', 'red felt')"


async def incomplete(kb, query, **options):
    return (await kb.search(query, strict=True, **options)).incomplete


def gaps(sql):
    return [text for (text,) in sql.execute("SELECT query_text FROM kb_gap")]


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE articles SET body = 'very warm wool' WHERE id = 1",
        "UPDATE articles SET tenant = 'south'",
        "ALTER TABLE articles ALTER body TYPE varchar",
    ],
)
async def test_a_hidden_answer_is_neither_nothing_nor_a_gap(kb, sql, write):
    await cached(kb, "warm coat")
    sql.execute(write)
    outcome = await kb.search("warm coat", strict=True)
    assert (outcome.incomplete, outcome.message, outcome.evidence) == (True, INCOMPLETE, ())
    assert (await kb.list_documents()).incomplete
    assert (await kb.list_attributes()).incomplete
    assert gaps(sql) == []

    await kb.sources.sync()
    outcome = await kb.search("warm coat")
    assert (outcome.incomplete, outcome.message, keys(outcome)) == (False, None, BOTH[:1])
    assert not (await kb.list_documents()).incomplete


async def test_another_answer_is_incomplete_only_if_the_hidden_one_could_have_placed(kb, sql):
    conversation = Conversation()
    await cached(kb, "wool"), await cached(kb, "soft socks")
    sql.execute("UPDATE articles SET body = 'very warm wool' WHERE id = 1")
    for seen in (False, True):
        outcome = await kb.search("wool", strict=True, top_k=50, conversation=conversation)
        assert (outcome.incomplete, outcome.already_seen) == (True, seen)
        assert INCOMPLETE in outcome.message
    misses = kb.cache.misses
    assert not await incomplete(kb, "soft socks", top_k=50)
    assert kb.cache.misses == misses


async def test_an_edit_counts_only_until_its_row_is_withdrawn(kb, sql):
    for write, expected in [
        ("body = 'very warm wool'", True),
        ("status = 'draft'", False),
        ("status = DEFAULT", True),
    ]:
        sql.execute(f"UPDATE articles SET {write} WHERE id = 1")
        assert await incomplete(kb, "warm coat") == expected


async def test_a_word_that_only_a_hidden_document_has_is_not_said_to_be_missing(kb, sql):
    sql.execute("UPDATE articles SET tenant = 'south' WHERE id = 1")
    outcome = await kb.search("soft wool socks by WARM", top_k=1, strict=True)
    assert (keys(outcome), outcome.incomplete, outcome.unknown_terms) == (BOTH[1:], True, ("WARM",))
    assert "WARM" not in outcome.message


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (NEWCOMER, True),
        ("UPDATE articles SET body = 'felt' WHERE id = 1", True),
        ("UPDATE articles SET tenant = 'south' WHERE id = 1", False),
        ("INSERT INTO articles VALUES (3, 'Hat', 'felt', 'draft')", False),
    ],
)
async def test_only_text_that_no_sync_has_read_could_answer_anything(kb, sql, write, expected):
    sql.execute(write)
    assert await incomplete(kb, "felt") == expected
    assert gaps(sql) == ["felt"] * (not expected)
    assert not await incomplete(kb, "felt", entity_types=["faq"])


async def test_what_is_withdrawn_or_blocked_is_not_hinted_at(kb, sql):
    sql.execute("UPDATE articles SET status = 'draft' WHERE id = 1")
    sql.execute("INSERT INTO kb_blocked SELECT id FROM kb_entity WHERE key = 'articles/2'")
    sql.execute("UPDATE articles SET body = 'wool, edited' WHERE id = 2")
    assert not await incomplete(kb, "wool")


async def test_a_row_that_cannot_be_stored_counts_only_by_its_old_text(kb, sql):
    sql.execute("UPDATE articles SET title = repeat('x', 2000) WHERE id = 1")
    assert not (await kb.sources.sync()).ok
    assert await incomplete(kb, "warm coat")
    assert not await incomplete(kb, "zeppelin")


async def test_a_sync_that_ends_during_the_search_does_not_make_it_complete(kb, sql, monkeypatch):
    after_gathering = hidden.after_gathering

    async def sync_first(*arguments):
        await kb.sources.sync()
        return await after_gathering(*arguments)

    sql.execute("UPDATE articles SET tenant = 'south' WHERE id = 1")
    with monkeypatch.context() as patch:
        patch.setattr(hidden, "after_gathering", sync_first)
        assert await incomplete(kb, "warm coat")
    assert await shown(kb, "warm coat") == BOTH[:1]


@pytest.mark.parametrize("south", [{"tenant": "south"}, {"views": {"gte": 5}}], ids=["value", "range"])
async def test_a_pinned_view_learns_only_of_its_own_hidden_documents(kb, sql, south):
    await kb.sources.add("articles", **SOURCE | {"attributes": ["tenant", "views"]}, replace=True)
    await kb.sources.sync()
    views = [kb.pinned({"tenant": "north"}), kb.pinned(south)]
    for write, expected in (
        ("UPDATE articles SET body = 'very warm wool' WHERE id = 1", [True, False]),
        ("ALTER TABLE articles ALTER body TYPE varchar", [True, False]),
        ("INSERT INTO articles (id, body) SELECT n, 'warm' FROM generate_series(10, 150) n", [True, False]),
        ("UPDATE articles SET tenant = 'south', views = 5 WHERE id = 1", [False, True]),
        ("INSERT INTO articles VALUES (3, 'Hat', 'warm', DEFAULT, 'south', 5)", [False, True]),
    ):
        sql.execute(write)
        assert [await incomplete(view, "zeppelin") for view in views] == expected, write
        assert [(await view.list_documents()).incomplete for view in views] == expected, write
        assert [(await view.list_attributes()).incomplete for view in views] == expected, write
        if "generate_series" in write:
            sql.execute("DELETE FROM articles WHERE id >= 10")
        await kb.sources.sync()


def test_the_backlog_is_only_for_roles_that_may_read_documents(kb, sql, kb_dsn, databases):
    sql.execute(NEWCOMER)
    with psycopg.connect(databases.as_superuser(kb_dsn)) as stranger:
        stranger.execute("SET ROLE pg_monitor")
        assert stranger.execute("SELECT * FROM kb_backlog").fetchall() == []
    assert sql.execute("SELECT attributes FROM kb_backlog").fetchall() == [({"tenant": "north"},)]
    sql.execute("ALTER TABLE kb_entity ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert sql.execute("SELECT change, attributes FROM kb_backlog").fetchall() == [("unknown", None)]


async def test_a_sync_renews_the_trigger_of_an_earlier_release(kb, sql, monkeypatch):
    earlier = "BEGIN PERFORM kb_enqueue('articles', ARRAY[coalesce(NEW.id, OLD.id)::text]); RETURN NULL; END"
    with monkeypatch.context() as patch:
        patch.setattr(trigger, "_BODY", earlier)
        await kb.sources.sync()
    sql.execute("DELETE FROM articles WHERE id = 1")
    assert await incomplete(kb, "warm coat")  # as it cannot tell a deletion from an edit
    assert (await kb.sources.sync()).removed == 1
    sql.execute("DELETE FROM articles WHERE id = 2")
    assert not await incomplete(kb, "soft socks")


WORDS = "wool silk linen tweed coat dress shirt hat red blue green grey cap sock belt scarf".split()


async def first_difference(kb, make_kb, sql, monkeypatch):
    """Between served and uncached searches under random writes and syncs, or else the outcomes' kinds."""
    monkeypatch.setattr(backlog, "MAX_ROWS", 3)
    rng = random.Random(1)
    uncached = make_kb(retrieval_cache_enabled=False)

    def text():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 3)))

    for number in range(3, 13):
        sql.execute("INSERT INTO articles VALUES (%s, '', %s)", [number, text()])
    await kb.sources.sync()
    searches = [
        (None, text()),
        (None, text()),
        ("north", text()),
        ("south", text()),
        (None, "wool zip lamp oak"),
    ]
    kinds = set()
    for _ in range(20):
        write, value = rng.choice(
            [
                ("UPDATE articles SET body = %s WHERE id = %s", text()),
                ("UPDATE articles SET tenant = %s WHERE id = %s", rng.choice(["north", "south"])),
                ("UPDATE articles SET status = %s WHERE id = %s", rng.choice(["draft", "published"])),
                ("INSERT INTO articles (body, id) VALUES (%s, %s + 12) ON CONFLICT DO NOTHING", text()),
            ]
        )
        if rng.random() < 0.2:
            await kb.sources.sync()
        else:
            sql.execute(write, [value, rng.randint(1, 12)])
        for tenant, query in searches:
            hits = kb.cache.hits
            served, exact = [
                await (each.pinned({"tenant": tenant}) if tenant else each).search(
                    query, top_k=1, strict=True
                )
                for each in (kb, uncached)
            ]
            if served != exact:
                return served, exact
            kinds.add((served.incomplete, kb.cache.hits > hits))
    return kinds


async def test_every_served_search_equals_an_uncached_one(kb, make_kb, sql, monkeypatch):
    assert await first_difference(kb, make_kb, sql, monkeypatch) >= {(False, True), (True, False)}


async def test_that_check_fails_if_the_proof_ignores_the_backlog(kb, make_kb, sql, monkeypatch):
    monkeypatch.setattr(hidden, "stays_complete", lambda *_: True)
    served, exact = await first_difference(kb, make_kb, sql, monkeypatch)
    assert (served.incomplete, exact.incomplete) == (False, True)
