"""How many cached searches outlive a publish, whether they are right, and what the proof costs."""

import asyncio
import random
import statistics
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

import psycopg

from benchmarks import corpus
from benchmarks.common import Report, median_ratio
from retrieval import KnowledgeBase, Settings

SEARCHES = 500
ENTRIES = 512
TRIALS = 15
SET_STATUS = "UPDATE kb_entity SET status = %s WHERE id = ANY (%s)"


async def hit_share(kb: KnowledgeBase, texts: Sequence[str]) -> float:
    await kb.listener.acatch_up()
    before = kb.cache.hits
    for text in texts:
        await kb.search(text)
    return (kb.cache.hits - before) / len(texts)


async def timed(kb: KnowledgeBase, texts: Sequence[str]) -> float:
    began = time.perf_counter()
    for text in texts:
        await kb.search(text)
    return (time.perf_counter() - began) / len(texts)


async def run(settings: Settings, texts: list[str], sql: psycopg.Connection, report: Report) -> None:
    ids = [entity for (entity,) in sql.execute("SELECT id FROM kb_entity ORDER BY id")]
    drafts = random.Random(0).sample(ids, 12 + TRIALS)
    sql.execute(SET_STATUS, ["draft", drafts])
    # Checking against uncached search takes longer than the default TTL, which is not what is measured.
    settings = settings.model_copy(update={"retrieval_cache_ttl_seconds": 3600})
    async with AsyncExitStack() as stack:
        kb, plain, uncached = [
            await stack.enter_async_context(KnowledgeBase(settings.model_copy(update=changes)))
            for changes in (
                {},
                {"retrieval_selective_invalidation": False},
                {"retrieval_cache_enabled": False},
            )
        ]
        cached = texts[:SEARCHES]
        await hit_share(kb, cached)

        report.section(f"Of {len(cached)} cached searches")
        for count, target in (1, 0.99), (10, 0.85):
            sql.execute(SET_STATUS, ["published", [drafts.pop() for _ in range(count)]])
            share = await hit_share(kb, cached)
            report.target(
                f"Hits after publishing {count}", f"{share:.1%}", f">= {target:.0%}", met=share >= target
            )
            wrong = sum([await kb.search(text) != await uncached.search(text) for text in cached])
            report.target("Differences from uncached search", str(wrong), "0", met=not wrong)
        for edit in ("content || ' edited'", "left(content, -7)"):
            sql.execute(f"UPDATE kb_chunk SET content = {edit} WHERE entity_id = %s", [drafts[0]])
        share = await hit_share(kb, cached)
        report.target("Hits after editing a draft's chunks", f"{share:.1%}", "100%", met=share == 1)

        report.section("Costs")
        full, reviews, searches = texts[:ENTRIES], [], []
        for trial in range(TRIALS):
            await hit_share(kb, full)
            sql.execute(SET_STATUS, ["published", [drafts.pop()]])
            await kb.listener.acatch_up()
            misses, seconds = kb.cache.misses, await timed(kb, [full[trial]])
            if kb.cache.misses == misses:  # that call judged every entry, and was then served its own
                reviews.append(seconds)
                searches.append(await timed(uncached, [f"{full[trial]} again"]))
        ratio = median_ratio(reviews, searches)
        times = f"{statistics.median(reviews) * 1e3:.1f} ms / {statistics.median(searches) * 1e3:.1f} ms"
        report.target(
            f"Judging {len(full)} entries / one search", f"{times} = {ratio:.2f}", "< 1", met=ratio < 1
        )

        few = full[:50]
        await hit_share(kb, few)
        await hit_share(plain, few)
        rounds = [(await timed(kb, few * 10), await timed(plain, few * 10)) for _ in range(200)]
        ratio = median_ratio(*zip(*rounds, strict=True))
        report.target("A hit, against drop-everything's", f"{ratio:.2f}", "<= 1.1", met=ratio <= 1.1)


def main() -> int:
    arguments = corpus.parser(__doc__).parse_args()
    texts = list(dict.fromkeys(corpus.queries(arguments.folder).values()))
    with (
        corpus.ingested(arguments) as settings,
        psycopg.connect(settings.database_url, autocommit=True) as sql,
    ):
        report = Report(f"Cached searches after a publish, on {arguments.folder.name}", settings.database_url)
        asyncio.run(run(settings, texts, sql, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
