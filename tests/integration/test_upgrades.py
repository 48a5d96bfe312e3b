"""What a release stored opens, whole, at `head`, and its programs still run. See tests/releases."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from psycopg.types.json import Jsonb

from retrieval import KnowledgeBase, Settings, migrate
from retrieval.graph import KnowledgeGraph
from tests.support.knowledge import embed, keys
from tests.support.models import HashingEmbedder

FOLDER = Path(__file__).parents[1] / "releases"
RELEASES = sorted(FOLDER.glob("*.json"))
# The corpus statistics are taken again whenever the word index is rebuilt.
RECOUNTED = {"kb_term", "kb_statistics"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def test_no_released_migration_was_edited(release):
    for name, digest in release["migrations"].items():
        text = (migrate.FOLDER / name).read_text(encoding="utf-8")
        assert hashlib.sha256(text.encode()).hexdigest() == digest, f"Restore {name}, and add a migration."


def fill(dsn, db, release):
    with migrate.migrating(dsn) as connection:
        config = Config()
        config.set_main_option("script_location", str(migrate.FOLDER))
        config.attributes["connection"] = connection
        command.upgrade(config, release["revision"])
    for table, rows in release["rows"].items():
        columns = ", ".join(rows[0])
        db.execute(
            f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE "
            f"SELECT {columns} FROM jsonb_populate_recordset(NULL::{table}, %s)",
            [Jsonb(rows)],
        )


async def test_a_database_filled_at_a_release_reaches_head_with_nothing_lost(dsn, db, superuser_db, release):
    superuser_db.execute("CREATE EXTENSION vector")
    fill(dsn, db, release)
    migrate.upgrade(dsn, advise=pytest.fail)

    db.execute("SET timezone = 'UTC'")
    for table in release["rows"].keys() - RECOUNTED:
        rows = release["rows"][table]
        stored = [
            {name: row[name] for name in rows[0]}
            for (row,) in db.execute(f"SELECT to_jsonb(t) FROM {table} t")
        ]
        assert sorted(stored, key=repr) == sorted(rows, key=repr), table

    async with KnowledgeBase(Settings(database_url=dsn), embedding=HashingEmbedder(dimensions=8)) as kb:
        assert await embed(kb) == 0
        outcome = await kb.search("brush wool", filters={"season": "winter"})
        assert (keys(outcome), outcome.evidence[0].summary) == (["coats.md"], "About Coats.")
        assert not {"secret.md", "draft.md"} & set(keys(await kb.search("wool")))
        assert await kb.referrers("hats.md") == ["coats.md"]
        assert await kb.derived("keywords", version=1).get_or_compute("Brush wool.", pytest.fail) == (
            ["wool"],
            None,
        )
        assert (await KnowledgeGraph(kb).ask("which fabric is a hat?")).values == ("felt",)
        assert all(table.serving for table in kb.listener.status().tables.values())


def test_a_program_written_for_a_release_runs_on_what_that_release_stored(bare_cli, dsn, db, superuser_db):
    folder = FOLDER / "0.1"
    superuser_db.execute("CREATE EXTENSION vector")
    db.execute((folder / "database.sql").read_text(encoding="utf-8"))
    bare_cli("migrate", DATABASE_URL=dsn)
    done = subprocess.run(
        [sys.executable, "-W", "error", folder / "program.py"],
        env=bare_cli.env | {"DATABASE_URL": dsn},
        cwd=bare_cli.folder,
        capture_output=True,
        text=True,
    )
    assert (done.stderr, done.stdout) == ("", "Everything works.\n")
