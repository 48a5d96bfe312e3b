"""Commands for the knowledge graph."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pgfresh.cli.output import count, one_line, result, show, show_json, tell
from retrieval.apps.cli.common import Invocation, command
from retrieval.apps.cli.output import show_trace, tell_problems
from retrieval.graph import Answer, GraphReport, KnowledgeGraph

_FILE = click.Path(path_type=Path, readable=False)
_encoding = click.option("--encoding", metavar="NAME", help="The encoding. Default: detected.")
_max_plans = click.option(
    "--max-plans", type=int, default=10_000, show_default=True, help="The size of the plan cache."
)


@command()
@click.argument("paths", nargs=-1, required=True, type=_FILE)
@click.option("--prune", is_flag=True, help="Remove every triple that is not in these files.")
@_encoding
async def load(call: Invocation, paths: tuple[Path, ...], prune: bool, encoding: str | None) -> bool:
    """Add triples from TSV or CSV: subject, relation, object."""
    async with call.knowledge_base() as kb:
        report = await KnowledgeGraph(kb).load(*paths, prune=prune, encoding=encoding)
    if prune and not report.ok:
        tell("Nothing was pruned, as some input could not be read.")
    return _report(call, report, "triple", "removed")


@command()
@click.argument("path", type=_FILE)
@_encoding
@_max_plans
async def teach(call: Invocation, path: Path, encoding: str | None, max_plans: int) -> bool:
    """Learn from solved questions in JSONL: text, relations, and perhaps topic and answers."""
    async with call.knowledge_base() as kb:
        report = await KnowledgeGraph(kb, max_plans=max_plans).teach(path, encoding=encoding)
    return _report(call, report, "plan", "evicted")


@command()
@click.option("--count", "wanted", type=int, default=500, show_default=True, help="The most to generate.")
@_max_plans
async def warm(call: Invocation, wanted: int, max_plans: int) -> bool:
    """Fill the plan cache with questions generated from the graph."""
    async with call.knowledge_base() as kb:
        report = await KnowledgeGraph(kb, max_plans=max_plans).warm(count=wanted)
    if not report.added + report.unchanged:
        tell("The graph has nothing to ask about. Add triples with: pgfresh graph load FILE")
    return _report(call, report, "plan", "evicted")


@command()
@click.argument("text", nargs=-1, required=True)
@click.option(
    "--planner", type=click.Choice(["examples", "language_model"]), default="examples", show_default=True
)
@click.option("--max-rows", type=int, default=1000, show_default=True, help="The most triples for one hop.")
@click.option("--max-seconds", type=float, default=5.0, show_default=True, help="The most time to search.")
@click.option("--explain", is_flag=True, help="Show the triples and the trace.")
async def ask(call: Invocation, text: tuple[str, ...], explain: bool, **options: Any) -> None:
    """Answer a question from the graph."""
    async with call.knowledge_base() as kb:
        answer = await KnowledgeGraph(kb, **options).ask(" ".join(text))
    if answer.capped:
        tell("The answer was capped, so there may be more. Raise --max-rows or --max-seconds.")
    if answer.degraded:
        tell("A model failed, so this was planned without it. --explain shows why.")
    if call.as_json:
        show_json(asdict(answer))
    else:
        _show_answer(answer, explain)


def _show_answer(answer: Answer, explain: bool) -> None:
    for value in answer.values or ["The graph has no answer to this."]:
        show(one_line(value))
    if explain:
        if answer.found:
            show("\nTriples")
        for triple in answer.triples:
            show("   " + " | ".join(map(one_line, triple)))
        show_trace(answer.trace)


def _report(call: Invocation, report: GraphReport, noun: str, removed: str) -> bool:
    tell_problems(report.problems, report.failed)
    for note in report.notes:
        tell(note)
    result(
        call.as_json,
        asdict(report),
        f"{count(report.added, noun)} added, {report.unchanged:,} unchanged, "
        f"{report.removed:,} {removed}, {report.failed:,} failed.",
    )
    return report.ok


COMMANDS = [
    click.Group("graph", commands=[load, teach, warm, ask], help="Answer questions over a knowledge graph.")
]
