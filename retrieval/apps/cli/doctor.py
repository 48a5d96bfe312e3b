"""The checks that `pgfresh doctor` adds for a database that has a knowledge base."""

from collections.abc import Iterator

from db_triggers.doctor import Check
from db_triggers.names import TableName
from db_triggers.watches.installation import Connection, inspect
from pgfresh.cli.output import count
from retrieval import migrate, schema
from retrieval.apps.cli.common import read_settings
from retrieval.graph import schema as graph_schema
from retrieval.repo import language
from retrieval.repo.indexing import SLEEPING_TRIGGERS
from retrieval.repo.vectors import NO_PGVECTOR
from retrieval.sources.doctor import check_sources

WATCHES = (*schema.WATCHES, *graph_schema.WATCHES)


def check_knowledge_base(url: str, connection: Connection, *, is_notified: bool) -> Iterator[Check]:
    """`is_notified` tells whether notifications reach the listener."""
    revision = migrate.revision(url)
    if not is_notified and _needs_notifications(connection):
        yield Check(
            "search cache",
            "warning",
            "Search works, but is not cached. Set LISTENER_DATABASE_URL to a direct URL of the primary, or "
            "run: pgfresh migrate --via log",
        )
    yield _check_indexing(connection)
    if revision == migrate.revisions()[0]:
        yield _check_language(connection)
        yield from check_sources(connection)
    yield _check_migrations(revision)
    yield _check_pgvector(connection, needed=read_settings().retrieval_embedding_model != "none")


def _needs_notifications(connection: Connection) -> bool:
    families = inspect(connection, [TableName.parse(watch.table) for watch in WATCHES])
    return any(table.watch and table.watch.via == "notify" for family in families for table in family)


def _check_indexing(connection: Connection) -> Check:
    mends = [statement for (statement,) in connection.execute(SLEEPING_TRIGGERS)]
    if not mends:
        return Check("indexing", "ok", "Chunks are indexed as they are written.")
    return Check(
        "indexing", "failed", f"Chunks may go unindexed. Run `{' '.join(mends)}`, then `pgfresh embed`."
    )


def _check_language(connection: Connection) -> Check:
    current = language.current(connection)
    if current not in language.available(connection):
        advice = f"This server has no stemmer for {current}. Choose another with `pgfresh language`."
        return Check("language", "failed", advice)
    if outdated := language.count_outdated(connection):
        return Check(
            "language",
            "failed",
            f"The index of {count(outdated, 'chunk')} was built for another language or version of "
            "PostgreSQL, whose stems may differ, so search can miss words. Run: pgfresh migrate",
        )
    return Check("language", "ok", f"Words are stemmed as {current}.")


def _check_migrations(revision: str | None) -> Check:
    known = migrate.revisions()
    if revision == known[0]:
        return Check("migrations", "ok", f"At revision {revision}.")
    if revision in known:
        return Check("migrations", "failed", f"At revision {revision}, not {known[0]}. Run: pgfresh migrate")
    if revision:
        return Check("migrations", "failed", f"Revision {revision} is from a newer pgfresh. Upgrade pgfresh.")
    return Check(
        "migrations", "failed", "No revision is recorded in the current schema. Run: pgfresh migrate"
    )


def _check_pgvector(connection: Connection, *, needed: bool) -> Check:
    found = connection.execute(
        "SELECT extversion FROM pg_extension WHERE extname = 'vector' AND to_regtype('vector') IS NOT NULL"
    ).fetchone()
    if found:
        return Check("pgvector", "ok", f"Version {found[0]}.")
    return (
        Check("pgvector", "warning", NO_PGVECTOR)
        if needed
        else Check("pgvector", "ok", "Absent, and not needed.")
    )
