"""What a question costs with a million triples, against ten thousand. Both have cycles and a hub."""

import asyncio
import random
import statistics
import time
from contextlib import ExitStack
from functools import partial

from benchmarks.common import Report, create_database, execute, interleave, median_ratio, percentile
from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server
from retrieval.graph import KnowledgeGraph

SMALL, LARGE = 10_000, 1_000_000
EDGES_PER_PERSON = 5
ROUNDS = 200
TARGET = 3.0
# A tenth of all edges meet in one entity. Mentors form one long cycle, and spouses short ones.
FILL = """
    INSERT INTO kb_triple (subject, relation, object)
    SELECT 'person_' || n, relation, object
    FROM generate_series(0::int8, {people} - 1) AS n, LATERAL (VALUES
        ('spouse', 'person_' || (n # 1)),
        ('mentor', 'person_' || (n + 1) % {people}),
        ('friend', 'person_' || (n * 7919 + 13) % {people}),
        ('employer', 'firm_' || n / 20),
        ('nationality', CASE WHEN n % 2 = 0 THEN 'Hubland' ELSE 'country_' || n / 200 END)
    ) AS edge (relation, object)
"""
ORDINARY = (
    "Who is the spouse of person {}?",
    "What is the nationality of person {}'s mentor?",
    "What is the employer of person {}'s friend's spouse?",
    "Who is person {}'s spouse's spouse's spouse?",
    "What is the religion of person {}'s mentor?",
    "Which friend of person {} has the nationality Hubland?",
)
FROM_HUB = "Whose nationality is Hubland?"


def seconds(
    runner: asyncio.Runner, graph: KnowledgeGraph, people: int, chance: random.Random, forms
) -> float:
    question = chance.choice(forms).format(random.randrange(people))
    began = time.perf_counter()
    answer = runner.run(graph.ask(question))
    elapsed = time.perf_counter() - began
    if not answer.found and "religion" not in question and "Hubland" not in question:
        raise SystemExit(f"No answer to: {question}")
    return elapsed


def main() -> int:
    random.seed(0)
    with throwaway_server() as server, asyncio.Runner() as runner, ExitStack() as stack:
        report = Report("The cost of a graph question that is not cached", server.url)
        graphs = {}
        for size in (SMALL, LARGE):
            url = create_database(server.url, f"graph_{size}")
            migrate.upgrade(url, advise=print)
            began = time.perf_counter()
            execute(url, FILL.format(people=size // EDGES_PER_PERSON))
            report.figure(f"INSERT of {size:,} triples", f"{time.perf_counter() - began:.1f} s")
            # With room for one answer, every question misses, while relations and examples stay cached.
            settings = Settings(
                database_url=url, retrieval_embedding_model="none", retrieval_cache_max_entries=1
            )
            kb = KnowledgeBase(settings)
            stack.callback(lambda kb=kb: runner.run(kb.close()))
            graphs[size] = KnowledgeGraph(kb)
            runner.run(graphs[size].warm(count=50))

        for title, forms, rounds in (
            ("One to three hops", ORDINARY, ROUNDS),
            ("From the hub", None, ROUNDS // 10),
        ):
            forms = forms or [FROM_HUB + "?" * n for n in range(100)]
            contenders = {
                f"{size:,} triples": partial(
                    seconds, runner, graph, size // EDGES_PER_PERSON, random.Random(0), forms
                )
                for size, graph in graphs.items()
            }
            samples = interleave(contenders, rounds)
            report.section(title)
            for name, times in samples.items():
                median, worst = statistics.median(times) * 1e3, percentile(times, 95) * 1e3
                report.figure(name, f"median {median:.1f} ms, 95th percentile {worst:.1f} ms")
            ratio = median_ratio(*reversed(samples.values()))
            report.target("ratio", f"{ratio:.2f}x", f"<= {TARGET}x", met=ratio <= TARGET)

        answer = runner.run(graphs[LARGE].ask(FROM_HUB))
        value = f"{len(answer.values):,} values, capped={answer.capped}"
        report.target("the answer from 100,000 edges", value, "says it was capped", met=answer.capped)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
