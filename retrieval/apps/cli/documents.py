"""Commands that put documents in, and decide which are published."""

import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pgfresh.cli.output import count, result, show, tell
from retrieval.apps.cli.common import Invocation, Retry, command
from retrieval.apps.cli.output import progress_bar, tell_problems
from retrieval.ingest.following import file_changes
from retrieval.ingest.readers import total_bytes
from retrieval.ingest.report import IngestReport
from retrieval.knowledge_base import KnowledgeBase
from retrieval.repo import entities
from retrieval.runtime import runtime_of

# How long --watch waits before it resumes steps that were left undone, as when a model was away.
RESUME_SECONDS = 30.0


@command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--publish", is_flag=True, help="Publish the documents, except archived ones.")
@click.option("--prune", is_flag=True, help="Remove this source's documents that are no longer in it.")
@click.option("--allow-empty", is_flag=True, help="Let --prune remove them all if the source is empty.")
@click.option("--summarize", is_flag=True, help="Summarize chunks and documents with the language model.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and write nothing.")
@click.option("--watch", is_flag=True, help="Keep running, and ingest again when files change.")
@click.option("--prefix", default="", help="Put this before every key.")
@click.option("--source", metavar="NAME", help="The source's name. Default: each path, made absolute.")
@click.option("--id-column", metavar="NAME", help="The field that holds a record's key.")
@click.option("--title-column", metavar="NAME", help="The field that holds a record's title.")
@click.option("--text-column", metavar="NAME", help="The field that holds a record's text.")
@click.option("--encoding", metavar="NAME", help="The files' encoding. Default: detected.")
async def ingest(call: Invocation, paths: tuple[Path, ...], watch: bool, **options: Any) -> bool:
    """Index files and folders, skipping what has not changed.

    Reads Markdown, MDX, reStructuredText, text, HTML, PDF, Word, PowerPoint, Excel, JSON, JSONL, CSV and TSV.
    """
    async with call.knowledge_base() as kb:
        if not watch:
            return (await _ingest_once(call, kb, paths, options)).ok
        retry, resume_at = Retry(), math.inf

        def due() -> bool:
            return retry.due() or time.monotonic() > resume_at

        async for _ in file_changes(paths, retry=due):
            with retry.attempt():
                report = await _ingest_once(call, kb, paths, options)
                resume_at = time.monotonic() + RESUME_SECONDS if report.errors else math.inf
    return True


async def _ingest_once(
    call: Invocation, kb: KnowledgeBase, paths: tuple[Path, ...], options: dict[str, Any]
) -> IngestReport:
    with progress_bar("Ingesting", sum(map(total_bytes, paths)), "B") as bar:
        report = await kb.ingest(*paths, progress=bar.update, **options)
    tell_problems(report.problems, report.failed)
    for problem in report.partly_read:
        tell(f"Partly read: {problem}")
    for line in (*report.errors, *report.notes):
        tell(line)
    if not call.as_json:
        for action, key in report.plan:
            show(f"{action} {key}")
    document = vars(report) | {
        name: list(map(asdict, getattr(report, name))) for name in ("problems", "partly_read")
    }
    result(call.as_json, document, ("Dry run: " if options["dry_run"] else "") + _summary(report))
    if report.added and not options["publish"] and not options["dry_run"]:
        tell("New documents are drafts, which search does not see. Publish them with: pgfresh publish --all")
    return report


def _summary(report: IngestReport) -> str:
    names = ("added", "changed", "unchanged", "removed", "failed", "published")
    documents = ", ".join(f"{getattr(report, name):,} {name}" for name in names)
    reasons = ", ".join(f"{times:,} {reason}" for reason, times in report.summary_misses.items())
    summaries = f"; {report.summarized:,} summarised ({reasons})" if report.summarized else ""
    summary = f"{documents}; {count(report.embedded, 'chunk')} embedded{summaries}."
    if files := {problem.file for problem in report.partly_read}:
        summary += f" {count(len(files), 'file')} partly read."
    if report.skipped:
        kinds = ", ".join(f"{times:,} {suffix}" for suffix, times in report.skipped.most_common())
        summary += f" {count(report.skipped.total(), 'file')} skipped: {kinds}."
    return summary


@command()
@click.argument("keys", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Publish every draft.")
async def publish(call: Invocation, keys: tuple[str, ...], everything: bool) -> None:
    """Let search see these documents."""
    if bool(keys) == everything:
        raise click.UsageError("Give the documents' keys, or --all.")
    async with call.knowledge_base() as kb:
        if everything:
            async with runtime_of(kb).writing() as connection:
                changed = await entities.set_status(connection, None, "published", was=["draft"])
        else:
            changed = await kb.publish(*keys)
    result(call.as_json, {"published": changed}, f"Published {count(changed, 'document')}.")


@command()
@click.argument("keys", nargs=-1, required=True)
@click.option("--archive", is_flag=True, help="Archive them, so that `ingest --publish` leaves them alone.")
async def unpublish(call: Invocation, keys: tuple[str, ...], archive: bool) -> None:
    """Hide these documents from search."""
    async with call.knowledge_base() as kb:
        changed = await kb.unpublish(*keys, archive=archive)
    result(call.as_json, {"unpublished": changed}, f"Unpublished {count(changed, 'document')}.")


COMMANDS = [ingest, publish, unpublish]
