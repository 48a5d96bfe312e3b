"""Commands that set a database up, and check it."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from db_triggers import doctor as checks
from db_triggers.connect import open_psycopg
from db_triggers.doctor import Check
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.names import TableName
from db_triggers.watches.installation import Connection
from retrieval import migrate as migrations
from retrieval.apps.cli.common import Invocation, command, start_local_server
from retrieval.apps.cli.output import count, one_line, progress_bar, result, show, tell
from retrieval.apps.demo import run_demo
from retrieval.apps.local_postgres import default_server
from retrieval.graph import schema as graph_schema
from retrieval.repo import language
from retrieval.repo.indexing import SLEEPING_TRIGGERS
from retrieval.repo.vectors import NO_PGVECTOR
from retrieval.schema import WATCHES
from retrieval.sources.doctor import check_sources

_NEEDED = (*WATCHES, *graph_schema.WATCHES)


@command(database=False, json=False)
def demo(call: Invocation) -> None:
    """Show four processes following plain SQL, on a throwaway server."""
    run_demo(call.configured, show)


@command()
def migrate(call: Invocation) -> None:
    """Create or upgrade the knowledge base's tables, and index again what is out of date."""
    with _indexing_bar() as progress:
        before, after, indexed = migrations.upgrade(call.url, advise=tell, progress=progress)
    text = f"The database is {'already' if before == after else 'now'} at revision {after}."
    result(call.as_json, {"revision": after, "changed": before != after}, text + _indexed(indexed))


@command("language")
@click.argument("name", required=False)
def set_language(call: Invocation, name: str | None) -> None:
    """Show the language that words are stemmed in, or set it to NAME and index again.

    Search keeps answering meanwhile, and nothing is embedded again. If it is interrupted, run it again.
    """
    with open_psycopg(Dsn.parse(call.url)) as connection:
        indexed = 0
        if name is not None:
            language.choose(connection, name)
            with _indexing_bar() as progress:
                indexed = language.index_again(connection, progress)
        current, available = language.current(connection), language.available(connection)
    choices = f" This server has: {', '.join(available)}." if name is None else ""
    result(
        call.as_json,
        {"language": current, "indexed": indexed, "available": available},
        f"The language is {current}.{_indexed(indexed)}{choices}",
    )


@contextmanager
def _indexing_bar() -> Iterator[language.Progress]:
    with progress_bar("Indexing", 0, " chunks") as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance


def _indexed(chunks: int) -> str:
    return f" Indexed {count(chunks, 'chunk')} again." if chunks else ""


@command()
@click.argument("tables", nargs=-1)
def doctor(call: Invocation, tables: tuple[str, ...]) -> bool:
    """Check the connection, delivery, every watch and the schema.

    Name TABLES to check that they, too, can be cached.
    """
    found = list(_examine(call, [TableName.parse(table) for table in tables]))
    healthy = all(check.status != "failed" for check in found)
    width = max(len(check.name) for check in found)
    result(
        call.as_json,
        {"ok": healthy, "checks": [check._asdict() for check in found]},
        "\n".join(f"{c.status:<8} {c.name:<{width}}  {one_line(c.detail)}" for c in found),
    )
    return healthy


def _examine(call: Invocation, tables: list[TableName]) -> Iterator[Check]:
    try:
        dsn, listener = Dsn.parse(call.url), Dsn.parse(call.listener_url)
        connection = open_psycopg(dsn)
    except PgfreshError as error:
        yield Check("connection", "failed", str(error))
        return
    with connection:
        version = connection.info.server_version // 10_000
        if version < migrations.MIN_SERVER_VERSION:
            yield Check("connection", "failed", f"PostgreSQL {version} is too old. Upgrade to 14 or later.")
            return
        yield Check("connection", "ok", f"PostgreSQL {version}, {dsn}.")
        server = list(checks.check_server(connection, listener))
        yield from server
        yield from checks.check_log(connection)
        revision = migrations.revision(call.url)
        watches = checks.check_watches(
            connection, tables, _NEEDED if revision else (), pooled=checks.POOLED in server
        )
        yield from watches
        if revision:
            yield _check_indexing(connection)
        if revision == migrations.revisions()[0]:
            yield _check_language(connection)
            yield from check_sources(connection)
        yield _check_migrations(revision, watching=bool(watches))
        yield _check_pgvector(
            connection, needed=bool(revision) and call.settings.retrieval_embedding_model != "none"
        )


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


def _check_migrations(revision: str | None, *, watching: bool) -> Check:
    known = migrations.revisions()
    if revision == known[0]:
        return Check("migrations", "ok", f"At revision {revision}.")
    if revision in known:
        return Check("migrations", "failed", f"At revision {revision}, not {known[0]}. Run: pgfresh migrate")
    if revision:
        return Check("migrations", "failed", f"Revision {revision} is from a newer pgfresh. Upgrade pgfresh.")
    if watching:
        return Check("migrations", "ok", "There is no knowledge base. To have one, run: pgfresh migrate")
    advice = "Nothing is watched. Run `pgfresh migrate` for search, or `pgfresh install TABLE` for @cached."
    return Check("migrations", "failed", advice)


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


@click.group()
def db() -> None:
    """Manage the private local server."""


@command(database=False)
def start(call: Invocation) -> None:
    """Start it if need be, and print its URL."""
    started = start_local_server()
    result(call.as_json, {"url": started}, started)


@command(database=False)
def stop(call: Invocation) -> None:
    """Stop it. Its data stays."""
    server = default_server(report=tell)
    running = server.running
    if running:
        server.stop()
    result(call.as_json, {"stopped": running}, "Stopped." if running else "It was not running.")


db.add_command(start)
db.add_command(stop)
db.add_command(start, "url")

COMMANDS = [demo, migrate, set_language, doctor, db]
