"""Commands that ask the knowledge base."""

import json
import math
import re
import textwrap
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from db_triggers.errors import InputError
from pgfresh.cli.output import count, one_line, result, show, show_json, tell
from retrieval.apps.cli.common import Invocation, command
from retrieval.apps.cli.output import show_trace
from retrieval.filters import OPERATORS, Filters, Scalar
from retrieval.outcome import Attribute, Evidence, SearchOutcome
from retrieval.repo.engine import transaction
from retrieval.repo.gaps import MAX_GAPS, most_asked
from retrieval.runtime import runtime_of
from retrieval.search.assembly import WEAK
from retrieval.search.excerpts import excerpt
from retrieval.search.hints import tokens

EXCERPT = 400
_SYNC = "If no worker is running, run: pgfresh source sync"
_INCOMPLETE = f"This list is incomplete, as some documents are hidden until they are synced. {_SYNC}"
_TEST = re.compile(r"([^<>=]+?)\s*(>=|<=|!=|==|>|<|=)(.*)", re.DOTALL)
_BOUNDS = {sign: word for word, sign in OPERATORS.items()}

_type_option = click.option(
    "--type", "types", metavar="TYPE", multiple=True, help="Only this entity type. Repeat for any of several."
)
_filter_option = click.option(
    "--filter",
    "filters",
    metavar="NAME=VALUE",
    multiple=True,
    help="Only with this attribute. For a number or an ISO date, also >=, >, <= and <. Repeat for more.",
)


@command()
@click.argument("query", nargs=-1, required=True)
@click.option("--top-k", "-k", type=int, help="How many documents to return.")
@click.option("--offset", type=int, default=0, help="Skip this many documents, for the next page.")
@click.option("--min-score", type=float, help="Leave out what scores less.")
@click.option("--context-characters", type=int, help="The most that the context of --json may hold.")
@_type_option
@_filter_option
@click.option("--explain", is_flag=True, help="Show the reasons for each result, and the trace.")
async def search(
    call: Invocation,
    query: tuple[str, ...],
    types: tuple[str, ...],
    filters: tuple[str, ...],
    explain: bool,
    **options: Any,
) -> None:
    """Find the published passages that best answer a query."""
    text, tests = " ".join(query), parse_filters(filters)
    async with call.knowledge_base() as kb:
        outcome = await kb.search(text, entity_types=types or None, filters=tests, **options)
    for step in outcome.trace:
        if "no pgvector" in step.detail:
            tell(f"Searched by {step.detail}.")
    if call.as_json:
        show_json(asdict(outcome))
    else:
        _show_outcome(outcome, text, options["offset"], explain)


def parse_filters(filters: tuple[str, ...]) -> Filters:
    values: dict[str, list[Scalar]] = {}
    ranges: dict[str, dict[str, str]] = {}
    for test in filters:
        if not (match := _TEST.fullmatch(test)) or match[2] in ("!=", "=="):
            advice = f"{test!r} is not NAME=VALUE, nor a bound such as 'NAME>=VALUE'."
            raise click.BadParameter(advice, param_hint="--filter")
        name, sign, value = match.groups()
        if sign == "=":
            values.setdefault(name, []).extend(_readings(value))
        elif ranges.setdefault(name, {}).setdefault(_BOUNDS[sign], value) != value:
            raise click.BadParameter(f"{name} has {sign} twice. Give it once.", param_hint="--filter")
    if both := values.keys() & ranges.keys():
        raise click.BadParameter(
            f"{min(both)} has a value and a bound. Give one kind.", param_hint="--filter"
        )
    return {**values, **ranges}


def _readings(value: str) -> list[Scalar]:
    """A shell cannot say whether 2024 is text or a number, so either matches."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(value, parse_constant=str)
        if isinstance(parsed, Scalar) and parsed not in (math.inf, -math.inf):
            return [value, parsed]
    return [value]


def _show_outcome(outcome: SearchOutcome, query: str, skipped: int, explain: bool) -> None:
    if outcome.message:
        # A person needs no instruction on what to say.
        message = outcome.message.replace(WEAK, "These match only weakly, and are unlikely to answer.")
        show(one_line(message) + "\n" * bool(outcome.evidence))
    if outcome.incomplete:
        tell(_SYNC)
    # Longer words tend to be the rarer ones.
    shares = {word: float(len(word)) for word in tokens(query)}
    for number, block in enumerate(outcome.evidence):
        name = " > ".join(part for part in (block.title, block.heading) if part)
        show("\n" * (number > 0) + one_line(f"{skipped + number + 1}. {name} ({_cited(block)})"))
        lines = [excerpt(one_line(block.content), shares, EXCERPT)]
        lines += [f"Summary: {block.summary}"] if block.summary else []
        lines += [f"Why: {'; '.join(block.reasons)}"] if explain else []
        for line in lines:
            show(textwrap.fill(line, 100, initial_indent="   ", subsequent_indent="   "))
    if explain:
        show_trace(outcome.trace)


def _cited(block: Evidence) -> str:
    page = max(block.passages, key=lambda passage: passage.score).page
    return f"{block.key}, {f'page {page}, ' if page else ''}{block.score:.3f}"


@command()
@click.argument("key")
@click.option("--around", type=int, metavar="POSITION", help="Only this passage and its surroundings.")
@click.option("--offset", type=int, default=0, help="Instead, skip this many passages.")
@click.option("--limit", type=int, help="The most passages to show.")
@_type_option
@_filter_option
async def read(
    call: Invocation, key: str, types: tuple[str, ...], filters: tuple[str, ...], **options: Any
) -> None:
    """Show a published document as search holds it."""
    tests = parse_filters(filters)
    async with call.knowledge_base() as kb:
        found = await kb.read(key, entity_types=types or None, filters=tests, **options)
    if found is None:
        raise InputError(
            f"No published document has the key {key!r:.80}, unless it is hidden until a sync. "
            "`pgfresh documents` lists the keys."
        )
    parts = [found.title]
    for passage in found.passages:
        page = f", page {passage.page}" if passage.page else ""
        parts.append(f"[{passage.position}{page}] {passage.heading}".rstrip() + f"\n{passage.content}")
    if found.next_offset is not None:
        parts.append(f"To read on: --offset {found.next_offset}")
    result(call.as_json, asdict(found), "\n\n".join(filter(None, parts)))


@command("documents")
@click.option("--offset", type=int, default=0, help="Skip this many documents, for the next page.")
@click.option("--limit", type=int, default=100, show_default=True, help="The most documents to show.")
@_type_option
@_filter_option
async def list_documents(
    call: Invocation, types: tuple[str, ...], filters: tuple[str, ...], **page: int
) -> None:
    """List the documents that search can show, by key."""
    tests = parse_filters(filters)
    async with call.knowledge_base() as kb:
        listing = await kb.list_documents(entity_types=types or None, filters=tests, **page)
    lines = [f"{one_line(each.key)}\t{one_line(each.title)}".rstrip() for each in listing.documents]
    if lines or call.as_json:
        result(call.as_json, asdict(listing), "\n".join(lines))
    elif not listing.incomplete:
        tell("There are no such documents.")
    if listing.next_offset is not None:
        tell(f"For more: --offset {listing.next_offset}")
    if listing.incomplete:
        tell(_INCOMPLETE)


@command("attributes")
@_type_option
@_filter_option
async def list_attributes(call: Invocation, types: tuple[str, ...], filters: tuple[str, ...]) -> None:
    """List the attributes that --filter can test, with their commonest values."""
    tests = parse_filters(filters)
    async with call.knowledge_base() as kb:
        listing = await kb.list_attributes(entity_types=types or None, filters=tests)
    if listing.attributes or call.as_json:
        result(call.as_json, asdict(listing), "\n".join(map(_described, listing.attributes)))
    elif not listing.incomplete:
        tell("These documents have no attributes.")
    if listing.incomplete:
        tell(_INCOMPLETE)


def _described(attribute: Attribute) -> str:
    shown = [json.dumps(value, ensure_ascii=False) for value in attribute.values[:5]]
    if more := attribute.distinct_values - len(shown):
        shown.append(f"{more:,} more")
    values = ", ".join(shown)
    if more and attribute.lowest is not None:
        values = f"from {attribute.lowest} to {attribute.highest}"
    return one_line(f"{attribute.name} ({count(attribute.documents, 'document')}): {values}")


@command()
@click.option(
    "--limit", type=click.IntRange(1, MAX_GAPS), default=20, show_default=True, help="How many to list."
)
async def gaps(call: Invocation, limit: int) -> None:
    """List the queries that found nothing, or only weak evidence, most asked first."""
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


COMMANDS = [search, read, list_documents, list_attributes, gaps]
