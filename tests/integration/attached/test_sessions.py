"""Roles, settings and search paths, also behind a pooler; and a catalog that changes under a statement."""

import pytest
from sqlalchemy import exc

from db_triggers.watches import installation
from pgfresh import Watch
from tests.support.attached import on_each_driver
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import wait_until

MINE = "SELECT sum(price) FROM products"
AS_TENANT = "SELECT set_config('app.shop', :shop, :local)"


def protect(db):
    db.execute("""
        ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own ON products USING (shop_id::text = current_setting('app.shop', true))
    """)


def two_tenants_take_turns(app, *, local):
    for shop, total in 4 * [("1", 30), ("2", 30 + 5)]:
        with app.engine.begin() as connection:
            app.rows(AS_TENANT, connection, shop=shop, local=local)
            assert app.value(MINE, connection) == total
    assert app.cache.stats()["hits"] >= 4
    assert app.warm(MINE) == (None if local else 35)


@pytest.fixture
def tenants(app):
    app.db.execute("INSERT INTO products VALUES (4, 2, 5)")
    protect(app.db)
    app.attach()


@on_each_driver
@pytest.mark.parametrize("local", [True, False])
def test_two_tenants_on_one_connection(app, tenants, local):
    two_tenants_take_turns(app, local=local)


@on_each_driver
def test_two_tenants_behind_a_pooler(app, tenants):
    with pgbouncer(app.dsn, default_pool_size=1) as url:
        plain = {"psycopg": {"prepare_threshold": None}, "psycopg2": {}}
        plain |= {"psycopg_async": plain["psycopg"], "asyncpg": {"prepared_statement_name_func": str}}
        plain["asyncpg"]["prepared_statement_cache_size"] = 0
        app.attach(url, {"connect_args": plain[app.driver]})
        two_tenants_take_turns(app, local=True)
        app.engine.dispose()


@pytest.mark.parametrize("level", ["READ COMMITTED", "AUTOCOMMIT"])
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_state_that_another_client_left_in_a_pooler_is_in_the_key(app, tenants, level):
    with pgbouncer(app.dsn, default_pool_size=1) as url:
        app.attach(url, {"isolation_level": level})
        with app.engine.connect() as ours, app.engine.connect() as theirs:
            for shop, total in 2 * [("1", 30), ("2", 35)]:
                app.rows(AS_TENANT, theirs, shop=shop, local=False)
                theirs.commit()
                for _ in range(3):
                    assert app.value(MINE, ours) == total
                    ours.commit()
        assert app.cache.stats()["hits"] >= 6


@on_each_driver
def test_a_setting_that_a_rollback_undoes(app):
    hour = "SELECT to_char(timestamptz '2026-01-01 12:00Z', 'HH24') FROM shops"
    with app.engine.connect() as connection:
        connection.exec_driver_sql("SET TimeZone = 'UTC'")
        connection.commit()
        nested = connection.begin_nested()
        connection.exec_driver_sql("SET TimeZone = 'Asia/Tokyo'")
        assert app.warm(hour, connection) == "21"
        nested.rollback()
        assert app.warm(hour, connection) == "12"
        connection.exec_driver_sql("SET TimeZone = 'Asia/Tokyo'")
        assert app.is_hit(hour, connection)
        connection.rollback()
        assert app.value(hour, connection) == "12"


def test_each_search_path_has_its_own_tables(app):
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    installation.install(app.db, Watch("other.products", via="log"))
    with app.engine.connect() as connection:
        assert app.warm(connection=connection) == 10
        connection.exec_driver_sql("SET LOCAL search_path = other")
        assert app.warm(connection=connection) == 77
        connection.rollback()
        assert app.value(connection=connection) == 10


def test_a_temporary_table_hides_a_real_one(app):
    with app.engine.connect() as connection:
        app.warm(connection=connection)
        connection.exec_driver_sql("CREATE TEMP TABLE products AS SELECT 1 AS id, 5 AS price")
        connection.commit()
        assert [app.value(connection=connection) for _ in range(3)] == [5, 5, 5]
        assert app.warm() == 10
        assert app.warm("SELECT name FROM shops WHERE id = 1", connection) == "north"


def test_a_replaced_view_and_a_revoked_grant_show_in_the_next_unit(app):
    app.db.execute("CREATE VIEW dear AS SELECT max(price) FROM products")
    assert app.warm("SELECT * FROM dear") == 30
    app.db.execute("CREATE OR REPLACE VIEW dear AS SELECT max(id) FROM shops")
    assert app.value("SELECT * FROM dear") == 2
    assert app.warm("SELECT * FROM dear") == 2
    app.db.execute("INSERT INTO shops VALUES (3, 'east')")
    assert app.value("SELECT * FROM dear") == 3

    app.warm()
    app.db.execute("REVOKE SELECT ON products FROM CURRENT_USER")
    with pytest.raises(exc.ProgrammingError, match="permission denied"):
        app.value()


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("ALTER TABLE shops ADD COLUMN town text", [(1, "north", None)]),
        ("TRUNCATE shops CASCADE", []),
        ("ALTER TABLE shops ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", []),
        ("ALTER TABLE shops DISABLE TRIGGER USER; UPDATE shops SET name = 'x'", [(1, "x")]),
        ("ALTER TABLE shops RENAME TO old; CREATE TABLE shops AS SELECT 1 AS id", [(1,)]),
    ],
)
def test_so_does_a_change_to_a_table(app, change, then):
    app.warm("SELECT * FROM shops WHERE id = 1")
    app.db.execute(change)
    assert [app.rows("SELECT * FROM shops WHERE id = 1") for _ in range(3)] == 3 * [then]


def test_a_replaced_function_and_a_shadowing_table_show_within_the_bound(app):
    app.db.execute("CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql RETURN 2 * n")
    app.attach(max_staleness=0.4)
    sql = "SELECT twice(price) FROM products WHERE id = 1"
    wait_until(lambda: app.is_hit(sql))
    app.db.execute("CREATE OR REPLACE FUNCTION twice(n int) RETURNS int LANGUAGE sql RETURN 3 * n")
    wait_until(lambda: app.value(sql) == 30)
    wait_until(lambda: app.is_hit(sql))
    [(user,)] = app.db.execute("SELECT current_user")
    app.db.execute(f'CREATE SCHEMA "{user}"; CREATE TABLE "{user}".products AS SELECT 1 AS id, 1 AS price')
    wait_until(lambda: app.value(sql) == 3)


def test_a_function_can_be_declared_pure(app):
    app.db.execute("""
        CREATE FUNCTION dearest() RETURNS int LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN (SELECT max(price) FROM products); END'
    """)
    sql = "SELECT dearest() FROM shops"
    assert "dearest" in app.reason(sql)
    app.attach(pure={"dearest": ["products"]})
    assert app.warm(sql) == 30
    app.db.execute("UPDATE products SET price = 99")
    assert app.value(sql) == 99


def test_another_database_is_never_served(app, databases):
    app.warm()
    url = databases.create()
    app.attach(url)
    with app.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE products AS SELECT 1 AS id, 5 AS price")
    assert "another server or database" in app.reason("SELECT price FROM products")
    app.engine.dispose()
    databases.drop(url)


def test_a_ping_on_checkout_costs_only_itself(app):
    app.attach(engine_options={"pool_pre_ping": True})
    app.warm()
    with app.sending(2):
        assert app.is_hit()


@on_each_driver
@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_two_phase_transaction_takes_its_tenant_with_it(app, tenants, end):
    with app.engine.connect() as connection:
        for shop, total in [("1", 30), (None, None)]:
            transaction = connection.begin_twophase()
            if shop:
                app.rows(AS_TENANT, connection, shop=shop, local=True)
            assert app.warm(MINE, connection) == total
            getattr(transaction, end)()


@on_each_driver
def test_a_commit_through_the_driver_ends_a_local_setting(app, tenants):
    with app.engine.connect() as connection:
        app.rows(AS_TENANT, connection, shop="1", local=True)
        assert app.warm(MINE, connection) == 30
        connection.connection.commit()
        assert app.value(MINE, connection) is None
