"""Installing and removing watches on a live database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.installation import inspect, install, uninstall
from pgfresh import PgfreshError, Watch, install_sql
from tests.support.shop import connect, stock, value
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
