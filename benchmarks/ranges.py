"""What a range costs at each selectivity, against the same search with no filter and with a list."""

import argparse
import asyncio
import random
import time
from pathlib import Path
from statistics import median

import psycopg

from benchmarks import corpus
from benchmarks.common import Report, median_ratio
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.repo import statistics
from retrieval.runtime import runtime_of

SHARES = (0.0001, 0.001, 0.01, 0.1, 0.5, 1)
QUERIES = 30


def fill(url: str, sentences: list[str]) -> None:
    with psycopg.connect(url) as sql:
        sql.execute(
            "INSERT INTO kb_entity (key, status, attributes) "
            "SELECT n, 'published', jsonb_build_object('number', n) FROM generate_series(1, %s) AS n",
            [len(sentences)],
        )
        with sql.cursor().copy("COPY kb_chunk (entity_id, content) FROM STDIN") as copy:
            for row in enumerate(sentences, 1):
                copy.write_row(row)


async def run(url: str, size: int, texts: list[str], report: Report) -> None:
    cases = {"No filter": None, "A list of 10,000 values": {"number": list(range(10_000))}}
    cases |= {f"A range that passes {share:.2%}": {"number": {"lte": size * share}} for share in SHARES}
    seconds = {name: [] for name in cases}
    settings = Settings(database_url=url, retrieval_embedding_model="none", retrieval_cache_enabled=False)
    async with KnowledgeBase(settings) as kb:
        await statistics.refresh_if_due(runtime_of(kb).engine)
        for text in texts:
            for name, filters in cases.items():
                began = time.perf_counter()
                await kb.search(text, filters=filters)
                seconds[name].append(time.perf_counter() - began)
    for name, samples in seconds.items():
        report.figure(
            name, f"{median(samples) * 1e3:.1f} ms, {median_ratio(samples, seconds['No filter']):.1f}×"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl and queries.jsonl")
    parser.add_argument("--size", type=int, default=20_000, help="how many of its sentences become entities")
    arguments = parser.parse_args()
    records = corpus.records(arguments.folder / "corpus.jsonl")
    sentences = random.Random(0).sample(
        [s for row in records for s in row["text"].split(". ")], arguments.size
    )
    texts = list(corpus.queries(arguments.folder).values())[:QUERIES]
    with throwaway_server() as server:
        migrate.upgrade(server.url, advise=print)
        fill(server.url, sentences)
        report = Report(f"Filters over {arguments.size:,} entities, by words alone", server.url)
        asyncio.run(run(server.url, arguments.size, texts, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
