"""A write drops only the cached searches that it can change."""

import asyncio
import random

import pytest
from psycopg.types.json import Jsonb

from retrieval import invalidate_cache
from retrieval.repo import passages, statistics
from retrieval.runtime import runtime_of
from retrieval.search import candidates, proof, review
from retrieval.search.vocabulary import Vocabulary
from tests.support.knowledge import add, embed, keys
from tests.support.models import HashingEmbedder, KeywordReranker

PATIENT = {"retrieval_max_staleness_seconds": 30}
WORDS = "wool silk linen tweed coat dress shirt hat red blue green grey faq policy".split()
# Few documents have these, so they come and go. Each is one slip from the next.
RARE = "satin sating seating beating".split()
TYPES = ["document", "document", "document", "faq", "policy"]
FILTERS = [
    {"size": 1},
    {"size": {"gt": 1}},
    {"made.on": {"lte": "2026-01-31"}},
    {"size": [2, *range(5, 300)]},
]


class Writer:
    """Random writes to about twenty entities: so few that every one is a candidate, and search is exact."""

    def __init__(self, sql, kb, seed):
        self.sql, self.kb, self.random = sql, kb, random.Random(seed)
        self.added = 0
        for _ in range(20):
            self.add()

    def text(self, most=5):
        weights = [1] * len(WORDS) + [0.15] * len(RARE)
        return " ".join(self.random.choices(WORDS + RARE, weights, k=self.random.randint(1, most)))

    def add(self):
        pick, self.added = self.random.choice, self.added + 1
        chunks = [self.text() for _ in range(pick([0, 1, 1, 2, 3]))]
        status = pick(["published", "published", "draft"])
        add(
            self.sql, f"doc{self.added}", *chunks, status=status, entity_type=pick(TYPES), **self.attributes()
        )

    def attributes(self):
        pick = self.random.choice
        return {"size": pick([1, 2, "2", [1, 2]]), "made": {"on": pick(["2026-01-31T18:00Z", "2026-02-01"])}}

    def search(self):
        pick = self.random.choice
        return {
            "query_text": f"{self.text(3)} {pick(['', '', '', 'linnen', 'satim', 'Heating', *RARE])}",
            "top_k": pick([1, 2, 3]),
            "entity_types": pick([None, None, None, ["faq", "document"]]),
            "filters": pick([None, None, None, *FILTERS]),
            "offset": pick([0, 0, 0, 1, 2]),
            "min_score": pick([None, None, None, 0.3]),
            "rule_boost": pick([None, None, {pick(range(1, 25)): pick([-0.3, 0.3])}]),
        }

    async def write(self):
        pick = self.random.choice
        writes = [
            ("UPDATE kb_entity SET status = %s WHERE id = %s", pick(["published", "published", "draft"])),
            ("UPDATE kb_entity SET entity_type = %s WHERE id = %s", pick(TYPES)),
            ("UPDATE kb_entity SET attributes = %s WHERE id = %s", Jsonb(self.attributes())),
            ("UPDATE kb_entity SET title = %s WHERE id = %s", self.text(2)),
            ("UPDATE kb_chunk SET content = %s WHERE entity_id = %s AND position = 1", self.text()),
            (
                "INSERT INTO kb_chunk (entity_id, content) SELECT id, %s FROM kb_entity WHERE id = %s",
                self.text(),
            ),
            ("UPDATE kb_chunk SET page = %s WHERE entity_id = %s", pick([1, 2])),
            ("UPDATE kb_chunk SET position = %s - position WHERE entity_id = %s", pick([3, 4])),
            ("DELETE FROM kb_chunk WHERE position = %s AND entity_id = %s", pick([1, 2])),
            ("DELETE FROM kb_entity WHERE %s AND id = %s", True),
            (
                "INSERT INTO kb_blocked SELECT id FROM kb_entity WHERE %s AND id = %s ON CONFLICT DO NOTHING",
                True,
            ),
            ("DELETE FROM kb_blocked WHERE %s AND entity_id <= %s", True),
        ]
        match pick([*writes, "add", "add", "embed", "embed"]):
            case "add":
                self.add()
            case "embed":
                await embed(self.kb)
            case statement, argument:
                self.sql.execute(statement, [argument, self.random.randint(1, self.added)])


async def compare(make_kb, sql, monkeypatch, *, rounds, seed, **options):
    """Gives the first served result that differs from an uncached one, or else how many were hits."""
    options |= {"embedding": HashingEmbedder(dimensions=16), **PATIENT}
    kb, uncached = make_kb(**options), make_kb(retrieval_cache_enabled=False, **options)
    writer = Writer(sql, kb, seed)
    await embed(kb)
    await statistics.refresh_if_due(runtime_of(kb).engine)
    searches = [writer.search() for _ in range(12)]
    read_changes = review.read_changes

    async def with_writes_around(*arguments, **options):
        when = writer.random.choice(["before", "after", "never", "never"])
        if when == "before":
            await writer.write()
        changes = await read_changes(*arguments, **options)
        if when == "after":
            await writer.write()
        await kb.listener.acatch_up()
        return changes

    for _ in range(rounds):
        await writer.write()
        with monkeypatch.context() as patch:
            patch.setattr(review, "read_changes", with_writes_around)
            await kb.search(**writer.random.choice(searches), strict=True)
        await kb.listener.acatch_up()
        served = await asyncio.gather(*(kb.search(**search) for search in searches))
        for search, outcome in zip(searches, served, strict=True):
            if outcome != (exact := await uncached.search(**search)):
                return search, outcome, exact
    return kb.cache.hits / (kb.cache.hits + kb.cache.misses)


@pytest.mark.parametrize(
    "options",
    [{}, {"reranker": KeywordReranker("red"), "retrieval_mmr_lambda": 0.5}],
    ids=["plain", "wide pool"],
)
async def test_every_served_search_equals_an_uncached_one(make_kb, sql, monkeypatch, options):
    hit_rate = await compare(make_kb, sql, monkeypatch, rounds=40, seed=len(options), **options)
    assert isinstance(hit_rate, float), hit_rate
    assert hit_rate > 0.4


@pytest.mark.parametrize("half", ["was_used", "could_enter"])
async def test_that_check_fails_without_either_half_of_the_rule(make_kb, sql, monkeypatch, half):
    monkeypatch.setattr(proof, half, lambda *_: False)
    _, served, exact = await compare(make_kb, sql, monkeypatch, rounds=40, seed=0)
    assert served.evidence != exact.evidence or served.trace != exact.trace


@pytest.mark.parametrize("missing", [None, "brings_a_word", "witnesses"])
async def test_unknown_words_and_corrections_follow_documents_that_are_no_result(
    make_kb, sql, monkeypatch, missing
):
    """With either half of the rule missing, the check must fail."""
    if missing == "brings_a_word":
        monkeypatch.setattr(proof, missing, lambda *_: False)
    elif missing:
        monkeypatch.setattr(Vocabulary, missing, lambda *_: set())
    kb, uncached = make_kb(embedding=None, **PATIENT), make_kb(embedding=None, retrieval_cache_enabled=False)
    add(sql, "best", "wool coat", size=1)
    faint = [add(sql, f"faint{size}", "", size=size) for size in (1, 2)]
    searches = [
        {"query_text": f"wool coat {word}", "top_k": 1, "filters": filters}
        for word, filters in [("SATIN", None), ("sating", {"size": 1}), ("meating", None)]
    ]
    dice, stale, corrections = random.Random(0), 0, set()
    for _ in range(20):
        content = dice.choice([*RARE, "", ""]) + " tweed" * 200
        sql.execute("UPDATE kb_chunk SET content = %s WHERE entity_id = %s", [content, dice.choice(faint)])
        for search in searches:
            exact = await uncached.search(**search)
            assert keys(exact) == ["best"]
            stale += await kb.search(**search, strict=True) != exact
            corrections.update(exact.corrections.values())
    assert (bool(stale), kb.cache.hits > 10) == (bool(missing), True)
    assert corrections >= {"seating", "beating"}


@pytest.fixture
def reads(monkeypatch):
    """The entities that each review read."""
    log, original = [], review.read_changes

    async def read_changes(executor, entities, *arguments, **options):
        log.append(entities)
        return await original(executor, entities, *arguments, **options)

    monkeypatch.setattr(review, "read_changes", read_changes)
    return log


QUERIES = ("wool", "silk", "linen")


async def warmed(make_kb, sql, **settings):
    for query in QUERIES:
        add(sql, query, query)
    kb = make_kb(
        embedding=HashingEmbedder(dimensions=256, synonyms={"fleece": "wool"}), **PATIENT, **settings
    )
    await embed(kb)
    assert await missed(kb) == 3
    return kb


async def missed(kb):
    await kb.listener.acatch_up()
    before = kb.cache.misses
    await asyncio.gather(*(kb.search(query) for query in QUERIES))
    return kb.cache.misses - before


async def test_concurrent_searches_share_one_reading_of_the_changed_entity(make_kb, sql, reads):
    kb = await warmed(make_kb, sql)
    entity = add(sql, "hat", "wool hat")
    assert await missed(kb) == 1
    assert await missed(kb) == 0
    assert reads == [{entity}]
    assert keys(await kb.search("wool")) == ["wool", "hat"]


async def test_a_drafts_chunks_drop_nothing_and_a_late_vector_drops_what_it_changes(make_kb, sql):
    kb = await warmed(make_kb, sql)
    add(sql, "draft", "wool silk linen", status="draft")
    add(sql, "fleece", "fleece")
    sql.execute("""UPDATE kb_entity SET attributes = '{"huge": 1e5000}' WHERE key = 'fleece'""")
    assert await missed(kb) == 0
    await embed(kb)
    assert await missed(kb) == 1
    assert keys(await kb.search("wool")) == ["wool", "fleece"]


async def test_a_proved_entry_keeps_its_ttl(make_kb, sql):
    kb = await warmed(make_kb, sql)
    expiries = sorted(entry.expires for entry in kb.cache.snapshot().values())
    add(sql, "other", "tweed")
    assert await missed(kb) == 0
    assert sorted(entry.expires for entry in kb.cache.snapshot().values()) == expiries


async def test_everything_is_dropped_where_there_is_no_proof(make_kb, sql, monkeypatch):
    kb = await warmed(make_kb, sql)
    monkeypatch.setattr(review, "MAX_PASSAGES", 5)
    for statement in (
        "NOTIFY kb_published",
        """NOTIFY kb_published, '{"v": 2}'""",
        """NOTIFY kb_published, '{"v": 1, "table": "public.kb_entity", "column": "id", "value": "x"}'""",
        "TRUNCATE kb_blocked",
        "INSERT INTO kb_entity (key, status) SELECT n, 'published' FROM generate_series(1, 200) AS n",
        "INSERT INTO kb_chunk (entity_id, content) SELECT 9, 'tweed' FROM generate_series(1, 6)",
    ):
        sql.execute(statement)
        assert await missed(kb) == 3, statement
    assert await statistics.refresh_if_due(runtime_of(kb).engine)
    assert await missed(kb) == 3
    invalidate_cache()
    assert await missed(kb) == 3


async def test_a_setting_turns_it_off(make_kb, sql):
    kb = await warmed(make_kb, sql, retrieval_selective_invalidation=False)
    add(sql, "other", "tweed")
    assert await missed(kb) == 3


@pytest.mark.parametrize("change", ["published", "draft"])
async def test_a_long_documents_passages_follow_the_candidates_that_crowd_them(make_kb, sql, change):
    chunks = [f"Section {n}." for n in range(passages.LONG + 10)]
    chunks[20], chunks[90] = "wool wool", "wool coat hat"
    add(sql, "long", *chunks)
    crowd = ["wool coat"] * candidates.MIN_CANDIDATES
    add(sql, "crowd", *crowd, status="draft" if change == "published" else "published")
    kb, uncached = make_kb(embedding=None, **PATIENT), make_kb(embedding=None, retrieval_cache_enabled=False)
    before = await kb.search("wool", top_k=1)

    add(sql, "faint", "wool " + "tweed " * 1000)
    assert await kb.search("wool", top_k=1, strict=True) is before

    sql.execute("UPDATE kb_entity SET status = %s WHERE key = 'crowd'", [change])
    assert await kb.search("wool", top_k=1, strict=True) == await uncached.search("wool", top_k=1) != before
