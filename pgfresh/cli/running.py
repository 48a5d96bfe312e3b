"""What every command shares: finding the database, and failing in one line."""

import asyncio
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import asyncpg
import click
import psycopg
from dotenv import dotenv_values

from db_triggers.connect import with_remedy
from db_triggers.dsn import Dsn
from db_triggers.errors import InputError, PgfreshError, first_line
from pgfresh.cli.output import show_json, tell

Command = Callable[..., Any]


@dataclass
class Invocation:
    """One run of a command. Search's commands extend it."""

    given_url: str | None
    as_json: bool

    database_help: ClassVar[str] = "The database. Default: DATABASE_URL, from the environment or .env."

    @functools.cached_property
    def url(self) -> str:
        if self.given_url is None:
            return _variable("DATABASE_URL") or self.fallback_url()
        Dsn.parse(self.given_url)
        return self.given_url

    @property
    def listener_url(self) -> str:
        if self.given_url is not None and _variable("DATABASE_URL") not in (None, self.given_url):
            return self.url  # LISTENER_DATABASE_URL belongs to the other database
        return _variable("LISTENER_DATABASE_URL") or self.url

    def fallback_url(self) -> str:
        raise InputError("No database is configured. Set DATABASE_URL, or give --database-url.")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns the drivers' errors into ours."""
        try:
            yield
        except (psycopg.Error, asyncpg.PostgresError, ConnectionError) as error:
            raise with_remedy(error) or unforeseen(error) from None


def _variable(name: str) -> str | None:
    """From the environment, else `.env`, in any case of letters: as search's `Settings` reads it."""
    try:
        saved = dotenv_values(".env", encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f".env cannot be read ({first_line(error)}). Save it as UTF-8.") from None
    return {key.upper(): value for key, value in [*saved.items(), *os.environ.items()] if value}.get(name)


def command(
    name: str | None = None,
    *,
    database: bool = True,
    json: bool = True,
    invocation: type[Invocation] = Invocation,
) -> Callable[[Command], click.Command]:
    """Makes a command of a sync or async function whose first argument is an `invocation`."""

    def decorate(function: Command) -> click.Command:
        @functools.wraps(function)
        def run(database_url: str | None = None, as_json: bool = False, **options: Any) -> None:
            context = click.get_current_context()
            if database_url is None:
                database_url = context.find_root().params.get("database_url")
            call = invocation(database_url, as_json)
            try:
                with call.explaining():
                    outcome = function(call, **options)
                    succeeded = asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
            except PgfreshError as error:
                fail(error, as_json=as_json)
            if succeeded is False:
                context.exit(1)

        made = click.command(name)(run)
        if database:
            made.params.append(click.Option(["--database-url"], metavar="URL", help=invocation.database_help))
        if json:
            made.params.append(
                click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document.")
            )
        return made

    return decorate


def fail(error: PgfreshError, *, as_json: bool) -> NoReturn:
    tell(f"pgfresh: {error}")
    if as_json:
        show_json({"error": str(error)})
    click.get_current_context().exit(1)


def unforeseen(error: BaseException) -> PgfreshError:
    """For an error of the database's that has no known remedy."""
    return PgfreshError(
        f"The database reported: {first_line(error)}. "
        "Run this again, and if it persists, run `pgfresh doctor`."
    )
