"""Runs the migrations, from a checkout or from an installed wheel."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pgfresh.extras import require_extra

require_extra("search", "Search")

from alembic import command, op
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError

from db_triggers.connect import MIN_SERVER_VERSION, open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import InputError, PgfreshError
from db_triggers.watches.installation import Installer
from retrieval.repo import language
from retrieval.repo.errors import TABLE_IN_USE, translated
from retrieval.repo.vectors import HAS_HNSW, NO_HNSW, NO_PGVECTOR, STORED_MODELS, index_sql

__all__ = ["include_name"]

VERSION_TABLE = "pgfresh_version"
TABLES = frozenset(
    """
    kb_blocked kb_chunk kb_derived kb_document kb_entity kb_gap kb_language kb_link kb_ordinal kb_passage
    kb_plan kb_posting_block kb_recent_posting kb_source kb_source_queue kb_source_seal kb_statistics
    kb_summary kb_term kb_triple kb_vector pgfresh_version
    """.split()
)
_ADVISORY_LOCK = int.from_bytes(b"pgfreshM")
LOCK_ATTEMPTS = 60  # one a second

_PACKAGED = Path(__file__).with_name("_migrations")
FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1] / "migrations"


class Upgrade(NamedTuple):
    before: str | None
    after: str
    indexed: int
    """How many chunks were indexed again."""


def upgrade(url: str, *, advise: Callable[[str], None], progress: language.Progress | None = None) -> Upgrade:
    """Commits each revision by itself, so that search does not wait on one's locks while the next runs."""
    known = revisions()
    found: list[str | None] = []
    while known[0] not in found:
        with migrating(url) as connection:
            found.append(current := _revision(connection))
            if current is not None and current not in known:
                raise PgfreshError(
                    f"The database is at revision {current}, from a newer pgfresh. Upgrade pgfresh."
                )
            target = known[max(known.index(current) - 1, 0) if current else 0]
            config = _config()
            config.attributes["connection"] = connection
            config.attributes["advise"] = advise
            # It may wait or build for long, so it has the last round, which holds no revision's locks.
            config.attributes["dense_search"] = current == known[0]
            command.upgrade(config, target)
    with translated(), open_psycopg(Dsn.parse(url)) as plain:
        Installer.over_psycopg(plain).renew(advise)
    return Upgrade(found[0], known[0], index_again(url, progress))


def index_again(url: str, progress: language.Progress | None = None) -> int:
    """Follows the migrations' own transaction, whose locks would keep search waiting all the while."""
    with translated(), open_psycopg(Dsn.parse(url)) as connection:
        return language.index_again(connection, progress)


def revision(url: str) -> str | None:
    """`None` if the database has no knowledge base."""
    with _connected(url) as connection:
        return _revision(connection)


def revisions() -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config


def _revision(connection: Connection) -> str | None:
    return MigrationContext.configure(
        connection, opts={"version_table": VERSION_TABLE}
    ).get_current_revision()


@contextmanager
def _connected(url: str) -> Iterator[Connection]:
    dsn = Dsn.parse(url)
    engine = create_engine(
        "postgresql+psycopg://", creator=lambda: open_psycopg(dsn, autocommit=False), poolclass=NullPool
    )
    with translated(), engine.begin() as connection:
        yield connection


@contextmanager
def migrating(url: str) -> Iterator[Connection]:
    """One transaction, taken in turn by processes that migrate at once."""
    with _connected(url) as connection:
        # A migration that has waited for a lock must see what was written meanwhile.
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
        if int(connection.scalar(text("SHOW server_version_num"))) < MIN_SERVER_VERSION * 10_000:
            raise InputError(f"pgfresh needs PostgreSQL {MIN_SERVER_VERSION} or later. Upgrade the server.")
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise InputError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
        yield connection


def include_name(name: str | None, kind: str, parents: Mapping[str, str | None]) -> bool:
    """For `context.configure` in your own Alembic setup, whose autogenerate then leaves our tables alone."""
    if kind == "schema":
        return name != "pgfresh_log"
    return kind != "table" or name not in TABLES


def run_script(name: str, **blanks: object) -> None:
    """For use inside a migration. `blanks` fill the script's `{names}`."""
    script = (FOLDER / "sql" / name).read_text(encoding="utf-8")
    op.execute((script.format(**blanks) if blanks else script).rstrip(";\n").replace(":", r"\:"))


def lock(table: str, mode: str = "ACCESS EXCLUSIVE") -> None:
    """For use inside a migration, before it changes a table that is in use."""
    run_script("lock.sql", table=table, mode=mode, attempts=LOCK_ATTEMPTS, state=TABLE_IN_USE)


@contextmanager
def pinned_search_path() -> Iterator[None]:
    """For functions that keep the path they were made with, so that no temporary table can pass for ours."""
    op.execute("SELECT set_config('pgfresh.search_path', current_setting('search_path'), true)")
    op.execute("SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true)")
    yield
    op.execute("SELECT set_config('search_path', current_setting('pgfresh.search_path'), true)")


def enable_dense_search(connection: Connection) -> str | None:
    """Adds pgvector and its indexes where it may, or says what to do."""
    if connection.scalar(text("SELECT to_regtype('vector')")) is None:
        if not connection.scalar(text("SELECT true FROM pg_available_extensions WHERE name = 'vector'")):
            return f"{NO_PGVECTOR} Its package must be installed on the server first."
        if schema := connection.scalar(
            text("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'")
        ):
            return (
                f"Search is by words only, as pgvector is in the schema {schema}. Add it to the search_path."
            )
        try:
            with connection.begin_nested():
                connection.execute(text("CREATE EXTENSION vector"))
        except DBAPIError:
            return NO_PGVECTOR
        connection.execute(text("NOTIFY kb_published"))
    for model, dimensions in connection.execute(text(STORED_MODELS)).all():
        if not connection.scalar(text(HAS_HNSW)):
            return NO_HNSW
        for statement in index_sql(model, dimensions):
            connection.execute(text(statement))
    return None
