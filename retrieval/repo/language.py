"""The language of the word index, and indexing again what another language or server version made."""

import time
from collections.abc import Callable
from typing import Any

import psycopg

from db_triggers.errors import InputError, UnavailableError
from db_triggers.listener.payload import CHANNEL
from retrieval.repo import sql, statistics

Connection = psycopg.Connection[tuple[Any, ...]]
# Told how many chunks are done, and of how many.
Progress = Callable[[int, int], object]

# Each batch is committed on its own, so a writer waits for one batch at most, and a crash loses one.
BATCH = 100
# How long to keep coming back for chunks that other transactions have locked.
PATIENCE = 30.0

_OUTDATED = (
    "(p.language, p.server_version) IS DISTINCT FROM ((SELECT kb_current_language()), kb_server_version())"
)
_LANGUAGES = (
    "SELECT cfgname::text FROM pg_ts_config WHERE cfgnamespace = 'pg_catalog'::regnamespace ORDER BY 1"
)


def current(connection: Connection) -> str:
    [(language,)] = connection.execute("SELECT kb_current_language()")
    return str(language)


def available(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute(_LANGUAGES)]


def choose(connection: Connection, language: str) -> None:
    """Sets the language for what is written from now on. Follow it with `index_again`."""
    known, name = available(connection), language.strip().lower()
    if name not in known:
        raise InputError(
            f"This server has no stemmer for {language!r:.40}. Choose one of: {', '.join(known)}. "
            "With simple, words match whole. Scripts without spaces, such as Chinese and Thai, need none."
        )
    with connection.transaction():
        connection.execute(
            "INSERT INTO kb_language (language) VALUES (%s) "
            "ON CONFLICT (only_row) DO UPDATE SET language = excluded.language",
            [name],
        )
        connection.execute(f"NOTIFY {CHANNEL}")


def count_outdated(connection: Connection) -> int:
    [(count,)] = connection.execute(
        f"SELECT count(*) FROM kb_passage p JOIN kb_chunk c ON c.id = p.chunk_id WHERE {_OUTDATED}"
    )
    return int(count)


def index_again(connection: Connection, progress: Progress | None = None) -> int:
    """Returns how many chunks it indexed. Search and writes go on meanwhile, and so may another such run."""
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    done, give_up_at = 0, time.monotonic() + PATIENCE
    while due := count_outdated(connection):
        total, after = done + due, None
        while chunks := _next_batch(connection, after):
            done, after = done + len(chunks), max(chunks)
            give_up_at = time.monotonic() + PATIENCE
            if progress:
                progress(done, total)
        if done < total:
            if time.monotonic() > give_up_at:
                raise UnavailableError(
                    f"{total - done:,} chunks are locked by another transaction, and keep their old terms. "
                    "Once it has ended, run: pgfresh migrate"
                )
            time.sleep(0.2)
    if done:
        with connection.transaction():
            for statement in (statistics.TAKE_TURN, *statistics.REFRESH):
                connection.execute(statement)
        for statement in statistics.TIDY:
            connection.execute(statement)
    return done


def _next_batch(connection: Connection, after: int | None) -> list[int]:
    statement = sql.read("index_again").format(outdated=_OUTDATED)
    with connection.transaction():
        rows = connection.execute(statement, [-(2**63) if after is None else after + 1, BATCH]).fetchall()
        if rows:
            connection.execute(f"NOTIFY {CHANNEL}")  # passages have no watch of their own
    return [chunk for chunk, _ in rows]
