"""Search by words alone in several languages, against plain BM25 with Snowball stems or trigrams."""

import argparse
import asyncio
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import psycopg
import snowballstemmer

from benchmarks import corpus
from benchmarks.common import Report, create_database
from benchmarks.quality import DEPTH, ndcg
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.repo import language

# Thai has no stemmer, so it keeps the default.
STEMMERS = {"en": "english", "de": "german", "ru": "russian", "th": None}
K1, B = 1.2, 0.75
MARGIN = 0.01

Rankings = dict[str, list[str]]


def tokenizer(stemmer: str | None) -> Callable[[str], list[str]]:
    if stemmer is None:
        return lambda text: re.findall(r"(?=(...))", "".join(text.lower().split()))
    stem = cache(snowballstemmer.stemmer(stemmer).stemWord)
    return lambda text: [stem(word) for word in re.findall(r"\w+", text.lower())]


def by_bm25(folder: Path, queries: Mapping[str, str], terms: Callable[[str], list[str]]) -> Rankings:
    documents = {row["id"]: Counter(terms(row["text"])) for row in corpus.records(folder / "corpus.jsonl")}
    mean_length = statistics.mean(counts.total() for counts in documents.values())
    postings = defaultdict(dict)
    for key, counts in documents.items():
        damping = K1 * (1 - B + B * counts.total() / mean_length)
        for term, count in counts.items():
            postings[term][key] = count / (count + damping)

    def rank(text: str) -> list[str]:
        scores = Counter()
        for holders in (postings[term] for term in set(terms(text))):
            idf = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
            scores.update({key: idf * weight for key, weight in holders.items()})
        return [key for key, _ in scores.most_common(DEPTH)]

    return {query: rank(text) for query, text in queries.items()}


async def by_search(
    folder: Path, queries: Mapping[str, str], url: str, stemmer: str | None
) -> tuple[Rankings, float]:
    """Also gives the share of the queries that were weak or found nothing."""
    migrate.upgrade(url, advise=print)
    if stemmer:
        with psycopg.connect(url, autocommit=True) as connection:
            language.choose(connection, stemmer)
    async with KnowledgeBase(Settings(database_url=url, retrieval_embedding_model="none")) as kb:
        await kb.ingest(folder / "corpus.jsonl", publish=True)
        outcomes = {query: await kb.search(text, top_k=DEPTH) for query, text in queries.items()}
    rankings = {query: [block.key for block in outcome.evidence] for query, outcome in outcomes.items()}
    return rankings, statistics.mean(outcome.weak or not outcome.found for outcome in outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds en/, de/, ru/ and th/, each in SciFact's layout")
    parser.add_argument("--only", choices=STEMMERS, action="append", help="just this language")
    arguments = parser.parse_args()
    with throwaway_server() as server:
        report = Report(f"Words alone, on {arguments.folder.name}", server.url)
        for code in arguments.only or STEMMERS:
            folder, stemmer = arguments.folder / code, STEMMERS[code]
            queries, judged = corpus.queries(folder), corpus.judgements(folder)
            found, weak = asyncio.run(by_search(folder, queries, create_database(server.url, code), stemmer))
            ours, baseline = (
                statistics.mean(ndcg(rankings[query], grades) for query, grades in judged.items())
                for rankings in (found, by_bm25(folder, queries, tokenizer(stemmer)))
            )
            least = baseline - MARGIN
            report.target(
                f"{code}: nDCG@10", f"{ours:.4f}", f">= {baseline:.4f} - {MARGIN}", met=ours >= least
            )
            report.figure(f"{code}: weak or not found", f"{weak:.1%}")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
