"""Opens connections, and turns the drivers' failures into one line with a remedy."""

import ssl
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
import psycopg
from asyncpg.connection import connect  # Datadog traces the package's own name for it

from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError, PgfreshError, UnavailableError, first_line
from db_triggers.tracers import unwrapped

if TYPE_CHECKING:
    AsyncpgConnection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    AsyncpgConnection = asyncpg.Connection

MIN_SERVER_VERSION = 14

_REMEDIES = {
    "authentication failed": "Check the user and the password in the database URL.",
    "no password supplied": "Add the password to the database URL.",
    "pg_hba.conf": "Allow this user and host in pg_hba.conf, or check sslmode.",
    "certificate": "Check sslmode and sslrootcert in the database URL.",
    "rejected SSL": "Check sslmode in the database URL.",
    "does not support SSL": "Check sslmode in the database URL.",
    "does not exist": "Create it, or correct the database URL.",
}
_REMEDIES_BY_SQLSTATE = {
    "42501": "Connect as the owner, or grant this role what docs/how-to/cache/production.md lists.",
    "25006": "Connect to the primary.",
    "42P07": "Something else uses that name; use another schema or database.",
    "3F000": "Create the schema, or correct the search_path.",
    "53100": "Free some space on the server, and run this again.",
}
# After these, libpq goes on to the next host. After a wrong password, say, it does not.
_HOST_UNFIT = (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched)
_TLS_FILES = {"sslcert", "sslcrl", "sslkey", "sslrootcert"}


async def open_asyncpg(dsn: Dsn, *, application_name: str, **options: Any) -> AsyncpgConnection:
    """Tries the hosts itself, since asyncpg would let one that hangs use up the time for all."""
    dsn, failure = dsn.resolved(), None
    for attempt in dsn.attempts():
        try:
            arguments = attempt.asyncpg_arguments()
            arguments["server_settings"].setdefault("application_name", application_name)
            connection: AsyncpgConnection = await connect(**arguments, **options)
            return connection
        except _HOST_UNFIT as error:
            failure = error
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise _refusal(attempt, error) from None
    assert failure is not None
    raise _refusal(dsn, failure) from None


def open_psycopg(dsn: Dsn, *, autocommit: bool = True) -> psycopg.Connection[tuple[Any, ...]]:
    # psycopg applies the timeout to each host only if it sees the hosts, and it reads no service file.
    dsn = dsn.resolved()
    try:
        # Prepared statements break behind transaction poolers.
        opened = psycopg.connect(
            dsn.conninfo(),
            autocommit=autocommit,
            prepare_threshold=None,
            fallback_application_name="pgfresh",
            client_encoding="utf8",
        )
    except psycopg.Error as error:
        raise _refusal(dsn, error) from None
    # Without the proxy or the cursors of a tracer, as this is pgfresh's own traffic.
    connection: psycopg.Connection[tuple[Any, ...]] = unwrapped(opened)
    connection.cursor_factory = psycopg.cursor.Cursor
    if dsn.role:
        try:
            connection.execute(dsn.set_role().encode())
        except psycopg.Error as error:
            connection.close()
            raise _refusal(dsn, error) from None
    return connection


def with_remedy(error: BaseException, *, lost: bool = False) -> PgfreshError | None:
    """Our error for a statement that failed, if we know what helps. `lost` means a dead connection."""
    state = getattr(error, "sqlstate", None) or ""
    message = first_line(error.__cause__ or error)
    if state in _REMEDIES_BY_SQLSTATE:
        return PgfreshError(f"The database refused: {message}. {_REMEDIES_BY_SQLSTATE[state]}")
    broken = isinstance(error, ConnectionError) or (isinstance(error, psycopg.OperationalError) and not state)
    if lost or broken or state.startswith(("08", "57P")):
        return UnavailableError(
            f"The connection to the database failed ({message}). Try again once the server is up."
        )
    return None


def _refusal(dsn: Dsn, error: Exception) -> UnavailableError:
    cause = "timed out" if isinstance(error, TimeoutError) else first_line(error)
    cause = " ".join(cause.rpartition("failed: ")[2].removeprefix("FATAL:").split())
    message = f"Cannot connect to {dsn}: {cause}."
    unverified = isinstance(error, ssl.SSLError) or "rejected SSL" in cause
    if unverified and dsn.options.get("channel_binding") == "require":
        return MisconfiguredError(
            f"{message} asyncpg cannot enforce channel_binding=require, and verifies the server "
            "instead. Give sslrootcert the server's certificate authority."
        )
    if isinstance(error, FileNotFoundError) and (files := sorted(_TLS_FILES & dsn.options.keys())):
        return MisconfiguredError(f"{message} Check {' and '.join(files)} in the database URL.")
    for symptom, remedy in _REMEDIES.items():
        if symptom in str(error):
            return MisconfiguredError(f"{message} {remedy}")
    return UnavailableError(f"{message} Start the server, or correct the database URL.")
