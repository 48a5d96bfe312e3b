"""Turns the drivers' errors into ours, each with its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg
import psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from db_triggers.connect import with_remedy
from db_triggers.errors import PgfreshError, UnavailableError, first_line

_MISSING = {"42P01", "42883", "42703"}  # table, function, column
TABLE_IN_USE = "KB001"  # raised by migrations
_REMEDIES = {
    TABLE_IN_USE: "Run it again when that transaction has ended.",
    "42501": "Connect as the owner, or grant this role what docs/how-to/search/production.md lists.",
}


@contextmanager
def translated() -> Iterator[None]:
    """Errors that callers retry on, such as a failed serialization, pass as they are."""
    try:
        yield
    except PoolTimeoutError:
        raise UnavailableError("Every pooled connection stayed busy. Run fewer searches at once.") from None
    except (DBAPIError, psycopg.Error, asyncpg.PostgresError, ConnectionError) as error:
        cause = getattr(error, "orig", None) or error
        state = getattr(cause, "sqlstate", None) or ""
        message = first_line(cause.__cause__ or cause)
        if state in _MISSING and "kb_" in message:
            raise PgfreshError(
                f"The knowledge base's schema is missing or out of date ({message}). Run: pgfresh migrate"
            ) from None
        if state in _REMEDIES:
            raise PgfreshError(f"The database refused: {message}. {_REMEDIES[state]}") from None
        if ours := with_remedy(cause, lost=getattr(error, "connection_invalidated", False)):
            raise ours from None
        raise
