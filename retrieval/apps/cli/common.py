"""What search's commands share: settings, the local server, and outlasting a database that is away."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError

from db_triggers.errors import InputError, UnavailableError, first_line
from pgfresh.cli import running
from pgfresh.cli.output import tell
from retrieval.apps.local_postgres import default_server
from retrieval.knowledge_base import KnowledgeBase
from retrieval.models.protocols import ModelError
from retrieval.repo.errors import translated
from retrieval.settings import Settings


class Invocation(running.Invocation):
    @functools.cached_property
    def settings(self) -> Settings:
        """The settings, with this command's database."""
        settings = read_settings()
        settings.database_url = self.url
        settings.listener_database_url = None if self.listener_url == self.url else self.listener_url
        return settings

    def knowledge_base(self) -> KnowledgeBase:
        """A knowledge base that caches no results, since a command ends before it could get a hit."""
        return KnowledgeBase(self.settings.model_copy(update={"retrieval_cache_enabled": False}))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            with super().explaining(), translated():
                yield
        except DBAPIError as error:
            raise running.unforeseen(error.orig or error) from None


class _LocalByDefault(Invocation):
    database_help = "The database. Default: DATABASE_URL, else a private local server."

    def fallback_url(self) -> str:
        return start_local_server()


command = functools.partial(running.command, invocation=_LocalByDefault)
# For commands that act on the user's own tables, which a server that has just been made cannot have.
table_command = functools.partial(running.command, invocation=Invocation)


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


def read_settings() -> Settings:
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
