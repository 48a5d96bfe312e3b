"""What other roles can and cannot do with the log."""

import json
import re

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
    return list(json.loads(value(connection, "SELECT pgfresh_log.read_v2(%s::pg_snapshot)", since)).values())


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
        "SELECT setval('pgfresh_log.bell_v2', 1)",
        "TABLE pgfresh_log.secret_v2",
        "SELECT pgfresh_log.tend_v2(1)",
        "SELECT pgfresh_log.prune_v2(1, 256)",
        "CREATE FUNCTION pgfresh_log.tend_v2(text) RETURNS int RETURN 0",
        "CREATE TRIGGER t AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION pgfresh_record_table_v2()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stranger.execute(statement)
    with pytest.raises(PgfreshError, match="belongs to"):
        installation.install(stranger, Watch("mine", via="log"))


def test_no_setting_that_a_writer_can_find_hides_a_write(db, stranger):
    stock(db, via="log", scope="id")
    db.execute(f"GRANT SELECT, INSERT, UPDATE ON products TO {STRANGER}")
    sources = value(stranger, "SELECT string_agg(prosrc, ' ') FROM pg_proc WHERE proname ~ '_v2$'")
    names = sorted(set(re.findall(r"'(pgfresh\.\w+)'", sources)))
    with stranger.transaction():
        stranger.execute("SAVEPOINT s; INSERT INTO products (id) SELECT generate_series(3, 300)")
        assert "pgfresh.whole" not in value(stranger, "SELECT string_agg(name, ' ') FROM pg_settings")
        seen = {name: value(stranger, "SELECT current_setting(%s, true)", name) for name in names}
        assert seen["pgfresh.bulk_v2"] == "on"
        stranger.execute("ROLLBACK TO s")
        for name, setting in seen.items():
            stranger.execute("SELECT set_config(%s, %s, false)", [name, setting])
        stranger.execute("UPDATE products SET price = 11 WHERE id = 1")
    assert value(db, "SELECT count(*) FROM pgfresh_log.changes WHERE relation <> 0") == 1
    assert heard(db, stranger, "UPDATE products SET price = 12 WHERE id = 1") == [["*"]]


def test_a_writer_learns_no_scope_of_rows_that_it_cannot_read_nor_the_secret(db, stranger):
    stock(db, via="log", scope="id")
    db.execute("INSERT INTO products (id) SELECT generate_series(7770001, 7770300)")
    db.execute(f"GRANT DELETE ON products TO {STRANGER}")
    secret, printed = value(db, "SELECT last_value FROM pgfresh_log.secret_v2"), []
    stranger.add_notice_handler(
        lambda notice: printed.append(" ".join((notice.message_detail or "").split()))
    )
    stranger.execute("SET debug_print_plan = on; SET client_min_messages = log")
    stranger.execute("DELETE FROM products")
    plans = " ".join(printed)
    assert "PLANNEDSTMT" in plans
    for hidden in (b"id=777", b"whole_" + str(secret).encode()[:1]):
        assert " ".join(map(str, hidden)) not in plans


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
        CREATE OR REPLACE FUNCTION pgfresh_log.tend_v2(written oid) RETURNS boolean
        RETURN set_config('test.ran_as', current_user, false) IS NULL
    """)
    superuser_db.execute("DELETE FROM products")
    assert value(superuser_db, "SHOW test.ran_as") == db.info.user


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
