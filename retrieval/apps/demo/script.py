"""What the demo does, says and checks."""

import asyncio
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.watches.installation import Connection, install
from db_triggers.watches.watch import Watch
from retrieval import migrate
from retrieval.apps.demo import workers as processes
from retrieval.apps.demo.worker import QUERY, QUESTION
from retrieval.apps.demo.workers import Workers
from retrieval.apps.local_postgres import throwaway_server
from retrieval.knowledge_base import KnowledgeBase
from retrieval.models.protocols import ModelError
from retrieval.search.layers import embedder_from
from retrieval.settings import Settings

WORKERS = 4
HITS = 1000
PAGES = 20
READS_WHILE_DEAF = 25
HANDBOOK = Path(__file__).with_name("handbook")
OLD_POLICY, NEW_POLICY = "parental-leave.md", "parental-leave-revised.md"

PUBLISH = f"""\
UPDATE kb_entity
SET status = CASE key WHEN '{NEW_POLICY}' THEN 'published' ELSE 'archived' END
WHERE key LIKE 'parental-leave%'"""
EDIT = "UPDATE kb_chunk SET content = replace(content, '20 weeks', '26 weeks')"
REPRICE = "UPDATE products SET price = 475 WHERE sku = 'tea'"

Say = Callable[[str], None]


def run_demo(configured: Settings, say: Say) -> None:
    say("Starting a throwaway PostgreSQL...")
    with throwaway_server(report=say) as server, open_psycopg(Dsn.parse(server.url)) as control:
        control.execute("CREATE DATABASE handbook")
        url = make_conninfo(server.url, dbname="handbook")
        migrate.upgrade(url, advise=say)
        settings = Settings.model_construct(
            database_url=url, retrieval_embedding_model=_model(configured, say)
        )
        say(f"Loaded a handbook of {asyncio.run(_load(settings))} documents, one of them a draft.")

        with processes.started(WORKERS, settings) as workers, open_psycopg(Dsn.parse(url)) as writer:
            workers.call("warm_up")
            say(f"Started {WORKERS} worker processes. Each has its own cache, and asks: {QUESTION}")
            _miss_then_hits(workers, say)
            _publish(workers, writer, settings.retrieval_max_staleness_seconds, say)
            _lose_the_listeners(workers, writer, control, say)
            _ordinary_query(workers, writer, say)
            _whole_page(workers, writer, say)
    say("\nEvery check passed. The server and the workers are gone.")


def _model(configured: Settings, say: Say) -> str:
    name = configured.retrieval_embedding_model
    if configured.retrieval_embedding_base_url:
        name = Settings.model_construct().retrieval_embedding_model  # the default, which is local
    if embedder := embedder_from(Settings.model_construct(retrieval_embedding_model=name)):
        say(f"Loading the embedding model {name} (the first time, it is downloaded)...")
        try:
            embedder.embed([QUESTION])
        except ModelError as error:
            say(f"{error}\nThe demo goes on with lexical search, by words alone.")
            return "none"
    return name


async def _load(settings: Settings) -> int:
    async with KnowledgeBase(settings) as kb:
        report = await kb.ingest(HANDBOOK, publish=True)
        await kb.unpublish(NEW_POLICY)
    _check(report.ok, "the handbook is ingested")
    return report.added


def _miss_then_hits(workers: Workers, say: Say) -> None:
    say(f"\n1. A miss, then {HITS:,} hits")
    misses, hits = workers.call("ask"), workers.call("ask", HITS)
    for name, miss, hit in zip(_names(workers), misses, hits, strict=True):
        _check(miss["hits"] == 0 and hit["hits"] > 0, "the first search misses and later ones hit")
        answer = checked_answer(hit, "16 weeks")
        say(f"{name}  miss {miss['seconds'] * 1e3:5.1f} ms   hit {hit['seconds'] * 1e6:5.1f} µs   {answer}")


def _publish(workers: Workers, writer: Connection, bound: float, say: Say) -> None:
    say("\n2. Someone publishes the revised policy in plain SQL, and tells no one")
    say(_indented(PUBLISH))
    workers.call("ask_until_it_changes")
    writer.execute(PUBLISH.encode())
    committed = time.time()
    for name, reply in zip(_names(workers), workers.replies(), strict=True):
        _check(
            reply["last_old"] - committed <= bound, f"no old answer is served {bound:g} s after the commit"
        )
        delay = max(0, reply["first_new"] - committed)
        say(
            f"{name}  new answer {delay * 1e3:5.1f} ms after the commit   {checked_answer(reply, '20 weeks')}"
        )


def _lose_the_listeners(workers: Workers, writer: Connection, control: Connection, say: Say) -> None:
    say("\n3. The listeners are killed and kept from reconnecting; then someone edits the text")
    _check(all(reply["hits"] for reply in workers.call("ask", HITS)), "every cache holds the old answer")
    control.execute("ALTER DATABASE handbook ALLOW_CONNECTIONS false")
    killed = control.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pgfresh listener'"
    ).fetchall()
    _check(len(killed) == WORKERS, "each worker had a listener")
    _check(not any(reply["serving"] for reply in workers.call("wait_until_serving", False)), "they notice")
    say(_indented(EDIT))
    writer.execute(EDIT.encode())
    for name, reply in zip(_names(workers), workers.call("ask", READS_WHILE_DEAF), strict=True):
        _check(reply["hits"] == 0, "a worker that cannot hear serves no hit")
        answer = checked_answer(reply, "26 weeks")
        say(f"{name}  {READS_WHILE_DEAF} reads from the database, none stale   {answer}")

    say("\n4. The listeners may reconnect, and hits resume")
    control.execute("ALTER DATABASE handbook ALLOW_CONNECTIONS true")
    _check(all(reply["serving"] for reply in workers.call("wait_until_serving", True)), "they reconnect")
    for name, reply in zip(_names(workers), workers.call("ask", HITS), strict=True):
        _check(reply["hits"] > 0, "hits resume")
        say(f"{name}  {reply['hits']} hits in {HITS:,} reads   {checked_answer(reply, '26 weeks')}")


def _ordinary_query(workers: Workers, writer: Connection, say: Say) -> None:
    say("\n5. An ordinary query is cached too, after one line: pgfresh.sqlalchemy.attach(engine)")
    writer.execute("CREATE TABLE products AS SELECT 'tea' AS sku, 450 AS price")
    install(writer, Watch("products", via="log", scope="sku"))
    say(_indented(QUERY))
    for name, reply in zip(_names(workers), workers.call("query", HITS), strict=True):
        _check(reply["hits"] > 0, "a repeated query hits")
        say(f"{name}  {reply['hits']} hits in {HITS:,} queries   {checked_answer(reply, '450')}")
    say("\n" + _indented(REPRICE))
    writer.execute(REPRICE.encode())
    for name, reply in zip(_names(workers), workers.call("query"), strict=True):
        say(f"{name}  its very next query   {checked_answer(reply, '475')}")


def _whole_page(workers: Workers, writer: Connection, say: Say) -> None:
    if not find_spec("fastapi"):
        say("\nWith FastAPI installed, the demo goes on to cache a whole page: pip install fastapi")
        return
    say("\n6. So is a whole page, after one more: @cached_view on a FastAPI route that lists cheap products")
    for statement, times, expected in (
        ("", PAGES, "tea for 475"),
        ("INSERT INTO products VALUES ('teapot', 4000)", 1, "tea for 475"),
        ("UPDATE products SET price = 399 WHERE sku = 'tea'", 1, "tea for 399"),
    ):
        if statement:
            say("\n" + _indented(statement))
            writer.execute(statement.encode())
        replies = workers.call("page", times)
        _check(bool(statement) or any(reply["is_hit"] for reply in replies), "a repeated page hits")
        for name, reply in zip(_names(workers), replies, strict=True):
            source = "from memory" if reply["is_hit"] else "made again "
            say(f"{name}  {source}   {checked_answer(reply, expected)}")


def _names(workers: Workers) -> list[str]:
    return [f"   worker {number} (pid {process.pid})" for number, process in enumerate(workers.processes, 1)]


def _indented(statement: str) -> str:
    return "".join(f"   {line}\n" for line in f"{statement};".splitlines())


def checked_answer(reply: dict[str, Any], expected: str) -> str:
    answers = reply["answers"]
    _check(len(answers) == 1 and expected in answers[0], f"the answer is {expected}, not {answers}")
    return f'"{answers[0]}"'


def _check(holds: bool, claim: str) -> None:
    if not holds:
        raise PgfreshError(f"The demo failed its own check that {claim}. Please report this as a bug.")
