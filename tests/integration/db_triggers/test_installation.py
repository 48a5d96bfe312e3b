"""Installing and removing watches on a live database."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, NullPool, Table, create_engine

import pgfresh.sqlalchemy
from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches import catalog, installation
from db_triggers.watches.installation import inspect, install, uninstall
from pgfresh import PgfreshError, Watch, install_sql
from tests.support.shop import connect, logged, stock, value
from tests.support.waiting import wait_until


def installed(db):
    [[relation]] = inspect(db, [TableName.parse("products")])
    return relation.watch


def test_installing_again_waits_for_nobody(products, dsn, db):
    with connect(dsn, autocommit=False) as other:
        other.execute("LOCK products")
        assert install(db, Watch("public.PRODUCTS"), lock_timeout=0.001) is False


def test_a_change_gives_up_behind_a_lock_and_leaves_the_watch(products, dsn, db):
    with connect(dsn, autocommit=False) as other:
        other.execute("UPDATE products SET price = 0")
        with pytest.raises(PgfreshError, match=r"kept products locked for 0\.05 s"):
            install(db, Watch("products", scope="id"), lock_timeout=0.05)
        with pytest.raises(PgfreshError, match="nothing was changed"):
            uninstall(db, "products", lock_timeout=0.05)
    assert installed(db) == Watch("public.products")
    assert value(db, "SHOW lock_timeout") == "0"


def test_a_narrower_watch_needs_replace(db):
    wide = {"where": {"status": ["draft", "published"]}, "columns": ["note", "price"]}
    stock(db, **wide)
    for narrowing in ({"where": {"status": "published"}}, {"columns": ["price"]}):
        with pytest.raises(InputError, match=r"wider watch .*--columns note,price.*--replace"):
            install(db, Watch("products", **wide | narrowing))
    assert installed(db) == Watch("public.products", **wide)

    assert install(db, Watch("products", columns=["price"]), replace=True)
    assert install(db, Watch("products"))
    assert installed(db) == Watch("public.products")


def test_uninstall_leaves_other_triggers_and_a_function_in_use(products, db):
    db.execute("""
        CREATE TABLE other (id int);
        CREATE TRIGGER theirs BEFORE UPDATE ON products
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()
    """)
    install(db, Watch("other"))
    assert [uninstall(db, "products"), uninstall(db, "products")] == [True, False]
    assert value(db, "SELECT array_agg(tgname) FROM pg_trigger WHERE tgrelid = 'products'::regclass") == [
        "theirs"
    ]
    assert not install(db, Watch("other"))
    uninstall(db, "other")
    assert value(db, "SELECT to_regproc('pgfresh_notify_v1')") is None


def test_several_processes_may_install_at_once(dsn, db):
    db.execute("CREATE TABLE products (id int)")

    def attempt(_):
        with connect(dsn) as connection:
            return install(connection, Watch("products"))

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, range(4))) == [False, False, False, True]


@pytest.mark.parametrize("via", ["notify", "log"])
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_two_transactions_may_run_a_first_install_at_once(dsn, db, via, isolation):
    db.execute("CREATE TABLE products (id int); CREATE TABLE other (id int)")
    watches = [Watch(table, scope="id", via=via) for table in ("products", "other")]

    def begin(connection, watch):
        for statement in [f"BEGIN ISOLATION LEVEL {isolation}", *install_sql(watch)]:
            connection.execute(statement)

    with connect(dsn) as first, connect(dsn) as second, ThreadPoolExecutor(1) as pool:
        begin(first, watches[0])
        waiting = pool.submit(begin, second, watches[1])
        wait_until(lambda: value(db, "SELECT pg_blocking_pids(%s)", second.info.backend_pid))
        first.execute("COMMIT")
        waiting.result()
        second.execute("COMMIT")
    assert [install(db, watch) for watch in watches] == [False, False]


def test_what_cannot_be_installed_is_explained(db, superuser_db):
    db.execute("""
        CREATE TABLE sales (id int, body json) PARTITION BY LIST (id);
        CREATE TABLE north PARTITION OF sales DEFAULT;
        CREATE VIEW report AS TABLE sales; CREATE MATERIALIZED VIEW summary AS TABLE sales
    """)
    superuser_db.execute("CREATE TABLE theirs (id int)")
    for watch, message in [
        (Watch("absent"), "There is no table absent"),
        (Watch("north"), "Name its partitioned table"),
        (Watch("report"), "is a view.*: public.sales"),
        (Watch("summary"), "needs no watch"),
        (Watch("sales", scope="ID"), "no column 'ID'. It has: id, body"),
        (Watch("sales", where={"id": "one"}), "Correct --where"),
        (Watch("sales", where={"body": "{}"}), "Correct --where"),
        (Watch("theirs"), "Connect as its owner"),
    ]:
        with pytest.raises(PgfreshError, match=message):
            install(db, watch)
    assert value(db, "SELECT count(*) FROM pg_trigger") == 0


def verdict(db, table):
    name = TableName.parse(table)
    return catalog.judge(name, *inspect(db, [name]))


def modelled(*tables):
    metadata = MetaData()
    for table in tables:
        Table(table, metadata, Column("id", Integer, primary_key=True))
    return metadata


@pytest.fixture
def engine(dsn):
    return create_engine(dsn.replace("://", "+psycopg://"), poolclass=NullPool)


def test_a_child_follows_its_parents_watch_unless_it_has_one_of_its_own(db, engine):
    db.execute("""
        CREATE TABLE products (id int, sku int); CREATE TABLE plain () INHERITS (products);
        CREATE TABLE special () INHERITS (products)
    """)
    pgfresh.sqlalchemy.install(engine, modelled("products"))
    assert verdict(db, "products").problem is None
    install(db, Watch("special", via="log"))
    install(db, Watch("products", via="log", scope="sku"))
    assert [verdict(db, child).watch.scope for child in ("plain", "special")] == ["sku", None]
    assert not install(db, Watch("products", via="log", scope="sku"))


def test_installing_for_models_gives_up_on_a_locked_table_and_does_the_rest(db, dsn, engine, monkeypatch):
    db.execute("CREATE TABLE busy (id int); CREATE TABLE calm (id int)")
    monkeypatch.setattr(installation, "LOCK_TIMEOUT", 0.05)
    with connect(dsn, autocommit=False) as writer:
        writer.execute("DELETE FROM busy")
        with pytest.raises(PgfreshError, match=r"public\.busy: another transaction held a lock"):
            pgfresh.sqlalchemy.install(engine, modelled("busy", "calm"))
    assert [verdict(db, table).reason for table in ("busy", "calm")] == [catalog.Reason.NO_WATCH, None]
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        assert len(pgfresh.sqlalchemy.install(connection, modelled("busy", "calm"))) == 1


# The columns that matter of each extension's catalog, as its install script makes them.
CATALOGS = {
    "Citus": """
        SET allow_system_table_mods = on;
        CREATE TABLE pg_catalog.pg_dist_partition AS
        SELECT unnest('{early,late}'::regclass[]) AS logicalrelid;
        GRANT SELECT ON pg_catalog.pg_dist_partition TO PUBLIC
    """,
    "TimescaleDB": """
        CREATE SCHEMA _timescaledb_catalog; GRANT USAGE ON SCHEMA _timescaledb_catalog TO PUBLIC;
        CREATE TABLE _timescaledb_catalog.hypertable AS
        SELECT name 'public' AS schema_name, unnest('{early,late}'::name[]) AS table_name;
        GRANT SELECT ON _timescaledb_catalog.hypertable TO PUBLIC
    """,
}


@pytest.mark.parametrize("extension", CATALOGS)
def test_a_table_whose_rows_an_extension_keeps_elsewhere_is_skipped(databases, extension, caplog):
    url, metadata = databases.create(), modelled("early", "late", "plain")
    engine = create_engine(url.replace("://", "+psycopg://"), poolclass=NullPool)
    metadata.create_all(engine)
    with connect(url) as db, connect(databases.as_superuser(url)) as superuser:
        install(db, Watch("early", via="log"))
        superuser.execute(CATALOGS[extension])
        assert verdict(db, "early").reason is catalog.Reason.UNWATCHABLE
        assert verdict(db, "early").problem.endswith("Run: pgfresh uninstall public.early")
        with pytest.raises(InputError, match=f"managed by {extension}"):
            install(db, Watch("late"))

        assert [watch.table for watch in pgfresh.sqlalchemy.install(engine, metadata)] == ["public.plain"]
        assert any(f"public.late is managed by {extension}" in line for line in logged(caplog))
        pgfresh.sqlalchemy.declare(metadata)
        with engine.connect() as connection:
            changes = compare_metadata(MigrationContext.configure(connection), metadata)
        assert changes == [("uninstall_watch", Watch("early", via="log"))]
