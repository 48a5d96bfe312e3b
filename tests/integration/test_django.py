"""Runs the checks in `support/django_project` in processes of their own, and that project's test suite."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.standby import standby

PROJECT = Path(__file__).parents[1] / "support" / "django_project"
PYTEST = ["pytest", "-c", os.devnull, "--rootdir", ".", "-q", "-p", "no:cacheprovider"]


def run(*command, **variables):
    variables |= {
        "DJANGO_SETTINGS_MODULE": "settings",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(PROJECT.parents[2]),
    }
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=PROJECT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def check(*names, **variables):
    files = [f"checks/{name}.py" for name in names]
    return run(
        *PYTEST,
        "--import-mode=importlib",
        "--confcutdir=checks",
        "-p",
        "checks.fixtures",
        "--tb=short",
        *files,
        **variables,
    )


@pytest.fixture
def other(databases):
    url = databases.create()
    yield url
    databases.drop(url)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_queries_requests_and_functions(driver, dsn, other):
    check("queries", "connections", "requests", "functions", DRIVER=driver, DATABASE_URL=dsn, OTHER_URL=other)


def test_commands(dsn, other):
    check("commands", DATABASE_URL=dsn, OTHER_URL=other)


def test_replicas(own_server):
    with standby(own_server) as replica:
        check("replicas", DATABASE_URL=own_server.url, REPLICA_URL=replica.url)


@pytest.mark.parametrize(
    "runner",
    [
        ["django", "test", "suite", "--parallel", "2"],
        [*PYTEST, "-p", "pytest_django.plugin", "--confcutdir=suite", "suite/tests.py"],
    ],
    ids=["parallel", "pytest-django"],
)
def test_a_users_suite_passes_and_its_databases_are_dropped(runner, superuser_dsn, db):
    shown = run(*runner, DATABASE_URL=superuser_dsn)
    assert "Ran 4 tests" in shown or "4 passed in" in shown
    assert "Not " not in shown  # no warning of the listener's
    left = db.execute("SELECT FROM pg_database WHERE starts_with(datname, 'test_' || current_database())")
    assert not left.fetchall()
