"""How a miss's cost grows from 10,000 to 100,000 chunks, and what the index and pruning lose.

Chunks are three sentences drawn from a corpus, so words are as common as they really are. Vectors are
synthetic: clusters in 48 dimensions, turned into 384. The real model still embeds each query, for its cost.
"""

import argparse
import asyncio
import random
import statistics
import time
import zlib
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import psycopg

from benchmarks import corpus
from benchmarks.common import Report, create_database
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.ingest.embedding import Embedding
from retrieval.models.local import LocalEmbedder
from retrieval.repo import statistics as corpus_statistics
from retrieval.repo.search import Effort
from retrieval.runtime import runtime_of
from retrieval.search import candidates

SIZES = (10_000, 100_000)
QUERIES = 150
CHECKED = 40
LATENT, DIMENSIONS, CLUSTERS = 48, 384, 300


class Synthetic:
    name = "synthetic"

    def __init__(self) -> None:
        dice = np.random.default_rng(0)
        self._centres = dice.standard_normal((CLUSTERS, LATENT))
        self._turn = np.linalg.qr(dice.standard_normal((DIMENSIONS, LATENT)))[0].T
        self._real = LocalEmbedder()

    def vector(self, text: str) -> np.ndarray:
        dice = np.random.default_rng(zlib.crc32(text.encode()))
        vector = (self._centres[dice.integers(CLUSTERS)] + dice.standard_normal(LATENT)) @ self._turn
        return vector / np.linalg.norm(vector)

    def embed(self, texts: Sequence[str]) -> list[np.ndarray]:
        self._real.embed(texts)
        return [self.vector(text) for text in texts]


async def fill(url: str, size: int, sentences: list[str], model: Synthetic) -> np.ndarray:
    """Returns the vectors; row n belongs to entity n + 1."""
    dice = random.Random(0)
    drawn = dict.fromkeys(". ".join(dice.sample(sentences, 3)) for _ in range(2 * size))
    texts = list(drawn)[:size]
    vectors = np.array([model.vector(text) for text in texts], np.float32)
    migrate.upgrade(url, advise=print)
    with psycopg.connect(url) as sql:
        sql.execute(
            "INSERT INTO kb_entity (key, status, attributes) SELECT n, 'published', "
            "jsonb_build_object('shop', mod(n, 1000)) FROM generate_series(1, %s) AS n",
            [size],
        )
        with sql.cursor().copy("COPY kb_chunk (entity_id, content) FROM STDIN") as copy:
            for row in enumerate(texts, 1):
                copy.write_row(row)
        hashes = sql.execute("SELECT content_hash FROM kb_passage ORDER BY entity_id").fetchall()
        with sql.cursor().copy("COPY kb_vector (content_hash, model, embedding) FROM STDIN BINARY") as copy:
            copy.set_types(["uuid", "text", "float4[]"])
            for (key,), vector in zip(hashes, vectors, strict=True):
                copy.write_row((key, model.name, vector.tolist()))
    async with KnowledgeBase(Settings(database_url=url), embedding=model) as kb:
        await Embedding(runtime_of(kb).engine, runtime_of(kb).query_embedder).index()
        await corpus_statistics.refresh_if_due(runtime_of(kb).engine)
    return vectors


async def top_ten(kb: KnowledgeBase, text: str, **options: object) -> set[int]:
    return {block.entity_id for block in (await kb.search(text, top_k=10, **options)).evidence}


async def run(url: str, folder: Path, report: Report) -> None:
    records = corpus.records(folder / "corpus.jsonl")
    sentences = [sentence for record in records for sentence in record["text"].split(". ")]
    texts, model = list(dict.fromkeys(corpus.queries(folder).values()))[:QUERIES], Synthetic()
    urls = {size: create_database(url, f"chunks_{size}") for size in SIZES}
    vectors = [await fill(urls[size], size, sentences, model) for size in SIZES][-1]

    async with AsyncExitStack() as stack:

        def opened(size: int, **changes: float) -> KnowledgeBase:
            settings = Settings(database_url=urls[size], retrieval_cache_enabled=False, **changes)
            return stack.push_async_exit(KnowledgeBase(settings, embedding=model))

        kbs, seconds = {size: opened(size) for size in SIZES}, {size: [] for size in SIZES}
        for text in texts:
            for size, kb in kbs.items():
                began = time.perf_counter()
                await kb.search(text)
                seconds[size].append(time.perf_counter() - began)
        small, large = (statistics.median(seconds[size]) for size in SIZES)
        growth = f"{large * 1e3:.1f} ms / {small * 1e3:.1f} ms = {large / small:.2f}"
        report.target("Median miss, large / small", growth, "<= 4", met=large / small <= 4)

        report.section(f"At {SIZES[-1]:,} chunks")
        kb, dense, recalls = kbs[SIZES[-1]], opened(SIZES[-1], retrieval_lexical_weight=0), []
        for text in texts:
            exact = set((np.argsort(-vectors @ model.vector(text))[:10] + 1).tolist())
            recalls.append(len(exact & await top_ten(dense, text)) / 10)
        recall = statistics.mean(recalls)
        report.target("Dense recall@10", f"{recall:.3f}", ">= 0.95", met=recall >= 0.95)

        quick = [await top_ten(kb, text) for text in texts[:CHECKED]]
        with mock.patch.object(candidates, "harder", return_value=Effort(1000, None, None)):
            thorough = [await top_ten(kb, text) for text in texts[:CHECKED]]
        agreement = statistics.mean(len(a & b) / len(b) for a, b in zip(quick, thorough, strict=True))
        report.figure("Top 10 shared with no index or pruning", f"{agreement:.3f}")

        for shops in 1, 10, 100:
            began, filters = time.perf_counter(), {"shop": range(shops)}
            filled = [len(await top_ten(kb, text, filters=filters)) for text in texts[:CHECKED]]
            each = (time.perf_counter() - began) / CHECKED
            found = f"{statistics.mean(filled):.1f} of 10, {each * 1e3:.0f} ms"
            report.figure(f"With a filter that passes {shops / 1000:.1%}", found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl and queries.jsonl, in English")
    folder = parser.parse_args().folder
    with throwaway_server(settings={"shared_buffers": "1GB", "max_wal_size": "4GB"}) as server:
        report = Report(f"Search from {SIZES[0]:,} to {SIZES[-1]:,} chunks", server.url)
        asyncio.run(run(server.url, folder, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
