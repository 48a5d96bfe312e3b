"""Commands that set a database up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import click

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.watches.installation import install
from db_triggers.watches.watch import Via
from pgfresh.cli.output import count, result, show, tell
from retrieval import migrate as migrations
from retrieval.apps.cli.common import Invocation, command, read_settings, start_local_server
from retrieval.apps.cli.doctor import WATCHES
from retrieval.apps.cli.output import progress_bar
from retrieval.apps.demo import run_demo
from retrieval.apps.local_postgres import default_server
from retrieval.repo import language
from retrieval.schema import QUEUE


@command(database=False, json=False)
def demo(call: Invocation) -> None:
    """Show four processes' caches staying fresh while plain SQL changes the data, on a throwaway server."""
    run_demo(read_settings(), show)


@command()
@click.option(
    "--via",
    type=click.Choice(["notify", "log"]),
    help="Change how the tables report their writes. With the log, search is cached behind a pooler too.",
)
def migrate(call: Invocation, via: Via | None) -> None:
    """Create or upgrade the knowledge base's tables, and index again what is out of date."""
    with _indexing_bar() as progress:
        before, after, indexed = migrations.upgrade(call.url, advise=tell, progress=progress)
    text = f"The database is {'already' if before == after else 'now'} at revision {after}."
    if via:
        with open_psycopg(Dsn.parse(call.url)) as connection:
            for watch in WATCHES:
                # The sources' queue stays on the log, where a write to it does not hold up other commits.
                if via == "log" or watch != QUEUE:
                    install(connection, replace(watch, via=via), replace=True)
        text += f" Its tables report their writes via {via}."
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

COMMANDS = [demo, migrate, set_language, db]
