"""The README and the docs, run from top to bottom as a reader would. test_recipes.py runs recipes.md."""

import ast
import asyncio
import inspect
import re
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import click
import prometheus_client
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from click.testing import CliRunner
from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, declarative_base

from pgfresh import Listener, cached
from pgfresh.cli import pgfresh
from retrieval import KnowledgeBase
from retrieval.apps.demo.script import HANDBOOK
from tests.support.knowledge import add, keys
from tests.support.shop import connect
from tests.support.urls import with_parts

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md")), ROOT / "examples" / "README.md"]
# These keep running, or need an endpoint. Tests of their own run them, and here they are only parsed.
NOT_RUN = re.compile(r"\b(serve|mcp|demo|summarize)\b")
ARTICLES = """
    CREATE TABLE articles (id int PRIMARY KEY, title text, body text, status text, tenant text, updated date)
"""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    """Each command, with the output that the page shows for it."""
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)


def run_pgfresh(line):
    done = CliRunner().invoke(pgfresh, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    prose = re.sub(r"`[^`\n]+`", "", page.read_text())
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
    for line in re.findall(r"^\$ (?:uv run )?pgfresh (.*)", page.read_text(), re.MULTILINE):
        command, words = pgfresh, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        command.make_context("pgfresh", words)


@pytest.fixture
def reader(kb_dsn, sql, tmp_path, monkeypatch):
    """A folder with a handbook, a database with products, and the names that examples take for granted."""
    shutil.copytree(HANDBOOK, tmp_path / "handbook")
    sql.execute("""
        CREATE TABLE products (sku text, name text, price int, shop_id int, status text, deleted_at date);
        INSERT INTO products (sku, price) VALUES ('tea', 450)
    """)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", kb_dsn)
    monkeypatch.setattr(prometheus_client, "REGISTRY", prometheus_client.CollectorRegistry())
    listener = Listener(kb_dsn)

    @cached(listener, "products")
    def price(): ...

    @cached(listener, "products")
    def stock(): ...

    async def extract(text):
        return text.split()

    names = {
        "listener": listener,
        "price": price,
        "stock": stock,
        "extract": extract,
        "text": "Sixteen weeks",
    }
    names |= {"Base": declarative_base(), "user_agrees": bool}
    yield names
    names["listener"].close()


def follow(name, names, sql, dsn):
    async def run(code):
        async with KnowledgeBase() as names["kb"]:
            if inspect.iscoroutine(pending := eval(code, names)):
                await pending

    for language, block in blocks(ROOT / name):
        if language == "python":
            source = block.replace("postgresql://localhost/shop", dsn)
            asyncio.run(run(compile(source, name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))
        elif language == "sql":
            sql.execute(block)
        for line, shown in commands(block) if language == "console" else ():
            if line.startswith(("echo ", "printf ")):
                subprocess.run(line, shell=True, check=True)
            elif line.startswith("pgfresh ") and not NOT_RUN.search(line):
                printed = run_pgfresh(line)
                assert not shown or printed == shown, line


def in_a_session(dsn, *calls):
    async def run():
        engine = create_async_engine(dsn.replace("postgresql:", "postgresql+asyncpg:"), poolclass=NullPool)
        async with AsyncSession(engine) as session:
            return [await call(session) for call in calls]

    return asyncio.run(run())


@pytest.mark.parametrize("page", ["README.md", "docs/your-tables.md"])
def test_the_ten_line_example_caches(reader, sql, kb_dsn, page):
    run_pgfresh("pgfresh install products")
    sql.execute(ARTICLES)
    engine = create_engine(kb_dsn.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    reader |= {"INSTALLED_APPS": [], "engine": engine}
    follow(page, reader, sql, kb_dsn)
    assert in_a_session(kb_dsn, *[lambda session: reader["price"](session, "tea")] * 2) == [450, 450]
    assert reader["price"].stats()["hits"] == 1
    if page == "README.md":
        assert "Parental leave is" in reader["outcome"].context
        reader["cache"].detach()


def test_queries(reader, sql, kb_dsn):
    run_pgfresh("pgfresh install products --via log")
    follow("docs/queries.md", reader, sql, kb_dsn)
    try:
        reader["cache"].listener.start()
        for _ in range(2):
            with Session(reader["engine"]) as session:
                assert reader["menu"](session) == ["tea"]
        assert reader["menu"].stats()["hits"] == 1
    finally:
        reader["cache"].detach()
        reader["engine"].dispose()


def test_watches(reader, sql, kb_dsn):
    sql.execute("CREATE TABLE orders (id int, customer_id int); CREATE TABLE order_lines (LIKE orders)")
    follow("docs/watches.md", reader, sql, kb_dsn)
    engine = create_engine(kb_dsn.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        reader["upgrade"]()
        reader["downgrade"]()
    assert not sql.execute("SELECT FROM pg_trigger WHERE tgrelid = 'products'::regclass").fetchall()


def test_search_and_its_caches(reader, sql, kb_dsn):
    run_pgfresh("pgfresh ingest handbook --publish")
    follow("docs/search.md", reader, sql, kb_dsn)
    [outcome] = in_a_session(kb_dsn, lambda session: reader["answer"](session, "bicycle racks or hotels"))
    assert keys(outcome) == ["expenses.md"]
    follow("docs/caching.md", reader, sql, kb_dsn)
    follow("docs/languages.md", reader, sql, kb_dsn)


def test_ingestion(reader, sql, kb_dsn):
    follow("docs/ingestion.md", reader, sql, kb_dsn)
    assert (reader["report"].unchanged, reader["value"], reader["miss"]) == (
        6,
        ["Sixteen", "weeks"],
        "no entry",
    )


def test_sources(reader, sql, kb_dsn):
    sql.execute(f"{ARTICLES}; INSERT INTO articles VALUES (1, 'Refunds', 'They take a week.', 'published')")
    [(_, commands_block), (_, program)] = blocks(ROOT / "docs/sources.md")
    assert "articles/1" in [run_pgfresh(line) for line, _ in commands(commands_block)][-1]
    run_pgfresh("pgfresh source remove articles")
    exec(program, reader)
    assert "1 document" in run_pgfresh("pgfresh source list")


def test_the_graph(reader, sql, kb_dsn):
    follow("docs/graph.md", reader, sql, kb_dsn)
    assert reader["answer"].values == ("Oslo",)


def test_tenants(reader, sql, kb_dsn):
    follow("docs/tenants.md", reader, sql, kb_dsn)

    async def ask():
        async with KnowledgeBase() as kb:
            return await reader["answer"](kb, "globex", "refunds")

    assert "a month" in asyncio.run(ask())


def test_frameworks(reader, sql, kb_dsn):
    run_pgfresh("pgfresh ingest handbook --publish")
    reader |= {"model": str, "llm": import_module("llama_index.core.llms").MockLLM()}
    try:
        follow("docs/frameworks.md", reader, sql, kb_dsn)
    finally:
        reader["knowledge"].close()
    for name in ("context", "answer", "response"):
        assert "Parental leave is" in str(reader[name])


def test_metrics(reader, sql, kb_dsn):
    follow("docs/serving.md", reader, sql, kb_dsn)
    assert b"pgfresh_cache_hits_total" in prometheus_client.generate_latest(reader["REGISTRY"])


async def test_the_documented_grants_are_enough(make_kb, sql, kb_dsn, databases):
    [(_, grants)] = blocks(ROOT / "docs/operations.md")
    # Two roles that every server has, and that have no rights on tables.
    sql.execute(grants.replace("searcher", "pg_monitor").replace("editor", "pg_signal_backend"))
    superuser = databases.as_superuser(kb_dsn)
    with connect(with_parts(superuser, options="-crole=pg_signal_backend")) as editor:
        add(editor, "coat", "wool", title="Coats")
        editor.execute("UPDATE kb_entity SET title = 'Winter'")
    searcher = with_parts(superuser, options="-crole=pg_monitor")
    kb = make_kb(database_url=searcher)
    assert [keys(await kb.search(query)) for query in ("winter", "winter", "silk")] == [
        ["coat"],
        ["coat"],
        [],
    ]
    assert (kb.cache.hits, sql.execute("SELECT count FROM kb_gap").fetchall()) == (1, [(1,)])
    await asyncio.to_thread(run_pgfresh, f"pgfresh doctor --database-url '{searcher}'")
