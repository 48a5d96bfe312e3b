"""A database that an earlier release filled: whether it migrates whole, and what a miss costs after."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import psycopg
from psycopg.conninfo import conninfo_to_dict

from benchmarks import corpus
from benchmarks.common import ROOT, Report, create_database, execute, interleave, median_ratio
from retrieval.apps.local_postgres import throwaway_server
from tests.support.urls import with_parts

COMMAND = "from retrieval.apps.cli import main; main()"
# Runs in either version, and prints the seconds that each line's search took.
TIMER = """
import asyncio, sys, time
from retrieval import KnowledgeBase, Settings

async def main(url, model):
    async with KnowledgeBase(Settings(database_url=url, retrieval_embedding_model=model)) as kb:
        while query := await asyncio.to_thread(sys.stdin.readline):
            began = time.perf_counter()
            outcome = await kb.search(query)
            assert not outcome.degraded
            print(time.perf_counter() - began, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""
KEPT = {
    "kb_entity": "id, key, title, status, attributes",
    "kb_chunk": "id, entity_id, position, heading, content",
    "kb_vector": "content_hash, model, embedding",
}


def pgfresh(checkout: Path, url: str, *arguments: object) -> None:
    command = [sys.executable, "-c", COMMAND, *map(str, arguments), "--database-url", url]
    subprocess.run(command, cwd=checkout, check=True, capture_output=True)


def digests(url: str) -> list[object]:
    statement = "SELECT count(*), sum(hashtextextended(ROW({})::text, 0)) FROM {}"
    with psycopg.connect(url) as sql:
        return [sql.execute(statement.format(columns, table)).fetchone() for table, columns in KEPT.items()]


def compare_misses(versions: dict[Path, str], model: str, texts: list[str], report: Report) -> None:
    def search(timer: subprocess.Popen, due: list[str]) -> float:
        print(" ".join(due.pop().split()), file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    with ExitStack() as stack:
        contenders = {}
        for checkout, url in versions.items():
            command, pipe = [sys.executable, "-c", TIMER, url, model], subprocess.PIPE
            timer = subprocess.Popen(command, cwd=checkout, stdin=pipe, stdout=pipe, text=True)
            contenders[str(checkout)] = partial(search, stack.enter_context(timer), list(texts))
        before, after = interleave(contenders, len(texts) - 1).values()
    ratio = median_ratio(after, before)
    times = f"{median(after) * 1e3:.1f} ms / {median(before) * 1e3:.1f} ms = {ratio:.2f}"
    report.target(f"A miss, model {model}", times, "<= 1.2", met=ratio <= 1.2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of the earlier release")
    parser.add_argument("corpus", type=Path, help="a file for that release to ingest")
    parser.add_argument("queries", type=Path, help="JSON lines with a text each")
    parser.add_argument("--database-url", help="a scratch database that the release has already filled")
    parser.add_argument("--limit", type=int, default=200, help="use only this many queries")
    arguments = parser.parse_args()
    texts = list(dict.fromkeys(row["text"] for row in corpus.records(arguments.queries)))[: arguments.limit]
    with ExitStack() as stack:
        if not (old := arguments.database_url):
            old = create_database(stack.enter_context(throwaway_server()).url, "released")
            pgfresh(arguments.release, old, "migrate")
            pgfresh(arguments.release, old, "ingest", arguments.corpus.resolve(), "--publish")
        name = conninfo_to_dict(old)["dbname"]
        admin, new = (with_parts(old, dbname=each) for each in ("postgres", f"{name}_upgraded"))
        execute(admin, f'CREATE DATABASE "{name}_upgraded" TEMPLATE "{name}"')
        stack.callback(execute, admin, f'DROP DATABASE "{name}_upgraded" WITH (FORCE)')
        pgfresh(ROOT, new, "migrate")
        pgfresh(ROOT, new, "embed")

        report = Report(f"Upgrading from {arguments.release.name}", old)
        kept = digests(new) == digests(old)
        report.target("Entities, chunks and vectors", "same" if kept else "changed", "same", met=kept)
        for url in old, new:
            execute(url, "VACUUM ANALYZE")
        for model in "Xenova/all-MiniLM-L6-v2", "none":
            compare_misses({arguments.release: old, ROOT: new}, model, texts, report)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
