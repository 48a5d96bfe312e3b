"""How often `context` holds the answer, and whether `weak` tells questions that have none."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import corpus
from benchmarks.common import Report
from retrieval import KnowledgeBase, Settings


def plain(text: str) -> str:
    return " ".join(text.split())


async def evaluate(
    settings: Settings, questions: Sequence[Mapping[str, str]], off_topic: Sequence[str], report: Report
) -> None:
    async with KnowledgeBase(settings) as kb:
        await kb.search("warm up")
        outcomes, seconds = [], []
        for question in questions:
            began = time.perf_counter()
            outcomes.append(await kb.search(question["text"]))
            seconds.append(time.perf_counter() - began)
        strays = [await kb.search(text) for text in off_topic]
    if any(outcome.degraded for outcome in (*outcomes, *strays)):
        raise SystemExit("A model failed, so these figures would not be its own.")

    pairs = zip(questions, outcomes, strict=True)
    answered = statistics.mean(plain(question["answer"]) in plain(o.context) for question, o in pairs)
    doubted, refused = (statistics.mean(o.weak or not o.found for o in each) for each in (outcomes, strays))
    report.target("Answer in the context", f"{answered:.3f}", ">= 0.82", met=answered >= 0.82)
    report.target("Off-topic, and weak or not found", f"{refused:.1%}", ">= 90%", met=refused >= 0.9)
    report.target("Answerable, and weak or not found", f"{doubted:.1%}", "<= 5%", met=doubted <= 0.05)
    report.figure("Mean characters of context", f"{statistics.mean(len(o.context) for o in outcomes):,.0f}")
    report.figure("Median miss", f"{statistics.median(seconds) * 1e3:.1f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds corpus.jsonl, and questions.jsonl with text and answer"
    )
    parser.add_argument("off_topic", type=Path, help="holds queries.jsonl, which the corpus does not answer")
    parser.add_argument("--database-url", help="a scratch database to keep the corpus in between runs")
    arguments = parser.parse_args()
    questions = corpus.records(arguments.folder / "questions.jsonl")
    off_topic = list(corpus.queries(arguments.off_topic).values())
    with corpus.ingested(arguments) as settings:
        title = (
            f"Answers in {arguments.folder.name}: {len(questions)} questions, and {len(off_topic)} off-topic"
        )
        report = Report(title, settings.database_url)
        for model in dict.fromkeys([settings.retrieval_embedding_model, "none"]):
            report.section("Words only" if model == "none" else model)
            chosen = settings.model_copy(update={"retrieval_embedding_model": model})
            asyncio.run(evaluate(chosen, questions, off_topic, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
