"""Ingestion: a first run against the bare model, a second run, and ten times the corpus."""

import argparse
import asyncio
import itertools
import json
import random
import resource
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.common import Report, create_database
from retrieval import Document, Embedder, IngestReport, KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.embedding import BATCH
from retrieval.models.local import DEFAULT_EMBEDDER, LocalEmbedder, loaded_embedder
from retrieval.schema import passage_text

SCALE = 10
FLAT, LINEAR = 1.25, 1.5  # the most that memory, and time a document, may grow


class Paced:
    """The real model. After each call, the bare model takes a turn of the same size, timed apart."""

    def __init__(self, records: Sequence[dict[str, str]]) -> None:
        self._model = LocalEmbedder()
        self.name, self.fits = self._model.name, self._model.fits
        self._bare = loaded_embedder(DEFAULT_EMBEDDER, self.name).engine
        documents = (Document("any", record["title"], record["text"].strip()) for record in records)
        chunks = ((d.title, chunk) for d in documents for chunk in chunk_document(d, fits=self.fits))
        # The bare model at its best: sorted by length across the corpus, so that it pads least.
        texts = sorted({passage_text(title, c.heading, c.content) for title, c in chunks}, key=len)
        self.chunks = len(texts)
        self._turns = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        random.Random(0).shuffle(self._turns)
        self._model.embed(texts[-BATCH:])
        self._lead = 0
        self.bare_seconds = self.own_seconds = 0.0

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        began = time.perf_counter()
        vectors = self._model.embed(texts)
        ended = time.perf_counter()
        self._lead += len(texts)
        while self._lead > 0 and self._turns:
            self._lead -= len(list(self._bare.embed(self._turns.pop())))
        self.own_seconds += ended - began
        self.bare_seconds += time.perf_counter() - ended
        return vectors


class Synthetic:
    """Costs next to nothing. Its vectors vary along few directions, as a real model's do."""

    name = "synthetic"
    _directions = np.random.default_rng(0).standard_normal((16, 384), np.float32)

    def embed(self, texts: Sequence[str]) -> list[np.ndarray]:
        generators = (np.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return [generator.standard_normal(16, np.float32) @ self._directions for generator in generators]


def ingest(url: str, file: Path, model: Embedder) -> tuple[float, IngestReport]:
    async def run() -> IngestReport:
        async with KnowledgeBase(Settings(database_url=url), embedding=model) as kb:
            return await kb.ingest(file, publish=True)

    began = time.perf_counter()
    done = asyncio.run(run())
    if not done.ok:
        raise SystemExit(str([*done.problems, *done.errors][0]))
    return time.perf_counter() - began, done


def ingest_synthetic(url: str, file: Path) -> tuple[float, float]:
    """Seconds, and this process's peak megabytes."""
    seconds, _ = ingest(url, file, Synthetic())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def new_database(url: str, name: str) -> str:
    url = create_database(url, name)
    migrate.upgrade(url, advise=print)
    return url


def write(file: Path, records: Sequence[dict[str, str]], copies: int = 1) -> Path:
    """Each copy has titles of its own, so that none shares another's vectors."""
    with file.open("w") as stream:
        for copy, (number, record) in itertools.product(range(copies), enumerate(records)):
            title = f"{record['title']} {copy or ''}".strip()
            print(json.dumps({"id": f"{copy}-{number}", "title": title, "text": record["text"]}), file=stream)
    return file


def against_the_model(report: Report, url: str, records: Sequence[dict[str, str]], folder: Path) -> None:
    model, file, url = Paced(records), write(folder / "real.jsonl", records), new_database(url, "real")
    report.section(f"{len(records):,} documents in {model.chunks:,} chunks, with {model.name}")
    seconds, first = ingest(url, file, model)
    seconds -= model.bare_seconds
    report.figure("bare model", f"{model.chunks / model.bare_seconds:.1f} chunks a second")
    report.figure("first ingest", f"{first.embedded / seconds:.1f} chunks a second, {seconds:.1f} s")
    report.figure("of which outside the model", f"{seconds - model.own_seconds:.1f} s")
    ratio = model.bare_seconds / seconds
    report.target("throughput", f"{ratio:.2f}x", ">= 0.8x", met=ratio >= 0.8)
    again, second = ingest(url, file, LocalEmbedder())
    value = f"{again:.2f} s, {again / seconds:.2%}, {second.embedded} embedded"
    report.target("second ingest", value, "< 5%, 0", met=again < 0.05 * seconds and not second.embedded)


def at_scale(report: Report, url: str, records: Sequence[dict[str, str]], folder: Path) -> None:
    report.section("With a synthetic model, each in a new process; index and statistics included")
    runs = []
    for number, copies in enumerate((1, SCALE, 1)):
        file = write(folder / "copies.jsonl", records, copies)
        # Not "spawn": on Linux its children begin with this process's peak.
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            seconds, peak = pool.submit(ingest_synthetic, new_database(url, f"scale{number}"), file).result()
        report.figure(f"{copies * len(records):,} documents", f"{seconds:.1f} s, at most {peak:.0f} MB")
        runs.append(np.array([seconds / copies, peak]))
    time_growth, memory_growth = runs[1] / np.mean(runs[::2], axis=0)
    report.target("time a document", f"{time_growth:.2f}x", f"<= {LINEAR}x", met=time_growth <= LINEAR)
    report.target("peak memory", f"{memory_growth:.2f}x", f"<= {FLAT}x", met=memory_growth <= FLAT)


def main() -> int:
    parts = {"model": against_the_model, "scale": at_scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl, whose records have a title and a text")
    parser.add_argument("--limit", type=int, help="use only this many documents")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with (arguments.folder / "corpus.jsonl").open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in itertools.islice(lines, arguments.limit)]
    with throwaway_server(settings={"fsync": "on"}) as server, tempfile.TemporaryDirectory() as scratch:
        report = Report("Ingestion", server.url)
        for name in [arguments.only] if arguments.only else parts:
            parts[name](report, server.url, records, Path(scratch))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
