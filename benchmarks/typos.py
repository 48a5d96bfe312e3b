"""What one typo in each query's rarest word costs a search by words alone."""

import asyncio
import random
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_lowercase

from benchmarks import corpus
from benchmarks.common import Report
from benchmarks.quality import DEPTH, ndcg
from retrieval import KnowledgeBase, Settings

WORD = re.compile(r"\b[A-Za-z]{4,}\b")


def slip(word: str, dice: random.Random) -> str:
    """With two letters swapped, or one dropped, added or changed, anywhere in it."""
    at, letter = dice.randrange(len(word)), dice.choice(ascii_lowercase)
    left, right = word[:at], word[at:]
    rest = dice.choice([right[1:2] + right[0] + right[2:], right[1:], letter + right, letter + right[1:]])
    return left + rest if (left + rest).lower() != word.lower() else slip(word, dice)


def mistyped(query: str, documents_with: Counter[str], dice: random.Random) -> str:
    """The rarest word must be one that the corpus has, or its typo would cost nothing."""
    known = [word for word in WORD.finditer(query) if documents_with[word[0].lower()]]
    if not known:
        return query
    rarest = min(known, key=lambda word: documents_with[word[0].lower()])
    return query[: rarest.start()] + slip(rarest[0], dice) + query[rarest.end() :]


async def evaluate(settings: Settings, texts: Sequence[str], grades: Sequence[Mapping[str, int]]) -> float:
    async with KnowledgeBase(settings) as kb:
        rankings = [[block.key for block in (await kb.search(text, top_k=DEPTH)).evidence] for text in texts]
    return statistics.mean(map(ndcg, rankings, grades))


def main() -> int:
    arguments = corpus.parser(__doc__).parse_args()
    judged, queries = corpus.judgements(arguments.folder), corpus.queries(arguments.folder)
    documents_with, dice = Counter[str](), random.Random(0)
    for record in corpus.records(arguments.folder / "corpus.jsonl"):
        documents_with.update(set(WORD.findall(f"{record.get('title', '')} {record['text']}".lower())))
    right = [queries[key] for key in judged]
    wrong = [mistyped(text, documents_with, dice) for text in right]
    with corpus.ingested(arguments, retrieval_embedding_model="none") as settings:
        report = Report(f"Typos in {len(right)} queries of {arguments.folder.name}", settings.database_url)
        whole, left = (asyncio.run(evaluate(settings, texts, [*judged.values()])) for texts in (right, wrong))
    kept = f"{left:.4f} / {whole:.4f} = {left / whole:.1%}"
    report.target("nDCG@10 with a typo / without", kept, ">= 95%", met=left / whole >= 0.95)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
