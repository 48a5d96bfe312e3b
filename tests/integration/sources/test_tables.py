"""The user's table stays theirs, whatever its keys and columns are, and mistakes in adding one are named."""

import secrets

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData

from pgfresh import InputError, PgfreshError
from retrieval import migrate
from tests.support.articles import BOTH, SOURCE, cached, queued, shown
from tests.support.attached import closing_engine, engine_for
from tests.support.urls import with_parts


async def test_migrations_and_the_writes_after_them_never_fail(kb, sql):
    sql.execute("UPDATE articles SET body = body || '!'")  # so that this session has planned the trigger
    for migration in (
        "ALTER TABLE articles ALTER id TYPE bigint, ALTER body TYPE varchar(99)",
        "ALTER TABLE articles DROP COLUMN views",
    ):
        sql.execute(migration)
        await kb.sources.sync()
        sql.execute("UPDATE articles SET title = title || '?' WHERE id = 1")
        assert await shown(kb) == ["articles/2"]

    sql.execute("ALTER TABLE articles RENAME body TO content")
    sql.execute("UPDATE articles SET content = 'wool, again'")
    sql.execute("ALTER TABLE articles RENAME id TO number")
    sql.execute("INSERT INTO articles VALUES (3, 'Hat', 'wool')")
    assert await shown(kb) == []
    assert "has no column 'body'" in (await kb.sources.sync()).problems[0]
    assert "has no column 'body'" in (await kb.sources.list())[0].problem

    await kb.sources.add("articles", **SOURCE | {"text": "content"}, replace=True)
    await kb.sources.sync()
    assert len(await shown(kb)) == 3
    sql.execute("DROP TABLE articles")
    assert await shown(kb) == []
    assert await kb.sources.remove("articles") == 3


async def test_a_writer_still_learns_its_new_id_from_lastval(kb, sql):
    sql.execute("CREATE SEQUENCE numbers START 700")
    sql.execute("INSERT INTO articles VALUES (nextval('numbers'), 'Hat', 'wool')")
    assert sql.execute("SELECT lastval()").fetchone() == (700,)


async def test_a_write_while_the_schema_has_another_name_succeeds_and_is_not_lost(kb, kb_dsn, databases):
    with psycopg.connect(databases.as_superuser(kb_dsn)) as admin:
        admin.execute("ALTER SCHEMA public RENAME TO aside; DELETE FROM aside.articles WHERE id = 2")
        admin.execute("ALTER SCHEMA aside RENAME TO public")
    assert await shown(kb) == []
    await kb.sources.sync()
    assert await shown(kb) == ["articles/1"]


async def test_a_table_can_become_a_partition_of_the_one_that_replaced_it(kb, sql):
    sql.execute("ALTER TABLE articles RENAME TO old")
    sql.execute("CREATE TABLE articles (LIKE old INCLUDING ALL) PARTITION BY RANGE (id)")
    await kb.sources.sync()
    sql.execute("ALTER TABLE articles ATTACH PARTITION old DEFAULT")
    await kb.sources.sync()
    assert await shown(kb) == BOTH


async def test_a_renamed_table_keeps_its_documents_under_the_old_name(kb, sql):
    sql.execute("ALTER TABLE articles RENAME TO posts")
    assert "--replace --name articles" in (await kb.sources.list())[0].problem
    await kb.sources.add("posts", **SOURCE, name="articles", replace=True)
    assert (await kb.sources.sync()).added == 0
    sql.execute("DELETE FROM posts WHERE id = 2")
    assert await shown(kb) == ["articles/1"]


async def test_a_trigger_that_is_off_is_left_off(kb, sql):
    sql.execute("ALTER TABLE articles DISABLE TRIGGER USER")
    [problem] = (await kb.sources.sync()).problems
    assert await shown(kb) == []
    sql.execute(problem.partition("Run: ")[2])
    assert (await kb.sources.sync()).ok
    assert await shown(kb) == BOTH


async def test_writers_and_searchers_need_no_new_rights(kb, make_kb, kb_dsn, databases):
    role = f"pgfresh_test_{secrets.token_hex(4)}"
    url = with_parts(kb_dsn, user=role, password="secret")
    with psycopg.connect(databases.as_superuser(kb_dsn), autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
        try:
            tables = ", ".join(name for name in migrate.TABLES if "source" not in name)
            admin.execute(f"GRANT SELECT ON {tables} TO {role}; GRANT ALL ON articles TO {role}")
            async with make_kb(database_url=url) as searcher:
                assert await cached(searcher) == BOTH
                with psycopg.connect(url, autocommit=True) as writer:
                    writer.execute("DELETE FROM articles WHERE id = 2")
                    with pytest.raises(psycopg.errors.InsufficientPrivilege):
                        writer.execute("SELECT kb_enqueue('articles', '{1}')")
                assert await shown(searcher) == ["articles/1"]
        finally:
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


async def test_keys_of_any_type_whatever_the_writers_settings(kb, sql):
    sql.execute(
        """CREATE TABLE "Odd :one %s" (
               "the day" timestamptz, path text, amount numeric, raw bytea, "it's" text, meta jsonb,
               PRIMARY KEY ("the day", path, amount, raw))"""
    )
    for path in ("a/b", "a%2Fb", "line\nbreak", "long " * 200, ""):
        sql.execute(
            """INSERT INTO "Odd :one %%s" VALUES ('2026-01-02 03:04Z', %s, 1.0, 'x', 'linen', %s)""",
            [path, '{"n": [1]}'],
        )
    await kb.sources.add('"Odd :one %s"', name="odd", text="it's", attributes=["the day", "meta"])
    assert (await kb.sources.sync()).added == 5
    recent = {"the day": {"gte": "2026-01-02"}, "meta.n": 1}
    assert "odd/2026-01-02 03:04:00+00/a%2Fb/1.0/\\x78" in await shown(kb, "linen", filters=recent)

    sql.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'; SET bytea_output = 'escape'")
    sql.execute('UPDATE "Odd :one %s" SET amount = 1.00')
    assert await shown(kb, "linen", filters=recent) == []
    report = await kb.sources.sync()
    assert (report.added, report.removed, report.problems) == (5, 5, [])


async def test_keys_whose_types_are_off_the_search_path_or_are_altered(kb, sql):
    sql.execute(
        """CREATE SCHEMA extras; CREATE EXTENSION ltree SCHEMA extras;
           CREATE DOMAIN code AS char(2); CREATE DOMAIN stage AS status;
           CREATE TABLE pages (path extras.ltree, code code, stage stage, body text,
                               PRIMARY KEY (path, code, stage));
           INSERT INTO pages VALUES ('a.b', 'EN', 'draft', 'linen')"""
    )
    await kb.sources.add("pages", text="body")
    assert (await kb.sources.sync()).added == 1
    sql.execute(
        """UPDATE pages SET code = 'en';
           ALTER DOMAIN code ADD CHECK (VALUE = lower(VALUE)); ALTER DOMAIN code RENAME TO language"""
    )
    report = await kb.sources.sync()
    assert (report.added, report.removed, report.problems) == (1, 1, [])
    assert await shown(kb, "linen") == ["pages/a.b/en/draft"]


async def test_text_comes_from_several_columns_in_any_format(kb, sql):
    sql.execute("CREATE TABLE pages (slug text PRIMARY KEY, lead text, html text)")
    sql.execute(
        "INSERT INTO pages VALUES ('a', NULL, '<h2>Care</h2><p>Wash <b>cold</b>.</p>'), ('b', '', NULL)"
    )
    await kb.sources.add("pages", text=["lead", "html"], entity_type="page")
    assert (await kb.sources.sync()).ok
    [passage] = (await kb.read("pages/a", entity_types=["page"])).passages
    assert (passage.heading, passage.content) == ("Care", "Wash cold.")


async def test_json_that_jsonb_would_refuse_holds_up_no_row(kb, sql):
    sql.execute("CREATE TABLE pages (id int PRIMARY KEY, body text, meta json)")
    sql.execute(r"""INSERT INTO pages VALUES (1, 'linen', '{"by": "a\u0000"}'), (2, 'linen', '"\ud800"')""")
    await kb.sources.add("pages", text="body", attributes="meta")
    assert (await kb.sources.sync()).added == 2
    assert await shown(kb, "linen", filters={"meta.by": "a"}) == ["pages/1"]


async def test_mistakes_are_named_and_change_nothing(kb, sql):
    sql.execute(
        """CREATE VIEW latest AS SELECT * FROM articles;
           CREATE TABLE keyless (body text);
           CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY, body text);
           CREATE TABLE parent (id int PRIMARY KEY, body text); CREATE TABLE child () INHERITS (parent);
           CREATE TABLE guarded (id int PRIMARY KEY, body text);
           ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"""
    )
    for table, options, message in (
        ("nowhere", {}, "There is no table nowhere"),
        ("latest", {}, "is a view"),
        ("keyless", {}, "unique index. Add one"),
        ("scratch", {}, "is unlogged"),
        ("parent", {}, "inherits from"),
        ("guarded", {}, "row-level security"),
        ("articles", {"title": "Title"}, "has no column 'Title'. It has: id, title"),
        ("articles", {"key": "title"}, "Use its primary key, id"),
        ("articles", {"name": "other", "where": {"status": "live"}}, "Check --where"),
        ("articles", {"name": "a/b"}, "slash"),
        ("articles", {}, "Add --replace"),
    ):
        with pytest.raises(PgfreshError, match=message):
            await kb.sources.add(table, text="body", **options)
    with pytest.raises(InputError, match="There are: articles"):
        await kb.sources.sync("article")
    assert await shown(kb) == BOTH


async def test_adding_gives_up_on_a_locked_table_and_again_needs_no_lock(kb, kb_dsn):
    with psycopg.connect(kb_dsn) as writer:
        writer.execute("UPDATE articles SET views = 1")
        assert not await kb.sources.add("articles", **SOURCE, lock_timeout=0.05)
        with pytest.raises(PgfreshError, match="locked"):
            await kb.sources.add("articles", text="body", name="second", lock_timeout=0.05)
    assert [status.name for status in await kb.sources.list()] == ["articles"]


async def test_removing_leaves_only_the_table(kb, sql):
    await cached(kb)
    sql.execute("UPDATE articles SET title = 'New' WHERE id = 1")
    assert await kb.sources.remove("articles") == 2
    assert await shown(kb) == []
    assert sql.execute("SELECT FROM pg_trigger WHERE tgrelid = 'articles'::regclass").rowcount == 0
    assert (sql.execute("DELETE FROM articles").rowcount, queued(sql)) == (2, 0)


async def test_one_line_keeps_autogenerate_from_dropping_our_tables(kb, kb_dsn):
    def dropped(**options):
        with closing_engine(engine_for(kb_dsn)) as engine, engine.connect() as connection:
            context = MigrationContext.configure(connection, opts={"include_schemas": True, **options})
            return {
                each[1].name for each in compare_metadata(context, MetaData()) if each[0] == "remove_table"
            }

    assert dropped(include_name=migrate.include_name) == {"articles"}
