"""How well search ranks a corpus, and what a miss and a hit cost."""

import asyncio
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import corpus
from benchmarks.common import Report
from retrieval import KnowledgeBase, Settings

DEPTH = 10
REPEATS = 20


def ndcg(ranking: Sequence[str], grades: Mapping[str, int]) -> float:
    def gain(found: Sequence[int]) -> float:
        return sum(grade / math.log2(place + 2) for place, grade in enumerate(found[:DEPTH]))

    return gain([grades.get(key, 0) for key in ranking]) / gain(sorted(grades.values(), reverse=True))


async def evaluate(
    settings: Settings, cases: Sequence[tuple[str, Mapping[str, int]]]
) -> tuple[float, float, float, float]:
    """Mean nDCG, the share that is weak or not found, and the median seconds of a miss and of a hit."""
    scores, weak, misses, hits = [], [], [], []
    async with KnowledgeBase(settings) as kb:
        await kb.search("warm up")
        for text, grades in cases:
            began = time.perf_counter()
            outcome = await kb.search(text, top_k=DEPTH)
            missed = time.perf_counter()
            if outcome.degraded:
                raise SystemExit("A model failed, so these figures would not be its own.")
            scores.append(ndcg([block.key for block in outcome.evidence], grades))
            weak.append(outcome.weak or not outcome.found)
            if outcome.found:
                for _ in range(REPEATS):
                    await kb.search(text, top_k=DEPTH)
                misses.append(missed - began)
                hits.append((time.perf_counter() - missed) / REPEATS)
    return statistics.mean(scores), statistics.mean(weak), statistics.median(misses), statistics.median(hits)


async def weak_share(settings: Settings, texts: Sequence[str]) -> float:
    async with KnowledgeBase(settings) as kb:
        outcomes = [await kb.search(text) for text in texts]
    return statistics.mean(outcome.weak or not outcome.found for outcome in outcomes)


def main() -> int:
    parser = corpus.parser(__doc__)
    parser.add_argument("--target", type=float, help="the nDCG@10 that default settings should reach")
    parser.add_argument("--reranker", help="also try this cross-encoder")
    parser.add_argument("--limit", type=int, help="use only this many queries")
    parser.add_argument(
        "--off-topic", type=Path, help="JSON lines with texts that the corpus does not answer"
    )
    arguments = parser.parse_args()
    judged = corpus.judgements(arguments.folder)
    cases = [(text, judged[key]) for key, text in corpus.queries(arguments.folder).items() if key in judged]
    cases = cases[: arguments.limit]

    variants = {"Default": {}, "Words only": {"retrieval_embedding_model": "none"}}
    if arguments.reranker:
        variants["With the reranker"] = {"retrieval_reranker_model": arguments.reranker}
    with corpus.ingested(arguments) as settings:
        report = Report(f"Search over {arguments.folder.name}, {len(cases)} queries", settings.database_url)
        for name, changes in variants.items():
            chosen = settings.model_copy(update=changes)
            score, weak, miss, hit = asyncio.run(evaluate(chosen, cases))
            report.section(name)
            if arguments.target and not changes:
                report.target(
                    "nDCG@10", f"{score:.4f}", f">= {arguments.target}", met=score >= arguments.target
                )
            else:
                report.figure("nDCG@10", f"{score:.4f}")
            report.figure("Weak or not found", f"{weak:.1%}")
            if arguments.off_topic:
                strays = [row["text"] for row in corpus.records(arguments.off_topic)][: arguments.limit]
                report.figure("The same of the off-topic", f"{asyncio.run(weak_share(chosen, strays)):.1%}")
            times = f"{miss * 1e3:.1f} ms / {hit * 1e6:.1f} µs = {miss / hit:,.0f}"
            if changes:
                report.figure("Median miss / hit", times)
            else:
                report.target("Median miss / hit", times, ">= 500", met=miss / hit >= 500)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
