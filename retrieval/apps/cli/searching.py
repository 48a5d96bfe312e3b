"""Commands that ask the knowledge base."""

import json
import math
import textwrap
from contextlib import suppress
from dataclasses import asdict

import click

from retrieval.apps.cli.common import Invocation, command
from retrieval.apps.cli.output import one_line, result, show, show_json, show_trace, tell
from retrieval.outcome import SearchOutcome
from retrieval.repo.engine import transaction
from retrieval.repo.gaps import MAX_GAPS, most_asked
from retrieval.request import Scalar
from retrieval.runtime import runtime_of

EXCERPT = 400


@command()
@click.argument("query", nargs=-1, required=True)
@click.option("--top-k", "-k", type=int, help="How many documents to return.")
@click.option(
    "--type", "types", metavar="TYPE", multiple=True, help="Only this entity type. Repeat for any of several."
)
@click.option(
    "--filter",
    "filters",
    metavar="NAME=VALUE",
    multiple=True,
    help="Only with this attribute. Repeat for more.",
)
@click.option("--explain", is_flag=True, help="Show the reasons for each result, and the trace.")
async def search(
    call: Invocation,
    query: tuple[str, ...],
    top_k: int | None,
    types: tuple[str, ...],
    filters: tuple[str, ...],
    explain: bool,
) -> None:
    """Find the published passages that best answer a query."""
    tests = _parse_filters(filters)
    async with call.knowledge_base() as kb:
        outcome = await kb.search(" ".join(query), entity_types=types or None, filters=tests, top_k=top_k)
    for step in outcome.trace:
        if "no pgvector" in step.detail:
            tell(f"Searched by {step.detail}.")
    if call.as_json:
        show_json(asdict(outcome))
    else:
        _show_outcome(outcome, explain)


def _parse_filters(filters: tuple[str, ...]) -> dict[str, list[Scalar]]:
    tests: dict[str, list[Scalar]] = {}
    for test in filters:
        name, equals, value = test.partition("=")
        if not equals or not name:
            raise click.BadParameter(f"{test!r} is not NAME=VALUE.", param_hint="--filter")
        tests.setdefault(name, []).append(value)
        # A shell cannot say whether 2024 is text or a number, so either matches.
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value, parse_constant=str)
            if isinstance(parsed, Scalar) and parsed not in (math.inf, -math.inf):
                tests[name].append(parsed)
    return tests


def _show_outcome(outcome: SearchOutcome, explain: bool) -> None:
    if outcome.message:
        show(outcome.message)
    for place, block in enumerate(outcome.evidence, 1):
        name = " > ".join(part for part in (block.title, block.heading) if part)
        show("\n" * (place > 1) + one_line(f"{place}. {name} ({block.key}, {block.score:.3f})"))
        content = one_line(block.content)
        lines = [content if len(content) <= EXCERPT else content[:EXCERPT] + "…"]
        lines += [f"Summary: {block.summary}"] if block.summary else []
        lines += [f"Why: {'; '.join(block.reasons)}"] if explain else []
        for line in lines:
            show(textwrap.fill(line, 100, initial_indent="   ", subsequent_indent="   "))
    if explain:
        show_trace(outcome.trace)


@command()
@click.option(
    "--limit", type=click.IntRange(1, MAX_GAPS), default=20, show_default=True, help="How many to list."
)
async def gaps(call: Invocation, limit: int) -> None:
    """List the queries that found nothing, most asked first."""
    async with call.knowledge_base() as kb, transaction(runtime_of(kb).engine) as connection:
        found = await most_asked(connection, limit)
    result(
        call.as_json,
        [{"query_text": g.query_text, "count": g.times, "last_seen": g.last_seen.isoformat()} for g in found],
        "\n".join(
            f"{g.times:>6}  {g.last_seen.astimezone():%Y-%m-%d %H:%M}  {one_line(g.query_text)}"
            for g in found
        )
        or "Every search so far has found something.",
    )


COMMANDS = [search, gaps]
