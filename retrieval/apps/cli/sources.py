"""Commands that make your own tables searchable."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any, get_args

import click

from db_triggers.names import TableName
from pgfresh.cli.output import count, one_line, result, tell
from pgfresh.cli.table_options import column_name, column_names, lock_timeout_option, parse_where
from retrieval.apps.cli.common import Invocation, table_command
from retrieval.apps.cli.output import progress_bar
from retrieval.ingest.document import Format
from retrieval.knowledge_base import KnowledgeBase
from retrieval.schema import DEFAULT_ENTITY_TYPE
from retrieval.sources.status import SourceStatus
from retrieval.sources.worker import Progress


@click.group()
def source() -> None:
    """Search tables of your own, and follow their writes."""


@table_command()
@click.argument("table")
@click.option("--text", metavar="A,B", multiple=True, required=True, help="The columns that hold the text.")
@click.option("--title", metavar="COLUMN", help="The column that holds the title.")
@click.option("--key", metavar="A,B", multiple=True, help="Unique columns. Default: the primary key.")
@click.option("--attributes", metavar="A,B", multiple=True, help="Columns to filter on and to cite.")
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="The rows that count as published; also 'COLUMN IS NULL'. Repeat for more columns or values.",
)
@click.option(
    "--format",
    "text_format",
    type=click.Choice(get_args(Format), case_sensitive=False),
    help="Default: html for a text that is all HTML, and otherwise markdown.",
)
@click.option("--type", "entity_type", default=DEFAULT_ENTITY_TYPE, help="Its documents' entity type.")
@click.option("--name", help="It begins each document's key. Default: the table's name.")
@click.option("--replace", is_flag=True, help="Change the source that has this name.")
@click.option("--no-sync", is_flag=True, help="Leave the filling to `source sync`.")
@lock_timeout_option
async def add(
    call: Invocation,
    table: str,
    text: tuple[str, ...],
    title: str | None,
    key: tuple[str, ...],
    attributes: tuple[str, ...],
    where: tuple[str, ...],
    text_format: Format | None,
    no_sync: bool,
    **options: Any,
) -> bool:
    """Make TABLE searchable. Writers wait only while its trigger is put in.

    If the filling is interrupted, `source sync` goes on with it.
    """
    async with call.knowledge_base() as kb:
        changed = await kb.sources.add(
            table,
            text=column_names(text),
            title=None if title is None else column_name(title),
            key=column_names(key),
            attributes=column_names(attributes),
            where=parse_where(where),
            format=text_format,
            **options,
        )
        said = f"{table} is {'now' if changed else 'already'} a source."
        if no_sync:
            result(call.as_json, {"created": changed}, f"{said} To fill it in, run: pgfresh source sync")
            return True
        tell(f"{said} A row that changes is hidden until it is synced. Keep `source sync --watch` running.")
        return await _sync(call, kb, [options["name"] or TableName.parse(table).name], created=changed)


@table_command()
@click.argument("names", nargs=-1)
@click.option("--watch", is_flag=True, help="Keep running, and sync rows as they are written.")
async def sync(call: Invocation, names: tuple[str, ...], watch: bool) -> bool:
    """Bring the named sources, or all, up to date. Several can run at once."""
    async with call.knowledge_base() as kb:
        if not await kb.sources.list():  # which also fails now if the database is not ready
            tell("There is no source yet. To add one, run: pgfresh source add")
        if watch:
            tell("Syncing rows as they are written. Ctrl-C stops.")
            await kb.sources.sync(*names, watch=True)
        return await _sync(call, kb, names)


async def _sync(call: Invocation, kb: KnowledgeBase, names: Sequence[str], **more: object) -> bool:
    with _progress_bars() as progress:
        report = await kb.sources.sync(*names, progress=progress)
    for problem in report.problems:
        tell(problem)
    result(
        call.as_json,
        {"ok": report.ok, **asdict(report), **more},
        f"Added {report.added:,}, changed {report.changed:,} and removed {report.removed:,} documents. "
        f"Embedded {count(report.embedded, 'chunk')}.",
    )
    return report.ok


@contextmanager
def _progress_bars() -> Iterator[Progress]:
    bars = {}
    with ExitStack() as stack:

        def advance(unit: str, done: int, total: int) -> None:
            if unit not in bars:
                stack.close()
                label = "Syncing" if unit == "rows" else "Embedding"
                bars[unit] = stack.enter_context(progress_bar(label, total, f" {unit}"))
            bars[unit].total = total
            bars[unit].update(done - bars[unit].n)

        yield advance


@table_command("list")
async def list_sources(call: Invocation) -> None:
    """Show each source, with its backlog and its failures."""
    async with call.knowledge_base() as kb:
        found = await kb.sources.list()
    lines = [one_line(line) for status in found for line in _describe(status)]
    result(call.as_json, {"sources": list(map(asdict, found))}, "\n".join(lines) or "There is no source.")


def _describe(status: SourceStatus) -> Iterator[str]:
    yield (
        f"{status.name} ({status.table}): {count(status.documents, 'document')}, {status.queued:,} queued, "
        f"{status.failed:,} failed{', all withheld' * status.withheld}. {status.problem or ''}"
    )
    yield from (f"- {failure}" for failure in status.failures)


@table_command()
@click.argument("name")
@lock_timeout_option
async def remove(call: Invocation, name: str, lock_timeout: float) -> None:
    """Take away a source's trigger and documents. Its table stays as it is."""
    async with call.knowledge_base() as kb:
        removed = await kb.sources.remove(name, lock_timeout=lock_timeout)
    result(call.as_json, {"removed": removed}, f"Removed the source {name} and {count(removed, 'document')}.")


for each in (add, list_sources, sync, remove):
    source.add_command(each)

COMMANDS = [source]
