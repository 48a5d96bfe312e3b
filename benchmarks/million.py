"""What a miss costs by words alone, at a million chunks.

Chunks are three sentences drawn from a corpus, so words are as common as they really are. To save time, each
sentence is analysed once and the passages are written directly. The real refresh then packs their postings.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import corpus
from benchmarks.common import Report, percentile
from benchmarks.typos import WORD, mistyped
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.repo import statistics as corpus_statistics
from retrieval.runtime import runtime_of

QUERIES = 150
BATCH = 20_000
CHUNKS_A_DOCUMENT = 10
ANALYSE = """
    SELECT body, (SELECT jsonb_object_agg(term, occurrences) FROM kb_analyze(body, 'english', true))
    FROM unnest(%s::text[]) AS body
"""
DOCUMENTS = """
    INSERT INTO kb_entity (key, status, attributes)
    SELECT n, 'published', jsonb_build_object('large', mod(n, 100), 'small', mod(n, 10000))
    FROM generate_series(1, %s) AS n
"""
# Empties the table `batch` into the chunks, their passages, and one unsorted block for each term.
STORE = """
    WITH taken AS (
        DELETE FROM batch RETURNING *
    ), chunks AS (
        INSERT INTO kb_chunk (id, entity_id, position, content) OVERRIDING SYSTEM VALUE
        SELECT id, entity_id, id, content FROM taken
    ), passages AS (
        INSERT INTO kb_passage (chunk_id, entity_id, content_hash, length, terms, language, server_version)
        SELECT id, entity_id, kb_hash(kb_passage_text('', '', content)), length, terms, 'english',
               kb_server_version()
        FROM taken RETURNING serial, length, terms
    )
    INSERT INTO kb_posting_block (term, start, postings)
    SELECT key, %s, array_agg(kb_pack_posting(serial, length, value::integer))
    FROM passages, jsonb_each(terms) GROUP BY key
"""


def fill(sql: psycopg.Connection[Any], sentences: list[str], size: int) -> None:
    analysed = [(body, Counter(terms)) for body, terms in sql.execute(ANALYSE, [sentences])]
    sql.execute(DOCUMENTS, [size // CHUNKS_A_DOCUMENT + 1])
    sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER kb_index; SET work_mem = '256MB'")
    sql.execute("CREATE TEMP TABLE batch (id int, entity_id int, content text, length int, terms jsonb)")
    dice = random.Random(0)
    for start in range(0, size, BATCH):
        with sql.cursor().copy("COPY batch FROM STDIN") as copy:
            for number in range(start, min(size, start + BATCH)):
                bodies, counts = zip(*dice.sample(analysed, 3), strict=True)
                terms, document = sum(counts[1:], counts[0]), number // CHUNKS_A_DOCUMENT + 1
                copy.write_row((number, document, ". ".join(bodies), terms.total(), json.dumps(terms)))
        sql.execute(STORE, [-1 - start])
    sql.execute("ALTER TABLE kb_chunk ENABLE ALWAYS TRIGGER kb_index")


async def misses(kb: KnowledgeBase, texts: Sequence[str]) -> str:
    seconds = []
    for text in texts:
        began = time.perf_counter()
        await kb.search(text)
        seconds.append(time.perf_counter() - began)
    return f"median {statistics.median(seconds) * 1e3:.0f} ms, p95 {percentile(seconds, 95) * 1e3:.0f} ms"


async def run(url: str, texts: Sequence[str], typos: Sequence[str], report: Report) -> None:
    settings = Settings(database_url=url, retrieval_embedding_model="none", retrieval_cache_enabled=False)
    async with KnowledgeBase(settings) as kb:
        began = time.perf_counter()
        await corpus_statistics.refresh_if_due(runtime_of(kb).engine)
        report.figure("Refreshing the statistics", f"{time.perf_counter() - began:.0f} s")
        report.figure("A miss", await misses(kb, texts))
        report.figure("With a typo", await misses(kb, typos))
        for tenant, others in ("large", 100), ("small", 10_000):
            report.figure(
                f"Pinned to one tenant of {others:,}", await misses(kb.pinned({tenant: 1}), texts[:40])
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl and queries.jsonl, in English")
    parser.add_argument("--chunks", type=int, default=1_000_000)
    arguments = parser.parse_args()
    documents = [record["text"] for record in corpus.records(arguments.folder / "corpus.jsonl")]
    documents_with = Counter(word for text in documents for word in set(WORD.findall(text.lower())))
    texts, dice = list(dict.fromkeys(corpus.queries(arguments.folder).values()))[:QUERIES], random.Random(0)
    with throwaway_server(settings={"shared_buffers": "1GB", "max_wal_size": "4GB"}) as server:
        report = Report(f"Words alone, at {arguments.chunks:,} chunks", server.url)
        migrate.upgrade(server.url, advise=print)
        with psycopg.connect(server.url, autocommit=True) as sql:
            fill(sql, [sentence for text in documents for sentence in text.split(". ")], arguments.chunks)
        asyncio.run(run(server.url, texts, [mistyped(text, documents_with, dice) for text in texts], report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
