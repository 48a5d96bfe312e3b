"""The README and the docs: their examples run.

A new page needs nothing here, since its blocks are run with the names that `reader` gives. To test what
they did, add a function under `@after`.
"""

import ast
import asyncio
import inspect
import json
import re
import shlex
import shutil
import subprocess
from importlib import import_module

import prometheus_client
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from click.testing import CliRunner
from fastapi.testclient import TestClient
from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, declarative_base

from pgfresh import cached
from pgfresh.cli import pgfresh
from pgfresh.sqlalchemy import attach
from retrieval import KnowledgeBase
from retrieval.apps.demo.script import HANDBOOK
from tests.support.knowledge import add, keys
from tests.support.pages import DOCS, PAGES, ROOT, blocks, build, commands, file_named_by, name_of, shell
from tests.support.shop import connect
from tests.support.urls import with_parts
from tests.support.waiting import wait_until

# These keep running, or need an endpoint. Tests of their own run them, and here they are only parsed.
NOT_RUN = re.compile(r"\b(serve|mcp|demo|summarize)\b")


def code_of(page, *languages):
    return [block for language, block in blocks(page.read_text()) if language in languages]


PROJECTS = [ROOT / "README.md", *sorted(DOCS.glob("quickstart/*.md"))]
# These add to the project that Django's quick start builds.
DJANGO_PAGES = [
    page
    for page in PAGES
    if page not in PROJECTS
    and any(
        (file_named_by(block) or "").startswith(("mysite/", "shop/")) for block in code_of(page, "python")
    )
]
TESTING = DOCS / "how-to/cache/testing.md"  # test_recipes.py runs it
GRANTS = DOCS / "how-to/search/production.md"
GUIDES = [
    page
    for page in PAGES
    if page not in (*PROJECTS, *DJANGO_PAGES, TESTING, GRANTS)
    and (code_of(page, "python", "sql") or ("how-to" in page.parts and code_of(page, "console")))
]


@pytest.mark.parametrize("page", [page for page in PROJECTS if page.stem != "django"], ids=name_of)
def test_a_reader_can_follow_it_from_an_empty_folder(page, tmp_path, dsn, monkeypatch):
    monkeypatch.setenv("RETRIEVAL_EMBEDDING_MODEL", "none")
    assert build(page, tmp_path, dsn)


def test_the_django_quick_start_and_the_pages_that_add_to_it(tmp_path, dsn):
    for page in (DOCS / "quickstart/django.md", *DJANGO_PAGES):
        build(page, tmp_path, dsn)
    (tmp_path / "use.py").write_text(
        "from django.db import connection\n"
        "from shop.prices import prices\n"
        "seen = {prices()['tea'] for _ in range(500)}\n"
        "print(connection.Database.__name__, seen, prices.stats()['hits'] > 0)"
    )
    printed = shell(
        'python manage.py shell -v0 -c "import use, shop.reports, shop.views" 2>log', tmp_path, dsn
    )
    assert printed == "psycopg2 {500} True\n"
    assert "shop_product" in (tmp_path / "log").read_text()  # the LOGGING of the reference


def run_pgfresh(line):
    done = CliRunner().invoke(pgfresh, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def reader(page, kb_dsn, sql, tmp_path, monkeypatch):
    """A folder with a handbook, a database with a shop, and the names that examples take for granted."""
    shutil.copytree(HANDBOOK, tmp_path / "handbook")
    sql.execute("""
        CREATE TABLE products (sku text, name text, price int, shop_id int, status text, deleted_at date);
        INSERT INTO products (sku, price, shop_id) VALUES ('tea', 450, 1);
        CREATE TABLE orders (id int, customer_id int);
        CREATE TABLE order_lines (LIKE orders);
        CREATE TABLE articles (
            id int PRIMARY KEY, title text, body text, status text, tenant text, updated date
        );
        INSERT INTO articles VALUES (1, 'Refunds', 'They take a week.', 'published')
    """)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", kb_dsn)
    monkeypatch.setattr(prometheus_client, "REGISTRY", prometheus_client.CollectorRegistry())
    if page.stem not in ("files", "semantic-cache", "sql"):  # those bring their own text, and need a model
        monkeypatch.setenv("RETRIEVAL_EMBEDDING_MODEL", "none")
        if page.parent.name == "search":
            run_pgfresh("pgfresh ingest handbook --publish")
    if page.parent.name == "cache" and page.stem != "watch-tables":
        run_pgfresh("pgfresh install products --via log --scope shop_id")
    engine = create_engine(kb_dsn.replace("postgresql:", "postgresql+psycopg:"))
    cache = attach(engine)

    @cached(cache.listener, "products")
    def price(): ...

    @cached(cache.listener, "products")
    def stock(): ...

    async def extract(text):
        return text.split()

    names = {"sql": sql, "dsn": kb_dsn, "engine": engine, "cache": cache, "listener": cache.listener}
    names |= {"price": price, "stock": stock, "Base": declarative_base(), "user_agrees": bool}
    names |= {"extract": extract, "text": "Sixteen weeks", "model": str}
    names["replica_url"] = engine.url
    if page.stem == "frameworks":
        names["llm"] = import_module("llama_index.core.llms").MockLLM()
    yield names
    if "knowledge" in names:
        names["knowledge"].close()
    cache.detach()
    engine.dispose()


def follow(page, names):
    async def run(code):
        async with KnowledgeBase() as names["kb"]:
            if inspect.iscoroutine(pending := eval(code, names)):
                await pending

    for language, block in blocks(page.read_text()):
        if language == "python":
            asyncio.run(run(compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))
        elif language == "sql":
            names["sql"].execute(block)
        for line, shown in commands(block) if language == "console" else ():
            if line.startswith(("echo ", "printf ")):
                subprocess.run(line, shell=True, check=True)
            elif line.startswith("pgfresh ") and not NOT_RUN.search(line):
                printed = run_pgfresh(line)
                assert not shown or printed == shown, line


CHECKS = {}


def after(page):
    """Has a function check what the page's examples did. Its parameters name the variables that it wants."""
    assert DOCS / page in GUIDES
    return lambda check: CHECKS.setdefault(DOCS / page, check)


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_its_examples_work(page, reader):
    follow(page, reader)
    if check := CHECKS.get(page):
        check(*(reader[name] for name in inspect.signature(check).parameters))


@after("how-to/cache/responses.md")
def _(api, site):
    with TestClient(api) as client:
        for get in (client.get, site.test_client().get):
            wait_until(lambda get=get: get("/prices").headers["Cache-Status"] == "pgfresh; hit")
            assert json.loads(get("/prices").text) == {"tea": 450}


@after("how-to/cache/drivers.md")
def _(cache, price, row, menu, menus):
    assert (price, row, menus) == (450, (450,), [{"tea": 450}] * 3)
    assert min(cache.stats()["hits"], menu.stats()["hits"]) > 0
    cache.detach()


def in_a_session(engine, call):
    with Session(engine) as session:
        return call(session)


def async_engine(dsn):
    return create_async_engine(dsn.replace("postgresql:", "postgresql+asyncpg:"), poolclass=NullPool)


def in_an_async_session(engine, call):
    async def run():
        async with AsyncSession(engine) as session:
            return await call(session)

    return asyncio.run(run())


def assert_hits_with(expected, function, call):
    def has_hit():
        assert call() == expected
        return function.stats()["hits"]

    wait_until(has_hit)


@after("how-to/cache/live.md")
def the_first_value_is_the_present_one(value, prices):
    assert (value["tea"], prices.stats()["size"]) == (450, 0)


@after("how-to/cache/functions.md")
def each_function_is_cached(engine, dsn, menu, price, shop_menu):
    assert_hits_with(["tea"], menu, lambda: in_a_session(engine, menu))
    other = async_engine(dsn)
    assert_hits_with(450, price, lambda: in_an_async_session(other, lambda session: price(session, "tea")))
    assert_hits_with(["tea"], shop_menu, lambda: in_a_session(engine, lambda session: shop_menu(session, 1)))


@after("how-to/cache/tenants.md")
def each_shop_gets_its_own_menu(engine, menu, current_shop):
    current_shop.set(1)
    assert_hits_with(["tea"], menu, lambda: in_a_session(engine, menu))
    current_shop.set(2)
    assert in_a_session(engine, menu) == []


@after("how-to/cache/standbys.md")
def the_function_is_cached(sql, price):
    assert_hits_with((450,), price, lambda: price(sql, "tea"))


@after("how-to/cache/migrations.md")
def the_migration_goes_both_ways(engine, sql, upgrade, downgrade):
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        upgrade()
        downgrade()
    assert not sql.execute("SELECT FROM pg_trigger WHERE tgrelid = 'products'::regclass").fetchall()


@after("how-to/cache/monitoring.md")
@after("reference/search/http.md")
def hits_are_exported():
    assert b"pgfresh_cache_hits_total" in prometheus_client.generate_latest(prometheus_client.REGISTRY)


@after("how-to/search/answer.md")
def the_passage_is_found(outcome):
    assert "Parental leave is" in outcome.context


@after("how-to/search/sessions.md")
def the_session_is_searched(dsn, answer):
    assert keys(in_an_async_session(async_engine(dsn), lambda session: answer(session, "hotels"))) == [
        "expenses.md"
    ]


@after("how-to/search/files.md")
def nothing_is_stored_twice(report):
    assert report.unchanged == 6


@after("how-to/search/derived.md")
def the_step_is_computed(value, miss):
    assert (value, miss) == (["Sixteen", "weeks"], "no entry")


@after("how-to/search/tables.md")
def the_row_is_found():
    assert "articles/1" in run_pgfresh("pgfresh search refunds")


@after("how-to/search/graph.md")
def the_question_is_answered(answer):
    assert answer.values == ("Oslo",)


@after("how-to/search/tenants.md")
def the_tenant_gets_its_own_answer(answer):
    async def ask():
        async with KnowledgeBase() as kb:
            return await answer(kb, "globex", "refunds")

    assert "a month" in asyncio.run(ask())


@after("how-to/search/sync.md")
def the_context_has_the_passage(context):
    assert "Parental leave is" in context


@after("how-to/search/frameworks.md")
def both_prompts_have_the_passage(answer, response):
    assert "Parental leave is" in str(answer)
    assert "Parental leave is" in str(response)


async def test_the_documented_grants_are_enough(make_kb, sql, kb_dsn, databases):
    assert not code_of(GRANTS, "python")  # nothing would run it
    [grants] = code_of(GRANTS, "sql")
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
