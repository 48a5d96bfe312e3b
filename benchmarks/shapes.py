"""The time of a hit for each common shape of result, beside the query that it saves."""

import gc
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg

from benchmarks.common import Report, interleave, median_ratio
from pgfresh import Listener, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support import library
from tests.support.library.shapes import queries

ROWS, ROUNDS = 1000, 30
TARGETS = {"dicts": 0.1}


def timed(function: Callable[[], Any]) -> float:
    """Includes freeing the result, which a caller pays for too."""
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def django_queries(url: str) -> dict[str, Callable[[], Any]]:
    os.environ["DATABASE_URL"] = url
    from tests.support.library.django_site import Author, Book

    return {
        "Django objects": lambda: list(Book.objects.all()),
        "Django objects with prefetches": lambda: list(Author.objects.prefetch_related("books__tags")),
    }


def bytes_kept(function: Any) -> int:
    function.clear()
    gc.collect()
    tracemalloc.start()
    function()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept


def main() -> int:
    with throwaway_server() as server:
        with psycopg.connect(server.url, autocommit=True) as db:
            library.fill(db, ROWS)
        report = Report(f"A hit on {ROWS:,} rows: the median of {ROUNDS} rounds", server.url)
        with Listener(server.url, max_staleness=30) as listener, queries(server.url) as shapes:
            for name, query in (shapes | django_queries(server.url)).items():
                hit, miss = (cached(listener, *library.TABLES)(query) for _ in range(2))
                calls = {"query": query, "hit": hit, "miss": lambda miss=miss: (miss(), miss.clear())}
                samples = interleave({key: partial(timed, call) for key, call in calls.items()}, ROUNDS)
                if hit.stats()["hits"] != ROUNDS:
                    raise RuntimeError(f"{name} were not timed on hits: {hit.stats()}")

                ratio, target = median_ratio(samples["hit"], samples["query"]), TARGETS.get(name, 1.0)
                median = {key: statistics.median(times) * 1000 for key, times in samples.items()}
                report.section(f"{name}: the query takes {median['query']:.2f} ms")
                report.target(
                    "hit", f"{median['hit']:.3f} ms, {ratio:.2f}x", f"<= {target}x", met=ratio <= target
                )
                report.figure("miss", f"{median_ratio(samples['miss'], samples['query']):.2f}x")
                error = hit.stats()["bytes"] / bytes_kept(miss)
                report.target("estimated size", f"{error:.2f}x the real", "0.5x to 2x", met=0.5 <= error <= 2)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
