"""Fixtures for ingestion: a folder to fill, quick models, and ways to see what was written."""

import asyncio
import json
from contextlib import closing, contextmanager

import psycopg
import pytest
from click.testing import CliRunner

from pgfresh.cli import pgfresh
from tests.support.models import HashingEmbedder
from tests.support.openai_server import OpenAIServer


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def records(self, name, *records):
        return self.write(name, "".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def docs(tmp_path):
    return Folder(tmp_path / "docs")


@pytest.fixture
def model():
    return HashingEmbedder()


@pytest.fixture
async def kb(make_kb, model):
    return make_kb(embedding=model)


@pytest.fixture
def column(sql):
    return lambda query: [value for (value,) in sql.execute(query)]


@pytest.fixture
def silence(kb_dsn, sql, column):
    """Fails if its block writes or locks a row of the knowledge base, or sends a notification."""

    def versions():
        tables = column("SELECT tablename FROM pg_tables WHERE tablename LIKE 'kb%'")
        return {table: set(column(f"SELECT concat(ctid, xmin, ' ', xmax) FROM {table}")) for table in tables}

    @contextmanager
    def check():
        with closing(psycopg.connect(kb_dsn, autocommit=True)) as listening:
            listening.execute("LISTEN kb_published")
            before = versions()
            yield
            assert versions() == before
            sql.execute("NOTIFY kb_published, 'end'")
            assert [n.payload for n in listening.notifies(timeout=10, stop_after=1)] == ["end"]

    return check


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def endpoint(server):
    """The environment in which a command embeds through `server`."""
    return {"RETRIEVAL_EMBEDDING_MODEL": "words", "RETRIEVAL_EMBEDDING_BASE_URL": server.url}


@pytest.fixture
def run(kb_dsn):
    """Like `cli`, but in this process, which is much quicker."""

    async def run(*arguments, status=0, **env):
        env = {"DATABASE_URL": kb_dsn, "RETRIEVAL_EMBEDDING_MODEL": "none"} | env
        done = await asyncio.to_thread(
            CliRunner(catch_exceptions=False).invoke, pgfresh, list(map(str, arguments)), env=env
        )
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture
def running(cli):
    """A real process, which is stopped on leaving."""

    @contextmanager
    def start(*arguments, **env):
        with cli.start(*arguments, **env) as process:
            try:
                yield process
            finally:
                process.kill()

    return start
