"""How often `context` holds the answer, and whether `weak` tells questions that have none."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psycopg

from benchmarks import corpus
from benchmarks.common import Report
from retrieval import KnowledgeBase, Settings
from retrieval.repo.statistics import REFRESH

QUARTERS = 4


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


async def leave_out(
    settings: Settings, file: Path, questions: Sequence[Mapping[str, str]], report: Report
) -> None:
    """Deletes each quarter of the articles in turn, and asks the questions about them."""
    keys, outcomes = [record["id"] for record in corpus.records(file)], []
    async with KnowledgeBase(settings) as kb:
        for quarter in (keys[start::QUARTERS] for start in range(QUARTERS)):
            with psycopg.connect(settings.database_url) as sql:
                sql.execute("DELETE FROM kb_entity WHERE key = ANY (%s)", [quarter])
                for statement in REFRESH:
                    sql.execute(statement)
            asked = [question["text"] for question in questions if question["doc_id"] in quarter]
            outcomes += [await kb.search(text, strict=True) for text in asked]
            await kb.ingest(file, publish=True)
    caught = statistics.mean(outcome.weak or not outcome.found for outcome in outcomes)
    report.target("Article left out, and weak or not found", f"{caught:.1%}", ">= 70%", met=caught >= 0.7)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds corpus.jsonl, and questions.jsonl with text, answer and doc_id"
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
        report.section(f"Embedding model: {settings.retrieval_embedding_model}")
        asyncio.run(evaluate(settings, questions, off_topic, report))
        asyncio.run(leave_out(settings, arguments.folder / "corpus.jsonl", questions, report))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
