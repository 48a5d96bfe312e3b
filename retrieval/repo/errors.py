"""Turns the drivers' errors into ours, each with its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg
import psycopg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from db_triggers.errors import PgfreshError, UnavailableError, first_line

_MISSING = {"42P01", "42883", "42703"}  # table, function, column
_REMEDIES = {
    "42501": "Connect as the owner, or grant this role what docs/operations.md lists.",
    "25006": "Connect to the primary.",
    "42P07": "Something else uses that name; use another schema or database.",
    "3F000": "Create the schema, or correct the search_path.",
    "53100": "Free some space on the server, and run this again.",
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
        lost = isinstance(cause, ConnectionError) or getattr(error, "connection_invalidated", False)
        if (
            lost
            or state.startswith(("08", "57P"))
            or (isinstance(cause, psycopg.OperationalError) and not state)
        ):
            raise UnavailableError(
                f"The connection to the database failed ({message}). Try again once the server is up."
            ) from None
        raise
