"""What a source costs writers, how soon a new row is found, and the first sync beside an ingest."""

import argparse
import asyncio
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.common import ROOT, Report, create_database, execute, interleave, median_ratio
from benchmarks.fleet import BACKENDS
from retrieval import Document, KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from tests.support.models import HashingEmbedder

TABLE = """
    CREATE TABLE {} (id int PRIMARY KEY, title text, body text, views int NOT NULL DEFAULT 0,
                     tenant text NOT NULL DEFAULT 'north', updated timestamptz NOT NULL DEFAULT now())
"""
COLUMNS = {"title": "title", "text": "body", "attributes": ["tenant", "updated"]}


def knowledge_base(url: str, *, embedding: bool = True) -> KnowledgeBase:
    """A model that costs next to nothing, which is the hardest case for each ratio here."""
    settings = Settings(database_url=url, retrieval_embedding_model="none")
    return KnowledgeBase(settings, embedding=HashingEmbedder() if embedding else None)


def prepared(server_url: str, name: str, rows: list[tuple[str, str]]) -> str:
    url = create_database(server_url, name)
    migrate.upgrade(url, advise=print)
    for table in ("articles", "unwatched"):
        execute(url, TABLE.format(table))
        with (
            psycopg.connect(url) as db,
            db.cursor().copy(f"COPY {table} (id, title, body) FROM STDIN") as copy,
        ):
            for number, row in enumerate(rows):
                copy.write_row((number, *row))
    return url


async def add(url: str) -> None:
    async with knowledge_base(url) as kb:
        await kb.sources.add("articles", **COLUMNS)


def updates(report: Report, url: str, name: str, rows: int) -> None:
    ids = itertools.cycle(range(rows))
    with psycopg.connect(url, autocommit=True) as db:

        def rate(statement: str) -> float:
            began = time.perf_counter()
            for _ in range(50):
                db.execute(statement, [next(ids)], prepare=True)
            return 1 / (time.perf_counter() - began)

        for change, target in (("views = views + 1", 0.9), ("title = md5(title)", None)):
            statements = {t: f"UPDATE {t} SET {change} WHERE id = %s" for t in ("articles", "unwatched")}
            samples = interleave({t: partial(rate, sql) for t, sql in statements.items()}, 80)
            ratio = median_ratio(samples["articles"], samples["unwatched"])
            if target:
                report.target(f"{name}, another column", f"{ratio:.2f}×", f"{target}×", met=ratio >= target)
            else:
                report.figure(f"{name}, the title", f"{ratio:.2f}×")


async def first_sync(report: Report, mirrored: str, ingested: str, rows: list[tuple[str, str]]) -> None:
    async with knowledge_base(mirrored) as ours, knowledge_base(ingested) as theirs:
        began = time.perf_counter()
        await theirs.ingest((Document(n, *row) for n, row in enumerate(rows)), publish=True)
        ingest = time.perf_counter() - began
        await ours.sources.add("articles", **COLUMNS)
        await ours.sources.sync()
        ratio = ingest / (time.perf_counter() - began - ingest)
    report.target(f"first sync of {len(rows):,}, against ingest", f"{ratio:.2f}×", "0.9×", met=ratio >= 0.9)


def processor_seconds(url: str) -> dict[int, float]:
    """What this process and each of the database's backends have used, by process id."""
    with psycopg.connect(url) as db:
        backends = [pid for (pid,) in db.execute(BACKENDS)]
    used = {os.getpid(): time.process_time()}
    for pid in backends:
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            used[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return used


async def attributes_alone(report: Report, url: str, name: str) -> None:
    """Every row gets a new time. The whole call of `sync` counts."""
    rates, costs = [], []
    async with knowledge_base(url, embedding=False) as kb:
        for _ in range(5):
            execute(url, "UPDATE articles SET updated = clock_timestamp()")
            before, began = processor_seconds(url), time.perf_counter()
            rows = (await kb.sources.sync()).changed
            rates.append(rows / (time.perf_counter() - began))
            costs.append(
                sum(used - before.get(pid, 0) for pid, used in processor_seconds(url).items()) / rows
            )
    rate, cost = statistics.median(rates), statistics.median(costs)
    value = f"{rate:,.0f} rows a second, {cost * 1000:.2f} ms of processor time each"
    report.target(f"attributes alone, {name}", value, "5,000", met=rate >= 5000)


async def new_text(report: Report, url: str, rows: list[tuple[str, str]]) -> None:
    """Until a search in this process finds it, with the worker in another."""
    seconds: dict[str, list[float]] = {"sync": [], "ingest": []}
    async with (
        knowledge_base(url) as kb,
        await psycopg.AsyncConnection.connect(url, autocommit=True) as db,
    ):
        for number, (title, body) in enumerate(rows[:41]):
            for way, times in seconds.items():
                word, began = f"{way}x{number}", time.perf_counter()
                if way == "sync":
                    await db.execute(
                        "INSERT INTO articles VALUES (%s, %s, %s)", [-1 - number, title, f"{word} {body}"]
                    )
                    while (await db.execute("SELECT FROM kb_source_queue")).rowcount:  # noqa: ASYNC110
                        await asyncio.sleep(0.002)
                else:
                    await kb.ingest(Document(word, title, f"{word} {body}"), publish=True)
                if word not in (await kb.search(word, strict=True)).context:
                    raise RuntimeError(f"{word} was not found.")
                times.append(time.perf_counter() - began)
                await asyncio.sleep(0.05)  # for the worker's embedding
    ratio = median_ratio(seconds["sync"][1:], seconds["ingest"][1:])
    value = f"{statistics.median(seconds['sync']) * 1000:.0f} ms, {ratio:.2f}×"
    report.target("new text is found, against ingest", value, "3×", met=ratio <= 3)


async def memory(report: Report, url: str, rows: int) -> None:
    """Run this first, as the peak never falls."""
    peaks = {}

    def note(_unit: str, done: int, _total: int) -> None:
        peaks["tenth" if done <= rows // 10 else "all"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    async with knowledge_base(url, embedding=False) as kb:
        began = time.perf_counter()
        await kb.sources.add("articles", **COLUMNS)
        await kb.sources.sync(progress=note)
    ratio = peaks["all"] / peaks["tenth"]
    value = f"{peaks['all'] / 1024:.0f} MB, {ratio:.2f}×, {time.perf_counter() - began:.0f} s"
    report.target(f"memory at {rows:,} rows, against a tenth", value, "1.1×", met=ratio <= 1.1)


async def watch(url: str) -> None:
    async with knowledge_base(url) as kb:
        await kb.sources.sync(watch=True)


def abstracts(folder: Path) -> Iterator[tuple[str, str]]:
    for line in (folder / "corpus.jsonl").read_text().splitlines():
        yield (record := json.loads(line))["title"], record["text"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="in SciFact's layout")
    parser.add_argument("--documents", type=int, default=1500)
    parser.add_argument("--rows", type=int, default=100_000, help="short ones, for memory; 0 skips that")
    parser.add_argument("--watch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.watch:
        asyncio.run(watch(options.watch))
    with throwaway_server(tcp=True, settings={"fsync": "on", "synchronous_commit": "on"}) as server:
        report = Report("Sources", server.url)
        if options.rows:
            url = prepared(server.url, "many", [])
            series = f"SELECT n, '', 'Row ' || n FROM generate_series(1, {options.rows}) AS n"
            execute(url, f"INSERT INTO articles {series}")
            asyncio.run(memory(report, url, options.rows))
            asyncio.run(attributes_alone(report, url, f"{options.rows:,} short rows"))
        if options.folder is None:
            return report.status
        rows = list(itertools.islice(abstracts(options.folder), options.documents))
        mirrored, ingested = (prepared(server.url, name, rows) for name in ("mirrored", "ingested"))
        asyncio.run(first_sync(report, mirrored, ingested, rows))
        asyncio.run(attributes_alone(report, mirrored, f"{len(rows):,} abstracts"))
        with subprocess.Popen([sys.executable, "-m", __spec__.name, "--watch", mirrored], cwd=ROOT) as worker:
            try:
                asyncio.run(new_text(report, mirrored, rows))
            finally:
                worker.kill()
        report.section("Updates a second, against a table that is no source")
        updates(report, mirrored, "abstracts", len(rows))
        long = [(rows[0][0], " ".join(body for _, body in rows[n : n + 15])) for n in range(200)]
        asyncio.run(add(url := prepared(server.url, "long", long)))
        updates(report, url, "20 kB texts", len(long))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
