"""Backups, restores, partitions and publications work as they did before the watch."""

import subprocess

import psycopg
import pytest

from db_triggers import doctor
from db_triggers.watches import installation
from pgfresh import Listener, Watch
from retrieval.apps.local_postgres import throwaway_server
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.standby import standby
from tests.support.urls import with_parts

WATCH = Watch("products", via="log", scope="id")
BULK = "INSERT INTO products (id) SELECT generate_series(3, 1000)"


@pytest.fixture(scope="module")
def server(postgres_version):
    with throwaway_server(version=postgres_version, tcp=True) as server, connect(server.url) as db:
        db.execute("CREATE ROLE backup LOGIN PASSWORD 'backup'; CREATE ROLE shop; CREATE ROLE other")
        yield server


@pytest.fixture
def new_database(server, request):
    def create(suffix=""):
        name = f"db{abs(hash(request.node.name))}{suffix}"
        with connect(server.url) as db:
            db.execute(f"CREATE DATABASE {name}")
        return with_parts(server.url, dbname=name)

    return create


def run(server, program, *arguments, given=None):
    done = subprocess.run([server.bin / program, *arguments], input=given, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def dump_as_backup(server, url):
    return run(server, "pg_dump", with_parts(url, user="backup", password="backup"))


def test_a_read_only_role_with_default_privileges_dumps_the_primary_and_a_standby(server, new_database):
    with connect(url := new_database()) as db:
        for kind in ("TABLES", "SEQUENCES"):
            db.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON {kind} TO backup")
        stock(db, via="log", scope="id")
        db.execute(BULK)
        assert [check.status for check in doctor.check_log(db)] == ["ok"]
    assert b"COPY public.products" in dump_as_backup(server, url)
    with standby(server) as replica:
        assert b"COPY public.products" in dump_as_backup(server, replica.url_for(url))


def test_the_owner_of_all_that_is_logged_dumps_what_a_superuser_has_watched(server, new_database):
    may_read = "SELECT has_table_privilege('backup', 'pgfresh_log.changes', 'SELECT')"
    with connect(url := new_database()) as db:
        db.execute("CREATE TABLE products (id int); ALTER TABLE products OWNER TO backup")
        db.execute("ALTER TABLE products ENABLE ROW LEVEL SECURITY")
        for _ in range(2):
            installation.install(db, WATCH)
            assert b"COPY public.products" in dump_as_backup(server, url)
        db.execute("CREATE TABLE salaries (id int); ALTER TABLE salaries OWNER TO other")
        installation.install(db, Watch("salaries", via="log", scope="id"))
        assert not value(db, may_read)
        assert not value(db, may_read.replace("backup", "other"))


def test_a_role_reads_the_log_only_while_it_may_read_all_that_is_logged(server, new_database):
    with connect(url := new_database()) as db:
        stock(db, via="log", scope="id")
        db.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO backup")
        [check] = doctor.check_log(db)
        assert "GRANT SELECT ON pgfresh_log.changes TO backup" in check.detail
        assert not installation.install(db, WATCH)
        dump_as_backup(server, url)

        db.execute("CREATE TABLE salaries (id int)")
        installation.install(db, Watch("salaries", via="log", scope="id"))
        assert [check.status for check in doctor.check_log(db)] == ["ok"]
        db.execute("SET ROLE backup")
        for part in ("changes", "secret_v2"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(f"TABLE pgfresh_log.{part}")


def test_a_role_that_reads_all_data_is_not_shown_the_keys_of_rows_that_a_policy_hides(server, new_database):
    with connect(url := new_database()) as db, Listener(url) as listener:
        db.execute("CREATE ROLE analyst LOGIN PASSWORD 'analyst' IN ROLE pg_read_all_data")
        analyst_url = with_parts(url, user="analyst", password="analyst")
        stock(db, via="log", scope="id")
        assert b"COPY public.products" in run(server, "pg_dump", analyst_url)

        db.execute("ALTER TABLE products ENABLE ROW LEVEL SECURITY")
        assert "changes ENABLE ROW LEVEL SECURITY" in next(doctor.check_log(db)).detail
        installation.install(db, WATCH)
        price = reader(listener, db, vary=lambda: None)
        assert warm(price) == 10
        db.execute("UPDATE products SET price = 11")
        listener.catch_up()
        assert price() == 11
        with connect(analyst_url) as analyst:
            assert value(analyst, "SELECT count(*) FROM pgfresh_log.changes") == 0
        assert value(db, "SELECT count(*) FROM pgfresh_log.changes") == 2

        db.execute("ALTER TABLE products DISABLE ROW LEVEL SECURITY")
        installation.install(db, WATCH)
        assert b"COPY public.products" in run(server, "pg_dump", analyst_url)
        db.execute("DROP ROLE analyst")


@pytest.mark.parametrize("log_there", [False, True], ids=["no log", "another role's log"])
def test_one_schema_restores_takes_writes_and_is_cached_once_installed_again(server, new_database, log_there):
    with connect(url := new_database()) as db:
        db.execute(
            "CREATE SCHEMA pgfresh_log AUTHORIZATION shop; CREATE SCHEMA sales; SET search_path = sales"
        )
        stock(db, via="log", scope="id")
    dump = run(server, "pg_dump", "--format=custom", "--schema=sales", url)
    copy = with_parts(new_database("_copy"), options="-csearch_path=sales,public")
    with connect(copy) as db, Listener(copy, max_staleness=30) as listener:
        if log_there:
            db.execute("CREATE SCHEMA pgfresh_log AUTHORIZATION other; CREATE TABLE theirs (id int)")
            installation.install(db, Watch("theirs", via="log"))
        run(server, "pg_restore", "--exit-on-error", "--dbname", copy, given=dump)
        read = reader(listener, db, strict=True)
        assert read() == 10
        db.execute(f"{BULK}; UPDATE products SET price = 11")
        assert (read(), is_hit(read)) == (11, False)
        assert installation.install(db, WATCH)
        listener.catch_up()
        assert warm(read) == 11
        db.execute("UPDATE products SET price = 12 WHERE id = 1")
        assert read() == 12


@pytest.mark.parametrize("via", ["log", "notify"])
@pytest.mark.parametrize("attached", ["", "PARTITION BY LIST (id)"], ids=["plain", "partitioned"])
def test_a_watched_table_is_attached_to_the_one_that_took_its_name(db, listener, via, attached):
    watch = Watch("products", via=via, scope="id")
    db.execute(f"CREATE TABLE products (id int, price int) {attached}")
    if attached:
        db.execute("CREATE TABLE rest PARTITION OF products DEFAULT")
    installation.install(db, watch)
    db.execute("""
        INSERT INTO products VALUES (1, 10); ALTER TABLE products RENAME TO early;
        CREATE TABLE products (id int, price int) PARTITION BY RANGE (id)
    """)
    installation.install(db, watch)
    db.execute("ALTER TABLE products ATTACH PARTITION early FOR VALUES FROM (0) TO (10)")
    read = reader(listener, db, strict=True)
    assert warm(read) == 10
    db.execute("UPDATE early SET price = 11")
    assert warm(read) == 11

    db.execute("ALTER TABLE products DETACH PARTITION early")
    read = reader(listener, db, "SELECT price FROM early", "early", strict=True)
    assert warm(read) == 11
    db.execute("UPDATE early SET price = 12")
    assert read() == 12


def test_a_bulk_write_to_many_partitions_uses_few_subtransactions_and_is_heard_in_each(server, new_database):
    with connect(new_database()) as db:
        db.execute("CREATE TABLE events (id int) PARTITION BY HASH (id)")
        for n in range(64):
            db.execute(f"CREATE TABLE p{n} PARTITION OF events FOR VALUES WITH (MODULUS 64, REMAINDER {n})")
        installation.install(db, Watch("events", via="log", scope="id"))
        xid = "SELECT pg_current_xact_id()::text::bigint"
        before = value(db, xid)
        db.execute("INSERT INTO events SELECT generate_series(1, 19200)")
        assert value(db, xid) - before < 32  # a backend keeps track of 64
        whole = "SELECT count(DISTINCT relation) FROM pgfresh_log.changes WHERE scopes = '{*}'"
        assert value(db, whole) == 64


def test_no_publication_takes_any_of_the_log_along(superuser_db):
    db = superuser_db
    stock(db, via="log", scope="id")
    # Publications leave out what is unlogged. Sequences can be so from 15 on, and are published from 19 on.
    kinds = ["r", "S"] if db.info.server_version >= 150000 else ["r"]
    persistence = """
        SELECT array_agg(DISTINCT relpersistence::text) FROM pg_class
        WHERE relnamespace = 'pgfresh_log'::regnamespace AND relkind::text = ANY (%s)
    """
    assert value(db, persistence, kinds) == ["u"]
    if db.info.server_version >= 190000:
        with db.transaction(force_rollback=True):
            db.execute("CREATE SEQUENCE theirs; CREATE PUBLICATION everything FOR ALL SEQUENCES")
            assert value(db, "SELECT array_agg(sequencename::text) FROM pg_publication_sequences") == [
                "theirs"
            ]
