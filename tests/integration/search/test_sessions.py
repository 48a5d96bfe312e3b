"""`RetrievalService` on the caller's session caches committed data only, and leaves the session as it was."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import NullPool, event, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from pgfresh.core.store import Store
from retrieval import KnowledgeBase, RetrievalService, Settings, Weights, migrate
from tests.support.knowledge import add, embed, keys
from tests.support.models import HashingEmbedder
from tests.support.shop import value
from tests.support.urls import with_parts

PUBLISH = text("UPDATE kb_entity SET status = 'published'")


def make_engine(dsn, driver="asyncpg", **options):
    return create_async_engine(dsn.replace("postgresql:", f"postgresql+{driver}:"), **options)


@pytest.fixture(params=["asyncpg", "psycopg"])
async def engine(request, kb_dsn, sql):
    add(sql, "coat", "wool coat", size=1)
    add(sql, "hat", "wool hat", status="draft")
    engine = make_engine(kb_dsn, request.param)
    yield engine
    await engine.dispose()


@pytest.fixture
def statements(engine):
    sent = []
    event.listen(
        engine.sync_engine, "before_cursor_execute", lambda _, __, statement, *rest: sent.append(statement)
    )
    return sent


def service(session):
    settings = Settings(retrieval_embedding_model="none", retrieval_max_staleness_seconds=30)
    return RetrievalService.from_settings(session, settings)


async def found(session):
    return keys(await service(session).search("wool"))


async def test_a_hit_runs_no_search_and_leaves_the_transaction_as_it_was(engine, statements):
    async with AsyncSession(engine) as session, AsyncSession(engine) as other:
        assert await found(session) == ["coat"]
        assert not session.in_transaction()
        statements.clear()
        assert await found(session) == await found(other) == ["coat"]
        assert statements == []

        await session.execute(text("SELECT 1"))
        assert await found(session) == ["coat"]
        assert (len(statements), service(session).cache.hits, session.in_transaction()) == (1, 3, True)


async def test_a_transaction_sees_its_own_write_which_is_never_cached(engine, sql):
    sql.execute("CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    async with AsyncSession(engine) as session:
        for ending in ("rollback", "failed commit"):
            await session.execute(PUBLISH)
            assert await found(session) == ["coat", "hat"]
            if ending == "rollback":
                await session.rollback()
            else:
                await session.execute(text("INSERT INTO once VALUES (1), (1)"))
                with pytest.raises(IntegrityError):
                    await session.commit()
                await session.rollback()
            assert await found(session) == ["coat"]


async def test_an_older_snapshot_is_not_served_and_not_stored(engine, sql):
    async with AsyncSession(engine) as old, AsyncSession(engine) as new:
        await old.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        await old.execute(text("SELECT 1"))
        sql.execute(str(PUBLISH))
        assert [await found(session) for session in (old, new, old)] == [["coat"], ["coat", "hat"], ["coat"]]


async def test_a_session_on_a_connection_keeps_that_connections_transaction(engine):
    async with engine.connect() as connection, AsyncSession(engine) as other:
        await connection.execute(PUBLISH)
        async with AsyncSession(connection) as session:
            assert await found(session) == ["coat", "hat"]
        assert await found(other) == ["coat"]


class Base(DeclarativeBase):
    pass


class Entity(Base):
    __tablename__ = "kb_entity"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]


async def test_the_sessions_objects_stay_loaded_and_its_pending_changes_count(engine):
    async with AsyncSession(engine, expire_on_commit=False) as session:
        hat = await session.get(Entity, 2)
        await session.commit()
        assert await found(session) == ["coat"]
        assert hat.status == "draft"
        hat.status = "published"
        assert await found(session) == ["coat", "hat"]


async def test_a_gap_is_written_outside_the_callers_transaction(engine, sql):
    async with AsyncSession(engine) as session:
        await session.execute(text("SET TRANSACTION READ ONLY"))
        assert not (await service(session).search("tweed")).found
        await session.rollback()
    assert value(sql, "SELECT count FROM kb_gap") == 1


async def test_dense_search_on_a_session_leaves_its_settings_alone(engine, make_kb, sql):
    model = HashingEmbedder(synonyms={"fleece": "wool"})
    await embed(make_kb(embedding=model))
    cache = Store(max_entries=8, ttl=60)
    async with AsyncSession(engine) as session:
        own = RetrievalService(session, embedding=model, weights=Weights(), top_k=5, cache=cache)
        await session.execute(text("SET LOCAL hnsw.ef_search = 17"))
        assert keys(await own.search("fleece", filters={"size": 1}, rule_boost={1: 0.1})) == ["coat"]
        assert await session.scalar(text("SHOW hnsw.ef_search")) == "17"

        await own.search("fleece")
        sql.execute(str(PUBLISH))
        assert sorted(keys(await own.search("fleece", strict=True))) == ["coat", "hat"]


async def test_an_engine_with_another_search_path_gets_no_hits_from_this_one(kb_dsn, sql):
    add(sql, "coat", "wool coat")
    sql.execute("CREATE SCHEMA other")
    migrate.upgrade(with_parts(kb_dsn, options="-csearch_path=other"), advise=lambda _: None)
    elsewhere = {"server_settings": {"search_path": "other"}}
    for arguments, expected in [({}, ["coat"]), (elsewhere, [])]:
        async with AsyncSession(make_engine(kb_dsn, poolclass=NullPool, connect_args=arguments)) as session:
            assert await found(session) == await found(session) == expected


def test_threads_with_their_own_loops_share_one_cache(kb_dsn, sql):
    add(sql, "coat", "wool coat")

    async def search():
        async with AsyncSession(make_engine(kb_dsn, poolclass=NullPool)) as session:
            assert await found(session) == ["coat"]
            return service(session).cache

    asyncio.run(search()).clear()
    with ThreadPoolExecutor(4) as pool:
        [cache] = set(pool.map(lambda _: asyncio.run(search()), range(8)))
    assert (cache.hits, cache.misses) == (7, 2)


async def test_an_argument_of_the_wrong_type_is_named(engine, kb_dsn):
    session, parts = AsyncSession(engine), {"embedding": None, "weights": Weights(), "top_k": 5}
    for name, make in [
        ("settings", lambda: KnowledgeBase(kb_dsn)),
        ("settings", lambda: RetrievalService.from_settings(session, kb_dsn)),
        ("session", lambda: RetrievalService(engine, **parts)),
        ("session", lambda: RetrievalService(session.sync_session, **parts)),
        ("weights", lambda: RetrievalService(session, **parts | {"weights": (0.4, 0.6)})),
        ("embedding", lambda: RetrievalService(session, **parts | {"embedding": "a-model"})),
        ("reranker", lambda: RetrievalService(session, **parts, reranker="a-model")),
    ]:
        with pytest.raises(ValueError, match=f"^{name} is a"):
            make()
