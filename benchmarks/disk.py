"""What a corpus takes on disk by words alone, and what a miss and ingestion cost against another checkout."""

import argparse
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

import psycopg

from benchmarks import corpus
from benchmarks.common import ROOT, Report, create_database, interleave, median_ratio
from retrieval.apps.local_postgres import throwaway_server

SIZES = """
    SELECT relname, pg_total_relation_size(oid) / (SELECT sum(octet_length(content)) FROM kb_chunk)::float8
    FROM pg_class WHERE starts_with(relname, 'kb_') AND relkind = 'r' ORDER BY 2 DESC
"""
# Runs in either checkout. It ingests the file on its first line, searches for each further line, and
# prints the seconds that each took.
WORKER = """
import asyncio, sys, time
from retrieval import KnowledgeBase, Settings, migrate

async def main(url):
    migrate.upgrade(url, advise=lambda _: None)
    settings = Settings(database_url=url, retrieval_embedding_model="none", retrieval_cache_enabled=False)
    async with KnowledgeBase(settings) as kb:
        for number, line in enumerate(sys.stdin):
            began = time.perf_counter()
            await (kb.search(line) if number else kb.ingest(line.strip(), publish=True))
            print(time.perf_counter() - began, flush=True)

asyncio.run(main(sys.argv[1]))
"""


def ask(worker: subprocess.Popen, line: object) -> float:
    print(" ".join(str(line).splitlines()), file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl and queries.jsonl")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    arguments = parser.parse_args()
    checkouts = {"ours": ROOT} | ({"theirs": arguments.against} if arguments.against else {})
    texts = list(corpus.queries(arguments.folder).values())
    with throwaway_server() as server, ExitStack() as stack:
        report = Report(f"{arguments.folder.name} by words alone", server.url)
        urls = {name: create_database(server.url, name) for name in checkouts}
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        workers = {
            name: stack.enter_context(start([sys.executable, "-Bc", WORKER, urls[name]], cwd=checkout))
            for name, checkout in checkouts.items()
        }
        # Both at once, so that they meet the same noise.
        with ThreadPoolExecutor() as pool:
            file = arguments.folder.resolve() / "corpus.jsonl"
            ingests = list(pool.map(partial(ask, line=file), workers.values()))
        sizes = {}
        for name, url in urls.items():
            with psycopg.connect(url) as sql:
                sizes[name] = dict(sql.execute(SIZES).fetchall())
        total = sum(sizes["ours"].values())
        report.target("On disk / the text", f"{total:.1f}", "<= 8", met=total <= 8)
        for table, size in list(sizes["ours"].items())[:5]:
            report.figure(f"  {table}", f"{size:.2f}")
        if not arguments.against:
            return report.status

        report.figure("The same of the other checkout", f"{sum(sizes['theirs'].values()):.1f}")
        ours, theirs = ingests
        report.target(
            "Ingestion", f"{ours:.1f} s / {theirs:.1f} s = {ours / theirs:.2f}", "<= 1", met=ours <= theirs
        )
        misses = {name: map(partial(ask, worker), cycle(texts)).__next__ for name, worker in workers.items()}
        ours, theirs = interleave(misses, len(texts)).values()
        ratio = median_ratio(ours, theirs)
        times = f"{statistics.median(ours) * 1e3:.1f} ms / {statistics.median(theirs) * 1e3:.1f} ms"
        report.target("Median miss", f"{times} = {ratio:.2f}", "<= 1.2", met=ratio <= 1.2)
        report.figure("Mean miss, as a ratio", f"{sum(ours) / sum(theirs):.2f}")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
