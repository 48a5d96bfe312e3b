"""A search service over a database and a listener that are both pretend, and count their calls."""

import math
from collections import Counter
from unittest import mock

import pytest
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from db_triggers.freshness.generations import UNCHECKED, Freshness, Server
from db_triggers.watches.catalog import Verdict
from pgfresh import Listener
from pgfresh.connections.guard import Guard
from pgfresh.connections.handles import Handle
from pgfresh.connections.usage import Usage
from pgfresh.core.store import Store
from retrieval import RetrievalService, Weights
from retrieval.repo import passages, search, words
from retrieval.repo.gaps import GapRecorder
from retrieval.repo.search import Candidate, Corpus, Proposal, Term
from retrieval.search import candidates
from retrieval.search.shared import shared
from tests.support.stages import entity, passage


class Hearing:
    def __init__(self):
        self.freshness = Freshness(max_staleness=1)
        self.freshness.connected(Server("kb", "today"))
        self.freshness.lease = math.inf

    def warm_up(self, tables):
        for table in tables:
            if table.verdict is UNCHECKED:
                self.freshness.judged(table, Verdict(), None)

    def request_round(self):
        return None


class Database:
    def __init__(self):
        self.texts = ["red wool coat", "blue silk dress", "green linen shirt"]
        self.calls = 0
        self.gaps = Counter()

    async def read_corpus(self, executor, query, *, reuse_plans):
        self.calls += 1
        return Corpus([[Term(word, 1, 1) for word in query.split()]], 3, 3.0, True, None)

    def _passage(self, number):
        return passage(Counter(self.texts[number].split()), content=self.texts[number])

    async def propose(self, executor, scorer, *_):
        self.calls += 1
        stored = map(self._passage, range(len(self.texts)))
        found = [Candidate(n, n, "", each.content_hash, each.features) for n, each in enumerate(stored)]
        return Proposal(found, [], [], pruned=False, farthest=0.0)

    async def read_entities(self, executor, chosen, *_):
        self.calls += 1
        return [entity(number, self._passage(number)) for number in chosen]

    async def holders(self, *_):
        return []  # every passage was a candidate

    async def terms_of(self, executor, typed):
        return {word: {word} for word in typed}

    async def stems_of(self, executor, spellings):
        return {word: word for word in spellings}

    async def approve(self, guard):
        self.calls += 1
        return guard.key

    async def record_gap(self, text, *, wait):
        self.gaps[text] += 1


@pytest.fixture
def database(monkeypatch):
    database = Database()
    monkeypatch.setattr(search, "read_corpus", database.read_corpus)
    monkeypatch.setattr(candidates, "propose", database.propose)
    monkeypatch.setattr(passages, "read_entities", database.read_entities)
    for name in "holders", "terms_of", "stems_of":
        monkeypatch.setattr(words, name, getattr(database, name))
    monkeypatch.setattr(Guard, "approve", lambda guard, _: database.approve(guard))
    monkeypatch.setattr(Usage, "describe", lambda *_: Handle())
    monkeypatch.setattr(GapRecorder, "record", database.record_gap)
    yield database
    shared.close()


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cache(clock):
    return Store(max_entries=2, ttl=60, clock=clock)


@pytest.fixture
def make_service(database, cache):
    async def refuse():
        pytest.fail("A unit test must not connect.")

    engine = create_async_engine("postgresql+asyncpg://unused/kb", async_creator=refuse)
    with mock.patch("db_triggers.listener.api.ListenerThread", return_value=Hearing()):
        listener = Listener("dbname=unused")

    def make(**options):
        defaults = {"embedding": None, "weights": Weights(), "top_k": 5, "cache": cache, "listener": listener}
        return RetrievalService(AsyncSession(engine), **defaults | options)

    return make
