"""Counts the searches that found no answer, on a connection of our own."""

import logging
from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import text

from db_triggers import fork
from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError, first_line
from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Signal, new_signal
from db_triggers.threads import OsLock, OsThread, block_on
from retrieval.repo.engine import Executor

logger = logging.getLogger("pgfresh")

MAX_GAPS = 10_000
# How long a search waits for its gap to be written.
PATIENCE = 1.0
# How long gaps that nobody waits for are collected, so that many hits share one write.
LINGER = 0.05

_COUNT = """
    INSERT INTO kb_gap (query_text, count) SELECT * FROM unnest(%s::text[], %s::bigint[]) ORDER BY 1
    ON CONFLICT (kb_hash(query_text)) DO UPDATE SET count = kb_gap.count + excluded.count, last_seen = now()
    RETURNING xmax = 0
"""
_TRIM = """
    DELETE FROM kb_gap WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM kb_gap
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM kb_gap ORDER BY last_seen DESC OFFSET %s))
        FOR UPDATE SKIP LOCKED))
"""


class Gap(NamedTuple):
    query_text: str
    times: int
    last_seen: datetime


async def most_asked(executor: Executor, limit: int) -> list[Gap]:
    rows = await executor.execute(
        text("SELECT query_text, count, last_seen FROM kb_gap ORDER BY 2 DESC, 3 DESC LIMIT :limit"),
        {"limit": limit},
    )
    return [Gap(*row) for row in rows]


def _wait_for(thread: OsThread | None) -> None:
    while thread is not None and not thread.join(PATIENCE):
        pass


class GapRecorder:
    """One connection serves every event loop. Gaps that come together are written together, on a thread."""

    def __init__(self, dsn: Dsn) -> None:
        self._dsn = dsn
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None
        self._failing = False
        self._after_fork()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        if self._connection is not None and not self._connection.closed:
            fork.abandon(self._connection, [self._connection.fileno()])
        self._connection = None
        self._lock = OsLock()
        self._pending: Counter[str] = Counter()
        self._thread: OsThread | None = None

    async def record(self, query_text: str, *, wait: bool) -> None:
        with self._lock:
            if len(self._pending) >= MAX_GAPS:
                return
            if not self._pending:
                self._written, self._awaited = new_signal(), new_signal()
                flush = partial(self._flush, self._thread, self._written, self._awaited)
                self._thread = OsThread("pgfresh gaps", flush)
            self._pending[query_text] += 1
            written = self._written
            if wait and not self._awaited.done():
                self._awaited.set_result(None)
        if wait:
            await waiting.ASYNCIO.wait(written, PATIENCE)

    def close(self) -> None:
        """Waits for what is pending. The recorder can be used again."""
        _wait_for(self._thread)
        self._disconnect()

    def _flush(self, previous: OsThread | None, written: Signal, awaited: Signal) -> None:
        _wait_for(previous)  # they share the connection
        block_on(awaited, LINGER)
        with self._lock:
            batch, self._pending = self._pending, Counter()
        try:
            self._write(batch)
            self._failing = False
        except (psycopg.Error, PgfreshError) as error:
            self._disconnect()
            level = logging.DEBUG if self._failing else logging.WARNING
            logger.log(level, "Searches that find nothing are not being counted: %s", first_line(error))
            self._failing = True
        finally:
            written.set_result(None)

    def _write(self, batch: Counter[str]) -> None:
        connection = self._connect()
        with connection.transaction():
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                "SET LOCAL statement_timeout = '5s'; SET LOCAL synchronous_commit = off"
            )
            counted = connection.execute(_COUNT, [list(batch), list(batch.values())]).fetchall()
            if any(is_new for (is_new,) in counted):
                connection.execute(_TRIM, [MAX_GAPS])

    def _connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        if self._connection is not None:
            try:
                self._connection.execute("")  # the server may have restarted since the last gap
                return self._connection
            except psycopg.Error:
                self._disconnect()
        self._connection = open_psycopg(self._dsn)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
