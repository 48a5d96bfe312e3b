"""What other roles can and cannot do with the log."""

import json

import psycopg
import pytest

from db_triggers import doctor
from db_triggers.watches import installation
from pgfresh import PgfreshError, Watch
from tests.support.shop import connect, reader, stock, value, warm
from tests.support.urls import with_parts

# A role that every server has, and that has no rights on tables.
STRANGER = "pg_signal_backend"


@pytest.fixture
def stranger_dsn(superuser_dsn, db):
    db.execute(f"GRANT USAGE, CREATE ON SCHEMA public TO {STRANGER}")
    return with_parts(superuser_dsn, options=f"-crole={STRANGER}")


@pytest.fixture
def stranger(stranger_dsn):
    with connect(stranger_dsn) as connection:
        yield connection


def heard(connection, db, write):
    since = value(connection, "SELECT pg_current_snapshot()::text")
    db.execute(write)
    return list(json.loads(value(connection, "SELECT pgfresh_log.read_v1(%s::pg_snapshot)", since)).values())


def test_writers_and_listeners_need_no_new_privilege(db, stranger, stranger_dsn, listen):
    stock(db, via="log", scope="id")
    db.execute(f"GRANT SELECT, UPDATE ON products TO {STRANGER}")
    read = reader(listen(stranger_dsn, max_staleness=30), db, strict=True)
    warm(read)
    stranger.execute("UPDATE products SET price = 11")
    assert read() == 11


def test_scopes_go_only_to_those_who_can_read_every_row(db, stranger):
    db.execute("""
        CREATE TABLE sales (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF sales DEFAULT
    """)
    installation.install(db, Watch("sales", via="log", scope="id"))
    write = "INSERT INTO sales VALUES (7)"
    assert heard(stranger, db, write) == [["*"]]
    db.execute(f"GRANT SELECT ON sales TO {STRANGER}")
    assert heard(stranger, db, write) == [["id=7"]]
    db.execute("ALTER TABLE sales ENABLE ROW LEVEL SECURITY")
    assert heard(stranger, db, write) == [["*"]]


def test_nobody_else_can_touch_the_log_whatever_the_default_privileges(db, stranger):
    for kind in ("TABLES", "FUNCTIONS", "SEQUENCES", "SCHEMAS"):
        db.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {STRANGER}")
    try:
        stock(db, via="log")
    finally:
        for kind in ("TABLES", "FUNCTIONS", "SEQUENCES", "SCHEMAS"):
            db.execute(f"ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM {STRANGER}")
    stranger.execute("CREATE TABLE mine (id int)")
    for statement in (
        "TABLE pgfresh_log.changes",
        "DELETE FROM pgfresh_log.changes",
        "DELETE FROM pgfresh_log.marks",
        "SELECT setval('pgfresh_log.bell', 1)",
        "TABLE pgfresh_log.secret",
        "SELECT pgfresh_log.append_v1(1, '{*}')",
        "SELECT pgfresh_log.prune_v1(1)",
        "CREATE FUNCTION pgfresh_log.append_v1(oid, text) RETURNS int RETURN 0",
        "CREATE TRIGGER t AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_table_v1()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.execute(statement)
    with pytest.raises(PgfreshError, match="belongs to"):
        installation.install(stranger, Watch("mine", via="log"))


NOTES = "concat('pgfresh.notes_', {secret}, '_', n)"


@pytest.mark.parametrize("notes", ["garbage", " {oid}/id=1(0,1)", " {oid}/id=*(0,2) {oid}/*(9,9)"])
def test_even_a_writer_who_knows_the_secret_cannot_hide_a_write_by_setting_the_notes(db, notes):
    stock(db, via="log", scope="id")
    db.execute("UPDATE products SET price = 11 WHERE id = 1")
    db.execute("SELECT setval('pgfresh_log.secret', 5); SET pgfresh.tally = '........'")
    notes = notes.format(oid=value(db, "SELECT 'products'::regclass::oid"))
    db.execute(
        f"SELECT set_config({NOTES.format(secret=5)}, %s, false) FROM generate_series(0, 63) n", [notes]
    )
    assert heard(db, db, "UPDATE products SET price = 12 WHERE id = 1") == [["id=1"]]


def test_a_writer_learns_no_scope_of_rows_that_it_cannot_read(db, stranger):
    stock(db, via="log", scope="id")
    db.execute("INSERT INTO products (id) SELECT generate_series(7770001, 7770020)")
    db.execute(f"GRANT DELETE ON products TO {STRANGER}")
    secret, printed = value(db, "SELECT last_value FROM pgfresh_log.secret"), []
    stranger.add_notice_handler(
        lambda notice: printed.append(" ".join((notice.message_detail or "").split()))
    )

    def notes(guess):
        setting = f"current_setting({NOTES.format(secret=guess)}, true)"
        return value(stranger, f"SELECT string_agg({setting}, '') FROM generate_series(0, 63) n") or ""

    with stranger.transaction(force_rollback=True):
        stranger.execute("SET debug_print_plan = on; SET client_min_messages = log")
        stranger.execute("DELETE FROM products")
        plans = " ".join(printed)
        assert "id=7770020" in notes(secret)
        assert not notes("''")
        assert "pgfresh" not in value(stranger, "SELECT string_agg(name, ' ') FROM pg_settings")
        assert value(stranger, "SHOW pgfresh.tally") == "........"
    assert "PLANNEDSTMT" in plans
    assert " ".join(map(str, b"id=777")) not in plans


def test_the_trigger_runs_no_cast_of_a_scope_columns_type(db):
    db.execute("""
        CREATE TYPE size AS ENUM ('small'); CREATE TABLE shirts (size size); CREATE SEQUENCE casts;
        CREATE FUNCTION spell(size) RETURNS text LANGUAGE sql AS $$ SELECT nextval('public.casts')::text $$;
        CREATE CAST (size AS text) WITH FUNCTION spell AS IMPLICIT
    """)
    installation.install(db, Watch("shirts", via="log", scope="size"))
    [[scope]] = heard(db, db, "INSERT INTO shirts VALUES ('small')")
    assert scope.startswith("size=")
    assert not value(db, "SELECT is_called FROM casts")


def test_the_schemas_owner_gains_nothing_when_a_superuser_installs(db, superuser_db):
    db.execute("CREATE SCHEMA pgfresh_log")
    stock(superuser_db, via="log")
    db.execute("""
        DROP FUNCTION pgfresh_log.append_v1;
        CREATE FUNCTION pgfresh_log.append_v1(oid, text[]) RETURNS int LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'Running as %.', current_user; END $$
    """)
    with pytest.raises(psycopg.errors.RaiseException, match=f"Running as {db.info.user}"):
        superuser_db.execute("DELETE FROM products")


def test_a_role_does_not_put_its_log_into_a_schema_that_another_owns(db, stranger):
    db.execute(f"CREATE SCHEMA pgfresh_log; GRANT ALL ON SCHEMA pgfresh_log TO {STRANGER}")
    with pytest.raises(PgfreshError, match="belongs to"):
        stock(stranger, via="log")


def test_a_tables_owner_adds_partitions_though_the_log_is_anothers(db, superuser_db, stranger):
    db.execute("CREATE TABLE sales (id int) PARTITION BY LIST (id)")
    installation.install(superuser_db, Watch("sales", via="log", scope="id"))
    db.execute("CREATE TABLE one PARTITION OF sales FOR VALUES IN (1)")
    assert heard(db, db, "INSERT INTO sales VALUES (1)") == [["id=1"]]

    superuser_db.execute(f"ALTER TABLE sales OWNER TO {STRANGER}")
    [check] = doctor.check_log(db)
    assert check.status == "warning"
    superuser_db.execute(check.detail.partition("run: ")[2])
    stranger.execute("CREATE TABLE two (id int); ALTER TABLE sales ATTACH PARTITION two FOR VALUES IN (2)")
