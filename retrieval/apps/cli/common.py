"""What every command shares: finding the database, and failing in one line."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import asyncpg
import click
import psycopg
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError, PgfreshError, UnavailableError, first_line
from retrieval.apps.cli.output import DATABASE_HELP, show_json, tell
from retrieval.apps.local_postgres import default_server
from retrieval.knowledge_base import KnowledgeBase
from retrieval.models.protocols import ModelError
from retrieval.repo.errors import translated
from retrieval.settings import Settings, require_url

Command = Callable[..., Any]


@dataclass
class Invocation:
    given_url: str | None
    as_json: bool

    @property
    def configured(self) -> Settings:
        return _read_settings()

    @functools.cached_property
    def settings(self) -> Settings:
        """The settings, with a database URL. If none is configured, this starts the local server."""
        settings = self.configured
        if self.given_url is not None:
            if self.given_url != settings.database_url and settings.database_url:
                settings.listener_database_url = None  # it belongs to the other database
            Dsn.parse(self.given_url)
            settings.database_url = self.given_url
        elif not settings.database_url:
            settings.database_url = start_local_server()
        return settings

    @property
    def url(self) -> str:
        return require_url(self.settings)

    @property
    def listener_url(self) -> str:
        return self.settings.listener_database_url or self.url

    def knowledge_base(self) -> KnowledgeBase:
        """A knowledge base that caches no results, since a command ends before it could get a hit."""
        return KnowledgeBase(self.settings.model_copy(update={"retrieval_cache_enabled": False}))


class Retry:
    """Keeps a command that follows changes alive while the database or a model is away."""

    def __init__(self) -> None:
        self._failing = False

    def due(self) -> bool:
        return self._failing

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except (UnavailableError, ModelError) as error:
            if not self._failing:
                tell(f"{error} This keeps trying.")
            self._failing = True
        else:
            self._failing = False


def start_local_server() -> str:
    """Starts the local server and returns its URL. No other database is migrated automatically."""
    from retrieval import migrate  # Alembic is slow to import

    url = default_server(report=tell).start()
    if migrate.revision(url) != migrate.revisions()[0]:
        migrate.upgrade(url, advise=tell)
    return url


def _read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]).upper()
        raise InputError(
            f"{name} is not valid ({first['msg']}). Correct it in the environment or .env."
        ) from None
    except (OSError, UnicodeError) as error:
        raise InputError(f".env cannot be read ({first_line(error)}). Save it as UTF-8.") from None


def command(
    name: str | None = None, *, database: bool = True, json: bool = True
) -> Callable[[Command], click.Command]:
    """Makes a command of a sync or async function whose first argument is an `Invocation`."""

    def decorate(function: Command) -> click.Command:
        @functools.wraps(function)
        def run(database_url: str | None = None, as_json: bool = False, **options: Any) -> None:
            context = click.get_current_context()
            if database_url is None:
                database_url = context.find_root().params.get("database_url")
            try:
                with translated():
                    outcome = function(Invocation(database_url, as_json), **options)
                    succeeded = asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
            except (PgfreshError, DBAPIError, psycopg.Error, asyncpg.PostgresError) as error:
                message = explain(error)
                tell(f"pgfresh: {message}")
                if as_json:
                    show_json({"error": message})
                succeeded = False
            if succeeded is False:
                context.exit(1)

        made = click.command(name)(run)
        if database:
            made.params.append(click.Option(["--database-url"], metavar="URL", help=DATABASE_HELP))
        if json:
            made.params.append(
                click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document.")
            )
        return made

    return decorate


def explain(error: Exception) -> str:
    if isinstance(error, PgfreshError):
        return str(error)
    cause = first_line(getattr(error, "orig", None) or error)
    return f"The database reported: {cause}. Run this again, and if it persists, run `pgfresh doctor`."
