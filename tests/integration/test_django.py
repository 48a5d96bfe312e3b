"""Runs each test in `support/django_project/checks`, and that project's own suite. Select one with `-k`."""

import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from retrieval.apps.local_postgres import throwaway_server
from tests.support.pgbouncer import pgbouncer
from tests.support.remote import PYTEST, environment, names_in, remote
from tests.support.standby import standby
from tests.support.urls import with_parts

PROJECT = Path(__file__).parents[1] / "support" / "django_project"
USAGE = ["queries", "parameters", "connections", "requests", "functions"]


def files(*modules):
    return [PROJECT / "checks" / f"{module}.py" for module in modules]


def project(*modules, **variables):
    arguments = ["-p", "checks.fixtures", *files(*modules)]
    return remote(PROJECT, *arguments, DJANGO_SETTINGS_MODULE="settings", **variables)


@pytest.fixture(scope="module")
def shared(databases):
    """Gives the process for some modules and a driver, on databases that its tests share."""
    with ExitStack() as stack:

        @cache
        def process(*modules, driver="psycopg", **variables):
            urls = {name: databases.create() for name in ("DATABASE_URL", "OTHER_URL")}
            for url in urls.values():
                stack.callback(databases.drop, url)
            return stack.enter_context(project(*modules, DRIVER=driver, **urls, **variables))

        yield process


@pytest.mark.parametrize("name", names_in(*files(*USAGE)))
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_usage(shared, driver, name):
    shared(*USAGE, driver=driver)(name)


@pytest.mark.parametrize("name", names_in(*files("commands")))
def test_commands(shared, name):
    shared("commands")(name)


@pytest.mark.parametrize("name", names_in(*files("scopes")))
def test_scopes(shared, name):
    shared("scopes", ASSETS="on")(name)


@pytest.fixture(scope="module")
def replicated(postgres_version):
    with (
        throwaway_server(version=postgres_version, tcp=True) as primary,
        standby(primary) as replica,
        project("replicas", DATABASE_URL=primary.url, REPLICA_URL=replica.url) as run,
    ):
        yield run


@pytest.mark.parametrize("name", names_in(*files("replicas")))
def test_replicas(replicated, name):
    replicated(name)


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_assume_role_through_pgbouncer(databases, dsn, superuser_db, mode):
    login = f"{databases.role}_login"
    superuser_db.execute(f"CREATE ROLE {login} LOGIN NOINHERIT PASSWORD 'secret' IN ROLE {databases.role}")
    try:
        with (
            pgbouncer(with_parts(dsn, user=login, password="secret"), mode) as url,
            project("roles", DATABASE_URL=dsn, POOLED_URL=url, ROLE=databases.role) as run,
        ):
            run("test_the_listener_takes_on_the_role")
    finally:
        superuser_db.execute(f"DROP ROLE {login}")


@pytest.mark.parametrize(
    "runner",
    [
        ["django", "test", "suite", "--parallel", "2"],
        [*PYTEST, "-p", "pytest_django.plugin", "--confcutdir=suite", "suite/tests.py"],
    ],
    ids=["parallel", "pytest-django"],
)
def test_a_users_suite_passes_and_its_databases_are_dropped(runner, superuser_dsn, db):
    variables = environment(DJANGO_SETTINGS_MODULE="settings", DATABASE_URL=superuser_dsn)
    done = subprocess.run(
        [sys.executable, "-m", *runner], cwd=PROJECT, env=variables, capture_output=True, text=True
    )
    shown = done.stdout + done.stderr
    assert done.returncode == 0, shown
    assert "Ran 4 tests" in shown or "4 passed in" in shown
    assert "Not " not in shown  # no warning of the listener's
    left = db.execute("SELECT FROM pg_database WHERE starts_with(datname, 'test_' || current_database())")
    assert not left.fetchall()
