"""Runs `support/django_project/checks/traced.py` under each tracer, in a process of its own."""

import select
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.remote import names_in, remote

PROJECT = Path(__file__).parents[2] / "support" / "django_project"
CHECKS = PROJECT / "checks" / "traced.py"


@pytest.fixture
def agent():
    """The only address that Datadog's tracer is given. It must stay unused."""
    # Not TMPDIR, whose name may be too long for a socket's.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listening:
        listening.bind(path := f"{folder}/agent")
        listening.listen()
        yield path
        assert select.select([listening], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("tracer", "driver"),
    [
        ("datadog", "psycopg"),
        ("datadog", "psycopg2"),
        ("opentelemetry", "psycopg"),
        ("opentelemetry", "psycopg2"),
        ("sentry", "psycopg"),
    ],
)
def test_under_a_tracer(databases, dsn, agent, tracer, driver):
    other = databases.create()
    plugins = ["-p", "checks.tracing", "-p", "checks.fixtures"]
    variables = {"TRACER": tracer, "DRIVER": driver, "AGENT_SOCKET": agent, "OTHER_URL": other}
    with remote(
        PROJECT, *plugins, CHECKS, DJANGO_SETTINGS_MODULE="settings", DATABASE_URL=dsn, **variables
    ) as run:
        for name in names_in(CHECKS):
            if driver == "psycopg" or "engine" not in name:  # an engine does not depend on Django's driver
                run(name)
    databases.drop(other)
