"""Fixtures for a migrated knowledge base."""

import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack, closing
from pathlib import Path

import psycopg
import pytest

from retrieval import KnowledgeBase, Settings, migrate
from retrieval.search.shared import shared
from tests.support.models import HashingEmbedder

PGFRESH = str(Path(sys.executable).with_name("pgfresh"))


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setitem(Settings.model_config, "env_file", None)


@pytest.fixture(scope="session")
def kb_template(databases):
    url = databases.create()
    with closing(psycopg.connect(databases.as_superuser(url), autocommit=True)) as connection:
        connection.execute("CREATE EXTENSION vector")
    migrate.upgrade(url, advise=pytest.fail)
    return url


@pytest.fixture
def kb_dsn(databases, kb_template):
    """A migrated database with pgvector, as its owner, who is no superuser."""
    url = databases.create(template=kb_template)
    yield url
    shared.close()
    databases.drop(url)


@pytest.fixture
def sql(kb_dsn):
    with closing(psycopg.connect(kb_dsn, autocommit=True)) as connection:
        yield connection


@pytest.fixture
async def make_kb(kb_dsn):
    """Takes settings by name, and `KnowledgeBase`'s own arguments. `embedding=None` means no model."""
    async with AsyncExitStack() as stack:

        def make(*, embedding=..., reranker=None, language_model=None, recorder=None, **settings):
            kb = KnowledgeBase(
                Settings(**{"database_url": kb_dsn, "retrieval_embedding_model": "none", **settings}),
                embedding=HashingEmbedder() if embedding is ... else embedding,
                reranker=reranker,
                language_model=language_model,
                recorder=recorder,
            )
            stack.push_async_exit(kb)
            return kb

        yield make


@pytest.fixture
async def kb(make_kb):
    return make_kb()


class Cli:
    """Runs the real command, with no model unless a test names one."""

    def __init__(self, folder, url):
        self.folder = folder
        self.env = os.environ | {"RETRIEVAL_EMBEDDING_MODEL": "none"} | ({"DATABASE_URL": url} if url else {})

    def __call__(self, *arguments, status=0, **env):
        done = subprocess.run(
            [PGFRESH, *map(str, arguments)],
            env=self.env | env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, **env):
        """For a command that keeps running. Use it with `with`, and end it before leaving."""
        return subprocess.Popen(
            [PGFRESH, *map(str, arguments)],
            env=self.env | env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


@pytest.fixture
def cli(tmp_path, kb_dsn):
    return Cli(tmp_path, kb_dsn)


@pytest.fixture
def bare_cli(tmp_path):
    """With no database configured."""
    return Cli(tmp_path, None)
