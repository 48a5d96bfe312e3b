"""The semantic cache's error rate on labelled pairs, its lookup's cost, and the memory of all layers."""

import argparse
import asyncio
import csv
import gc
import itertools
import sys
import time
import tracemalloc
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import Report, interleave, median_ratio
from retrieval import Document, KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.runtime import runtime_of
from retrieval.search.semantic import Key

DIMENSIONS = 384
MEMORY_TARGET = 29e6


class RandomModel:
    """An embedder and a reranker that cost nothing."""

    name = "random"

    def embed(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [
            np.random.default_rng(zlib.crc32(text.encode())).standard_normal(DIMENSIONS) for text in texts
        ]

    def score(self, query: str, passages: Sequence[str]) -> list[float]:
        return [zlib.crc32(passage.encode()) / 2**32 for passage in passages]


async def give(value: str) -> str:
    return value


async def error_rates(settings: Settings, pairs: Path, report: Report) -> None:
    with pairs.open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
    total, served, close = Counter(row["same"] for row in rows), Counter(), Counter()
    async with KnowledgeBase(settings) as kb:
        cache = kb.semantic_cache("pairs")
        for number, row in enumerate(rows):
            await cache.get_or_load(row["a"], partial(give, "a"), number)
            served[row["same"]] += await cache.get_or_load(row["b"], partial(give, "b"), number) == "a"
            a, b = [await runtime_of(kb).query_embedder.embed_query(row[side]) for side in "ab"]
            close[row["same"]] += a @ b >= settings.retrieval_semantic_threshold
    report.section(f"{total['0']} different pairs and {total['1']} paraphrases")
    different, same = served["0"] / total["0"], served["1"] / total["1"]
    report.target("Different pairs served", f"{different:.1%}", "<= 3%", met=different <= 0.03)
    report.figure("Paraphrases served", f"{same:.1%}")
    report.figure(
        "The same by the threshold alone", f"{close['0'] / total['0']:.1%}, {close['1'] / total['1']:.1%}"
    )


async def lookup_cost(kb: KnowledgeBase, report: Report) -> None:
    runtime = runtime_of(kb)
    store = runtime.searcher.semantic
    stored = runtime.layers.semantic.snapshot()
    keys = [key for key in stored if key.partition[0] == "answers"][-50:]
    vectors = await runtime.query_embedder.embed([key.text for key in keys])
    reworded = [Key(key.partition, f"tell me {key.text}") for key in keys]
    matrix = np.random.default_rng(0).random((kb.stats()["semantic"]["size"], DIMENSIONS), np.float32)

    def ours() -> float:
        began = time.perf_counter()
        found = [store.similar(key, vector) for key, vector in zip(reworded, vectors, strict=True)]
        assert all(found)
        return (time.perf_counter() - began) / len(keys)

    def bare() -> float:
        began = time.perf_counter()
        for vector in vectors:
            (matrix @ vector).argmax()
        return (time.perf_counter() - began) / len(keys)

    samples = interleave({"ours": ours, "bare": bare}, 60)
    ratio = median_ratio(samples["ours"], samples["bare"])
    times = " / ".join(f"{np.median(samples[name]) * 1e6:.0f} µs" for name in samples)
    report.target(
        f"A hit among {len(matrix):,} / numpy's top-1", f"{times} = {ratio:.2f}", "<= 2", met=ratio <= 2
    )


def text_bytes(kb: KnowledgeBase) -> int:
    """Of the queries, answers, evidence, contexts and traces that the caches hold."""
    results = [entry.value for entry in kb.cache.snapshot().values()]
    semantic = runtime_of(kb).layers.semantic.snapshot()
    texts = [key.query_text for key in kb.cache.snapshot()] + [key.text for key in semantic]
    texts += [result.outcome.context for result in results]
    findings = [result.findings for result in results]
    for entry in semantic.values():
        if isinstance(entry.value, str):
            texts.append(entry.value)
        else:
            findings.append(entry.value[1])
    for found in findings:
        texts += [*(step.detail for step in found.trace), *(offer.passage.content for offer in found.offers)]
        for block in found.evidence:
            texts += [block.key, block.title, block.content, block.entity_type, block.source, *block.reasons]
    return sum(map(sys.getsizeof, {id(text): text for text in texts}.values()))


async def full_layers(settings: Settings, report: Report) -> None:
    changes = {"retrieval_semantic_search": True, "retrieval_cache_ttl_seconds": 3600}
    async with KnowledgeBase(
        settings.model_copy(update=changes), embedding=RandomModel(), reranker=RandomModel()
    ) as kb:
        # A search is not stored there if it has a word that no document has.
        colours = "red green blue black white grey brown pink".split()
        documents = [
            Document(colour, "Wool", f"A {colour} coat suits a walk in the rain") for colour in colours
        ]
        await kb.ingest(documents, publish=True)
        await kb.search("wool")
        gc.collect()
        tracemalloc.start()
        searches = settings.retrieval_semantic_cache_max_entries // 2
        for number, choice in zip(range(searches), itertools.permutations(colours, 5), strict=False):
            await kb.search(f"which wool coat suits a walk in the rain: {' '.join(choice)}")
            await kb.semantic_cache("answers").get_or_load(
                f"what is the question {number}", partial(give, "answer")
            )
        for number in range(settings.retrieval_blocklist_cache_max_entries):
            await kb.is_blocked(number)
        gc.collect()
        used = tracemalloc.get_traced_memory()[0] - text_bytes(kb)
        tracemalloc.stop()
        assert all(s["size"] == s["max_entries"] for name, s in kb.stats().items() if name != "graph"), (
            kb.stats()
        )

        report.section("Search's layers full, the semantic cache half with searches and half with answers")
        report.target("Memory besides the text", f"{used / 1e6:.1f} MB", "< 29 MB", met=used < MEMORY_TARGET)
        await lookup_cost(kb, report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a TSV file with the columns a, b and same (0 or 1)")
    parser.add_argument("--only", choices=["pairs", "memory"], help="just this half")
    arguments = parser.parse_args()
    with throwaway_server() as server:
        migrate.upgrade(server.url, advise=print)
        settings = Settings(database_url=server.url, retrieval_max_staleness_seconds=30)
        report = Report("The semantic cache", server.url)
        if arguments.only != "memory":
            asyncio.run(error_rates(settings, arguments.pairs, report))
        if arguments.only != "pairs":
            asyncio.run(full_layers(settings, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
