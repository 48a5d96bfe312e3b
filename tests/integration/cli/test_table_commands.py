import json
import signal

import pytest

from db_triggers.watches import installation
from pgfresh import Watch
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import connect, stock
from tests.support.standby import standby


def failures(report):
    return {check["name"]: check["detail"] for check in report["checks"] if check["status"] == "failed"}


@pytest.fixture
def table(db):
    db.execute(
        'CREATE SCHEMA shop; CREATE TABLE shop."Order Items" (id int, status text, gone date, "Price" int)'
    )
    return 'shop."Order Items"'


def test_install_is_idempotent_refuses_to_narrow_and_uninstalls(run, dsn, table):
    flags = ["--where", "status=a", "--where", "status=b", "--where", "gone is null", "--columns", "Price,id"]
    assert run(dsn, "install", table, "--scope", "id", "--json")["changed"]
    assert not run(dsn, "install", table, "--scope", "id", "--json")["changed"]
    assert "--replace" in run(dsn, "install", table, *flags, status=1).stderr
    run(dsn, "install", table, *flags, "--replace")
    assert (
        "where={'gone': [None], 'status': ['a', 'b']}, columns=['Price', 'id']" in run(dsn, "doctor").stdout
    )
    assert [run(dsn, "uninstall", table, "--json")["changed"] for _ in range(2)] == [True, False]


def test_the_printed_sql_needs_no_database_and_installs_the_same_watch(run, dsn, db, table):
    db.execute(run("unusable", "install", table, "--where", "status=it's 5%", "--sql").stdout)
    assert not run(dsn, "install", table, "--where", "status=it's 5%", "--json")["changed"]
    db.execute(run("unusable", "uninstall", table, "--sql").stdout)
    assert not run(dsn, "uninstall", table, "--json")["changed"]


@pytest.mark.parametrize(
    "test", ["status='a'", "status=a,b", "id>=1", "id!=1", "status=a AND id=1", "status", "gone=NULL"]
)
def test_a_filter_that_would_silently_match_nothing_is_refused(run, test):
    assert "is not COLUMN=VALUE" in run("unusable", "install", "t", "--where", test, status=1).stderr


def test_doctor_passes_a_migrated_database_and_its_remedy_mends_a_broken_one(run, kb_dsn, sql):
    report = run(kb_dsn, "doctor", "--json")
    assert {"connection", "standby", "delivery", "pooler", "queue", "migrations", "pgvector"} <= {
        check["name"] for check in report["checks"] if check["status"] == "ok"
    }
    sql.execute("ALTER TABLE kb_entity DISABLE TRIGGER pgfresh_update")
    run(kb_dsn, "uninstall", "kb_blocked")
    broken = failures(run(kb_dsn, "doctor", "--json", status=1))
    assert set(broken) == {"watch public.kb_entity", "watch public.kb_blocked"}
    for detail in broken.values():
        run(kb_dsn, *detail.partition("Run: pgfresh ")[2].split())
    sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER kb_index")
    sql.execute(failures(run(kb_dsn, "doctor", "--json", status=1))["indexing"].split("`")[1])
    assert run(kb_dsn, "doctor", "--json")["ok"]


def test_doctor_asks_for_a_knowledge_base_only_where_nothing_is_watched(run, dsn, db):
    assert "pgfresh migrate" in failures(run(dsn, "doctor", "--json", status=1))["watches"]
    stock(db)
    db.execute("CREATE TABLE orders (id int)")
    assert run(dsn, "doctor", "--json")["ok"]
    assert (
        "pgfresh install" in failures(run(dsn, "doctor", "orders", "--json", status=1))["watch public.orders"]
    )


def test_doctor_finds_a_pooler_and_a_listener_on_another_database(run, dsn, db, kb_dsn):
    stock(db)
    with pgbouncer(dsn) as pooled:
        assert "LISTENER_DATABASE_URL" in failures(run(pooled, "doctor", "--json", status=1))["delivery"]
        assert run(pooled, "doctor", "--json", LISTENER_DATABASE_URL=dsn)["ok"]
    elsewhere = run(dsn, "doctor", "--json", status=1, LISTENER_DATABASE_URL=kb_dsn)
    assert "another server or database" in failures(elsewhere)["delivery"]


def test_doctor_finds_a_standby_and_a_server_that_is_down(run, own_server):
    with connect(own_server.url) as db:
        stock(db)
    with standby(own_server) as replica:
        url = replica.url
        assert set(failures(run(url, "doctor", "--json", status=1))) == {"standby", "delivery"}
    assert "Start the server" in failures(run(url, "doctor", "--json", status=1))["connection"]


def test_watch_shows_notifications_until_it_is_interrupted(bare_cli, dsn, db):
    stock(db, scope="shop_id")
    with bare_cli.start("watch", "--json", DATABASE_URL=dsn) as process:
        try:
            assert "Listening" in process.stderr.readline()
            db.execute("UPDATE products SET price = 1 WHERE id = 2; NOTIFY kb_published")
            seen = [json.loads(process.stdout.readline()) for _ in range(2)]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read().strip()) == (130, "")
    assert [(line["table"], line["value"]) for line in seen] == [("public.products", "2"), (None, None)]


def test_several_tables_change_together_or_not_at_all(run, dsn, db):
    db.execute("CREATE TABLE a (id int, b_id int); CREATE TABLE b (id int, b_id int); CREATE TABLE c (n int)")
    flags = ["--via", "log", "--scope", "id", "--scope", "b_id"]
    assert "c has no column 'id'" in run(dsn, "install", "a", "c", *flags, status=1).stderr
    assert "--via log" in run(dsn, "install", "a", *flags[2:], status=1).stderr
    assert run(dsn, "install", "a", "b", *flags).stdout == "a is now watched.\nb is now watched.\n"
    db.execute(run("unusable", "install", "a", "b", *flags, "--sql").stdout)
    assert not run(dsn, "install", "a", "b", "--via", "log", "--scope", "id,b_id", "--json")["changed"]
    assert run(dsn, "uninstall", "a", "c", "--json")["tables"] == [
        {"table": "a", "changed": True},
        {"table": "c", "changed": False},
    ]


def test_doctor_reports_on_the_log_and_on_what_a_pooler_hides(run, dsn, db):
    stock(db, via="log")
    db.execute("UPDATE products SET price = 0; CREATE TABLE other (id int)")
    with pgbouncer(dsn) as pooled:
        assert "Rows: 2," in run(pooled, "doctor").stdout
        run(pooled, "install", "other")
        assert "--via log" in failures(run(pooled, "doctor", "--json", status=1))["watch public.other"]
    db.execute("GRANT DELETE ON pgfresh_log.changes TO PUBLIC")
    db.execute("GRANT CREATE ON SCHEMA pgfresh_log TO PUBLIC")
    db.execute(failures(run(dsn, "doctor", "--json", status=1))["log"].partition("run: ")[2])
    assert db.execute("SELECT has_schema_privilege('public', 'pgfresh_log', 'CREATE')").fetchone() == (False,)
    assert run(dsn, "doctor", "--json")["ok"]


def test_watch_shows_the_log_without_its_bell(bare_cli, dsn, db):
    stock(db, via="log", scope=["id", "shop_id"])
    with bare_cli.start("watch", DATABASE_URL=dsn) as process:
        try:
            assert "Listening" in process.stderr.readline()
            db.execute("UPDATE products SET price = 1 WHERE id = 2")
            seen = [process.stdout.readline().split(maxsplit=1)[1] for _ in range(2)]
        finally:
            process.send_signal(signal.SIGINT)
    assert seen == ["public.products id=2\n", "public.products shop_id=2\n"]


def test_a_watch_keeps_its_way_and_scopes_unless_told_otherwise(run, dsn, db):
    stock(db, via="log", scope=["id", "shop_id"])
    for flags, kept in [
        ([], {"via": "log", "scope": ["id", "shop_id"]}),
        (["--scope", "shop_id,note"], {"via": "log", "scope": ["shop_id", "note"]}),
        (["--via", "notify"], {"scope": "shop_id"}),
        (["--scope", ""], {}),
    ]:
        run(dsn, "install", "products", *flags)
        assert not installation.install(db, Watch("products", **kept))


def test_pause_and_resume(run, dsn, db):
    assert "nothing to pause" in run(dsn, "pause", status=1).stderr
    stock(db)
    assert "read-only" in run(dsn, "pause", status=1, PGOPTIONS="-cdefault_transaction_read_only=on").stderr
    assert run(dsn, "pause", "--json") == {"paused": True, "changed": True}
    assert f"paused by {db.info.user}" in run(dsn, "doctor").stdout
    assert run(dsn, "resume", "--json") == {"paused": False, "changed": True}
    assert "pause" not in run(dsn, "doctor").stdout
