"""Fixtures that give tests a real PostgreSQL. Nothing starts until a test asks for it."""

import asyncio
import os
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from retrieval.apps.local_postgres import throwaway_server
from tests.support.databases import Databases
from tests.support.steady import never_stepping_aside

__all__ = ["never_stepping_aside"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Tests start many processes, which should not each compile the project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Otherwise pytest-asyncio makes a default loop, which a later `asyncio.run` drops without closing it.
asyncio.set_event_loop(None)


def _docker_answers():
    sockets = ("/var/run", "~/.docker/run", "~/.docker/desktop", os.environ.get("XDG_RUNTIME_DIR", "/run"))
    if "DOCKER_HOST" not in os.environ and not any(
        Path(folder, "docker.sock").expanduser().exists() for folder in sockets
    ):
        return False
    # The Python client leaks its socket when nothing answers, and warnings are errors here.
    try:
        return subprocess.run(["docker", "version"], capture_output=True, timeout=10).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


@pytest.fixture(scope="session")
def postgres_version():
    """The major version asked for, or None for the default."""
    version = os.environ.get("PGFRESH_TEST_POSTGRES_VERSION")
    return int(version) if version else None


@pytest.fixture(scope="session")
def admin_url(postgres_version):
    """A superuser's URL of the server that the whole run shares."""
    if url := os.environ.get("PGFRESH_TEST_DATABASE_URL"):
        yield url
    elif _docker_answers():
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer(f"pgvector/pgvector:pg{postgres_version or 18}", driver=None) as container:
            yield container.get_connection_url()
    else:
        # Where transactions can be prepared, writers ring the log's bell only if told to.
        options = {"max_connections": "200", "max_prepared_transactions": "10", "pgfresh.bell": "on"}
        with throwaway_server(version=postgres_version, tcp=True, settings=options) as server:
            yield server.url


@pytest.fixture(scope="session")
def databases(admin_url):
    with Databases(admin_url) as factory:
        yield factory


@pytest.fixture
def dsn(databases):
    """An empty database for one test, as its owner, who is no superuser."""
    url = databases.create()
    yield url
    databases.drop(url)


@pytest.fixture
def superuser_dsn(databases, dsn):
    return databases.as_superuser(dsn)


@pytest.fixture
def db(dsn):
    with closing(psycopg.connect(dsn, autocommit=True)) as connection:
        yield connection


@pytest.fixture
def superuser_db(superuser_dsn):
    with closing(psycopg.connect(superuser_dsn, autocommit=True)) as connection:
        yield connection


@pytest.fixture
def own_server(postgres_version):
    """A server that one test may stop, restart or replicate."""
    with throwaway_server(version=postgres_version, tcp=True) as server:
        yield server
