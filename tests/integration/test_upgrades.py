"""What a release stored opens, whole, at `head`. See tests/releases."""

import hashlib
import json
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from psycopg.types.json import Jsonb

from db_triggers.names import TableName
from db_triggers.watches import catalog, installation
from pgfresh import Listener, cached
from retrieval import Document, KnowledgeBase, Settings, migrate
from retrieval.graph import KnowledgeGraph
from tests.support.knowledge import embed, keys
from tests.support.models import HashingEmbedder
from tests.support.shop import is_hit

FOLDER = Path(__file__).parents[1] / "releases"
RELEASES = sorted(FOLDER.glob("*.json"))
# The corpus statistics are taken again whenever the word index is rebuilt.
RECOUNTED = {"kb_term", "kb_statistics"}
# The word index, which a migration may build again from the chunks, and the record of migrations.
REBUILT = {*RECOUNTED, "kb_ordinal", "kb_passage", "kb_posting", "pgfresh_version"}
INDEXED = "SELECT DISTINCT chunk_id, entity_id FROM kb_posting ORDER BY 1"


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


async def test_rows_written_at_the_first_release_reach_head_with_nothing_lost(dsn, db, superuser_db):
    release = json.loads((FOLDER / "0.1.json").read_text(encoding="utf-8"))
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


class Topics:
    """The model that made the dumps' vectors."""

    name = "topics"

    def embed(self, texts):
        topics = (("coat", "jacket"), ("hat", "beret"), ("boot", "shoe"))
        return [[0.01 + any(word in text.lower() for word in topic) for topic in topics] for text in texts]


def restore(version, db, superuser_db):
    superuser_db.execute("CREATE EXTENSION vector")
    db.execute((FOLDER / version / "database.sql").read_text(encoding="utf-8"))
    db.execute("RESET ALL")


def contents(db):
    tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    return {
        table: [row for (row,) in db.execute(f"SELECT to_jsonb(t) FROM {table} t")]
        for (table,) in tables
        if table not in REBUILT
    }


@pytest.mark.parametrize("version", ["0.1", "0.2"])
async def test_a_dump_of_a_release_reaches_head_with_nothing_lost(dsn, db, superuser_db, version):
    restore(version, db, superuser_db)
    before = contents(db)
    indexed = db.execute(INDEXED).fetchall()
    migrate.upgrade(dsn, advise=pytest.fail)
    assert db.execute(INDEXED).fetchall() == indexed != []
    after = contents(db)
    for table, rows in before.items():
        kept = [{name: row[name] for name in rows[0]} for row in after[table]] if rows else []
        assert sorted(kept, key=repr) == sorted(rows, key=repr), table

    async with KnowledgeBase(Settings(database_url=dsn), embedding=Topics()) as kb:
        assert await embed(kb) == 0
        [by_its_vector] = (await kb.search("jacket", filters={"season": "winter"})).evidence
        assert (by_its_vector.key, by_its_vector.summary) == ("coats.md", "On looking after clothes.")
        assert keys(await kb.search("felt"))[0] == "hats.md"
        assert await kb.referrers("hats.md") == ["coats.md"]
        stored = await kb.derived("keywords", version=1).get_or_compute("Brush wool.", pytest.fail)
        assert stored.value == ["wool"]
        assert (await KnowledgeGraph(kb).ask("which fabric is a hat?")).values == ("felt",)  # as was taught

        assert "boots.md" not in keys(await kb.search("boots"))
        await kb.publish("boots.md")
        assert keys(await kb.search("boots"))[0] == "boots.md"
        assert (await kb.ingest(Document("hats.md", "Hats", "A felt hat must dry slowly."))).embedded == 0
        assert all(table.serving for table in kb.listener.status().tables.values())


@pytest.mark.parametrize(
    ("version", "table", "column"),
    [
        ("0.1", "products", "price"),
        ("0.2", "products", "price"),
        ("0.2", "orders", "total"),
        ("0.2", "events", "total"),
    ],
)
def test_a_watch_that_a_release_installed_is_followed_as_it_is(dsn, db, superuser_db, version, table, column):
    restore(version, db, superuser_db)
    with Listener(dsn, max_staleness=30) as listener:

        @cached(listener, table, strict=True)
        def first():
            return db.execute(f"SELECT {column} FROM {table} WHERE id = 1").fetchone()[0]

        assert (first(), is_hit(first)) == (10, True)
        db.execute(f"UPDATE {table} SET {column} = 11 WHERE id = 1")
        assert (first(), is_hit(first)) == (11, True)


def test_migrate_moves_the_watches_of_a_release_to_todays_log_as_they_are(dsn, db, superuser_db):
    def watches():
        names = [TableName(*row) for row in db.execute(catalog.WATCHED)]
        tables = [family[0] for family in installation.inspect(db, names)]
        return [table.watch for table in tables], {v for table in tables for v in table.log_versions}

    restore("0.2", db, superuser_db)
    before, versions = watches()
    assert versions == {1}
    migrate.upgrade(dsn, advise=pytest.fail)
    after, versions = watches()
    assert versions == {2}
    assert set(before) <= set(after)


async def test_a_source_of_a_release_keeps_its_queue_and_follows_its_table(dsn, db, superuser_db):
    restore("0.2", db, superuser_db)
    migrate.upgrade(dsn, advise=pytest.fail)
    async with KnowledgeBase(Settings(database_url=dsn), embedding=Topics()) as kb:

        async def shown(query):
            return (await kb.search(query, filters={"tenant": "acme"}, strict=True)).context

        assert "leather" not in await shown("leather gloves")
        report = await kb.sources.sync()
        assert (report.added, report.changed, report.removed) == (0, 1, 0)
        assert "Wash cotton gloves." in await shown("gloves")
        assert "Fold a silk scarf." in await shown("silk")
        assert "suede" not in await shown("suede belt")
        db.execute("UPDATE articles SET status = 'draft' WHERE id = 1")
        assert "Fold a silk scarf." not in await shown("silk")
