"""Hits@1 of the graph's default planner, given only each question's text.

FOLDER holds a folder for each graph, with triples.tsv, examples.jsonl and questions.jsonl.
"""

import argparse
import asyncio
import json
import statistics
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

import psycopg

from benchmarks.common import Report, create_database, execute
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.graph import KnowledgeGraph

TARGETS = {"pq-2h": 0.95, "pq-3h": 0.90, "pql-2h": 0.93}
ABLATIONS = {
    "without MMR": {"mmr_lambda": 1.0},
    "without the index": {"indexed": False},
    "without expansion": {"expand": False},
}


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def held_out(examples: Sequence[dict]) -> tuple[list[dict], list[dict]]:
    """A fifth of the topics become the questions."""
    asked = [example for example in examples if zlib.crc32(example["topic"].encode()) % 5 == 0]
    topics = {example["topic"] for example in asked}
    return [example for example in examples if example["topic"] not in topics], asked


async def score(graph: KnowledgeGraph, questions: Sequence[dict], verbose: bool) -> tuple[float, str]:
    right, unanswered, seconds = 0, 0, []
    for question in questions:
        began = time.perf_counter()
        answer = await graph.ask(question["text"], strict=True)
        seconds.append(time.perf_counter() - began)
        hit = answer.found and answer.values[0] in question["answers"]
        right, unanswered = right + hit, unanswered + (not answer.found)
        if verbose and not hit:
            print(f"    {question['text']} {question['relations']}\n      {answer.plan or answer.trace[-2]}")
    hits, wrong = right / len(questions), len(questions) - right - unanswered
    median = statistics.median(seconds) * 1e3
    return hits, f"{hits:.3f} ({wrong} wrong, {unanswered} unanswered, {median:.0f} ms)"


async def refusals(graph: KnowledgeGraph, url: str, questions: Sequence[dict], verbose: bool) -> str:
    """Each question is asked again with the facts of its last hop deleted."""
    refused = 0
    with psycopg.connect(url, autocommit=True) as connection:
        for question in questions:
            deleted = connection.execute(
                "DELETE FROM kb_triple WHERE relation = %s AND object = ANY(%s) RETURNING *",
                [question["relations"][-1], question["answers"]],
            ).fetchall()
            answer = await graph.ask(question["text"], strict=True)
            refused += not answer.found
            if verbose and answer.found:
                print(f"    {question['text']} {question['relations']}\n      {answer.plan}")
            connection.cursor().executemany("INSERT INTO kb_triple VALUES (%s, %s, %s)", deleted)
    return f"{refused / len(questions):.3f} of {len(questions)}"


async def measure(report: Report, url: str, folder: Path, arguments: argparse.Namespace) -> None:
    examples, verbose = read(folder / "examples.jsonl"), arguments.verbose
    examples, questions = (
        held_out(examples) if arguments.tuning else (examples, read(folder / "questions.jsonl"))
    )
    report.section(f"{folder.name}: {len(examples):,} examples, {len(questions):,} questions")
    migrate.upgrade(url, advise=print)
    async with KnowledgeBase(Settings(database_url=url, retrieval_language_model="none")) as kb:
        graph = KnowledgeGraph(kb)
        await graph.load(folder / "triples.tsv")
        if not arguments.quick:
            report.figure("empty cache", (await score(graph, questions, False))[1])
            await graph.warm()
            report.figure("warm alone", (await score(graph, questions, False))[1])
            execute(url, "TRUNCATE kb_plan")
        taught = await graph.teach(examples)
        report.figure("examples refused", str(taught.failed))
        hits, summary = await score(graph, questions, verbose)
        if target := TARGETS.get(folder.name):
            report.target("taught", summary, f">= {target}", met=hits >= target)
        else:
            report.figure("taught", summary)
        if not arguments.quick:
            for name, options in ABLATIONS.items():
                report.figure(name, (await score(KnowledgeGraph(kb, **options), questions, False))[1])
        some = questions[:: max(1, len(questions) // 60)]
        report.figure("unanswered once the fact is deleted", await refusals(graph, url, some, verbose))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", metavar="NAME", help="one graph")
    parser.add_argument("--tuning", action="store_true", help="ask held-out examples, not the questions")
    parser.add_argument("--quick", action="store_true", help="leave out the comparisons")
    parser.add_argument("--verbose", action="store_true", help="print the misses")
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.folder.glob(f"{arguments.only or '*'}/triples.tsv"))
    if not folders:
        parser.error(f"{arguments.folder} has no folder with a triples.tsv")
    with throwaway_server() as server:
        report = Report("Graph questions: hits@1, with the median time of a question", server.url)
        for number, folder in enumerate(folders):
            asyncio.run(measure(report, create_database(server.url, f"graph_{number}"), folder, arguments))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
