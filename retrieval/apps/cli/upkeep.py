"""Commands that keep derived values in step with the documents."""

import time

import click

from db_triggers.errors import InputError, PgfreshError
from pgfresh.cli.output import count, result, tell
from retrieval.apps.cli.common import Invocation, Retry, command
from retrieval.apps.cli.output import progress_bar
from retrieval.ingest.embedding import Embedding
from retrieval.ingest.following import chunk_changes
from retrieval.repo import derived, statistics, vectors
from retrieval.repo.engine import transaction
from retrieval.repo.indexing import repair_index
from retrieval.runtime import Runtime, runtime_of

# A repair reads every chunk, so --follow does not make one at each wake.
REPAIR_SECONDS = 300


@command()
@click.option("--follow", is_flag=True, help="Keep running, and embed chunks as they are written.")
async def embed(call: Invocation, follow: bool) -> None:
    """Give vectors to chunks that have none, such as those written in SQL.

    It also repairs the word index, and refreshes the corpus statistics when they are due.
    Several can run at once.
    """
    async with call.knowledge_base() as kb:
        runtime = runtime_of(kb)
        embedder = runtime.passage_embedder
        async with transaction(runtime.engine) as connection:
            if embedder is None:
                tell("RETRIEVAL_EMBEDDING_MODEL is none, so only the corpus statistics are kept.")
            elif not await vectors.has_pgvector(connection):
                raise PgfreshError(vectors.NO_PGVECTOR)
        if not follow:
            await _repair(runtime)
            _report(call, await _embed_once(runtime))
            return
        retry, repair_at = Retry(), 0.0
        async for _ in chunk_changes(runtime.feed, retry=retry.due):
            with retry.attempt():
                if time.monotonic() >= repair_at:
                    await _repair(runtime)
                    repair_at = time.monotonic() + REPAIR_SECONDS
                if embedded := await _embed_once(runtime):
                    _report(call, embedded)


async def _repair(runtime: Runtime) -> None:
    if repaired := await repair_index(runtime.engine):
        tell(f"Indexed {count(repaired, 'chunk')} again.")


async def _embed_once(runtime: Runtime) -> int:
    embedder = runtime.passage_embedder
    await statistics.refresh_if_due(runtime.engine)
    if embedder is None:
        return 0
    embedding = Embedding(runtime.engine, embedder)
    if due := await embedding.count_pending():
        with progress_bar("Embedding", due, " chunks") as bar:
            await embedding.catch_up(bar.update)
    if note := await embedding.index():
        tell(note)
    return embedding.embedded


def _report(call: Invocation, embedded: int) -> None:
    result(call.as_json, {"embedded": embedded}, f"Embedded {count(embedded, 'chunk')}.")


@command()
@click.option(
    "--unused-days",
    type=click.IntRange(0, 36_500),
    default=30,
    show_default=True,
    help="Also remove derived values that were not used for this long.",
)
@click.option("--kind", help="Instead, remove all of one kind: summary, links, your own, or unused vectors.")
@click.option("--model", metavar="NAME", help="Instead, remove the vectors of a model that you have retired.")
@click.option("--dry-run", is_flag=True, help="Count, and remove nothing.")
async def prune(
    call: Invocation, unused_days: int, kind: str | None, model: str | None, dry_run: bool
) -> None:
    """Remove derived values that no document needs. A vector that is in use always stays."""
    if kind and model:
        raise click.UsageError("Give --kind or --model, not both.")
    async with call.knowledge_base() as kb, transaction(runtime_of(kb).engine) as connection:
        embedder = runtime_of(kb).passage_embedder
        if model:
            if embedder and model in (embedder.name, call.settings.retrieval_embedding_model):
                raise InputError(f"{model} is the model in use. Change RETRIEVAL_EMBEDDING_MODEL first.")
            removed = {"vectors": await derived.prune_model(connection, model)}
        elif kind == "vectors":
            removed = {kind: await derived.prune_vectors(connection)}
        elif kind:
            removed = {kind: await derived.prune_kind(connection, kind)}
        else:
            removed = await derived.prune_unneeded(connection, unused_days)
        if dry_run:
            await connection.rollback()
    counts = ", ".join(f"{name}: {number:,}" for name, number in removed.items())
    result(call.as_json, {"removed": removed}, f"{'Would remove' if dry_run else 'Removed'} {counts}.")


COMMANDS = [embed, prune]
