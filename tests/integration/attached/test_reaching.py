"""The listener reaches the database as its engine does, and knows what stands in between."""

import asyncio
import secrets

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import event, make_url
from sqlalchemy.util import await_only

import pgfresh
import pgfresh.sqlalchemy
from db_triggers import routes
from db_triggers.freshness import waiting
from tests.support.attached import engine_for, on_each_driver
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import logged
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


@pytest.fixture
def attach(app):
    """Attaches an engine with no `listener=`."""
    caches = []

    def attach(engine):
        app.engines.append(engine)
        app.engine, app.cache = engine, pgfresh.sqlalchemy.attach(engine)
        caches.append(app.cache)
        app.cache.listener.start()
        return app.cache.listener

    yield attach
    for cache in caches:
        cache.detach()


def seen_by(listener, setting):
    question = waiting.ask(listener.feed, f"SELECT current_setting('{setting}', true)", waiting.THREAD)
    return waiting.run_blocking(question)


@on_each_driver
def test_with_the_engines_options(app, attach):
    url, arguments = make_url(app.dsn), {"server_settings": {"app.note": "a+b c"}}
    if app.driver != "asyncpg":
        url, arguments = url.update_query_dict({"options": r"-c app.note=a+b\ c"}), {}
    arguments["password"] = (lambda: url.password) if app.driver == "asyncpg" else url.password
    listener = attach(engine_for(url.set(password="wrong"), app.driver, connect_args=arguments))
    assert seen_by(listener, "app.note") == "a+b c"
    assert app.warm() == 10


@pytest.mark.parametrize("connects", [False, True])
@on_each_driver
def test_with_a_new_token_for_each_connection(app, attach, databases, superuser_db, connects):
    user, tokens = f"{databases.role}_iam", []

    def rotate():
        tokens.append(secrets.token_hex(8))
        superuser_db.execute(f"ALTER ROLE {user} PASSWORD '{tokens[-1]}'")

    def provide_token(dialect, _record, positional, named):
        named["password"] = await_only(asyncio.sleep(0, tokens[-1])) if dialect.is_async else tokens[-1]
        return dialect.connect(*positional, **named) if connects else None

    superuser_db.execute(f"CREATE ROLE {user} LOGIN IN ROLE {databases.role}")
    try:
        rotate()
        engine = engine_for(with_parts(app.proxy.url, user=user, password="none"), app.driver)
        event.listen(engine, "do_connect", provide_token)
        app.proxy.drop_notifications = False
        listener = attach(engine)
        assert app.warm() == 10
        rotate()
        engine.dispose()
        app.proxy.sever()
        wait_until(lambda: listener.status().reconnects and listener.status().serving)
        assert app.warm() == 10
    finally:
        superuser_db.execute(f"DROP ROLE {user}")


def test_without_a_hook_that_needs_a_request(app, attach, caplog):
    engine = engine_for(app.dsn)

    @event.listens_for(engine, "do_connect")
    def needs_request(_dialect, record, _positional, _named):
        assert record.dbapi_connection is None, "secret"

    attach(engine)
    assert app.warm() == 10
    [warning] = logged(caplog)
    assert "do_connect hook raised AttributeError" in warning


@on_each_driver
def test_a_proxy_that_only_makes_up_the_key_is_no_pooler(app, attach):
    app.proxy.makes_up_key, app.proxy.drop_notifications = True, False
    attach(engine_for(app.proxy.url, app.driver, isolation_level="AUTOCOMMIT"))
    with app.engine.connect() as connection:
        app.warm(connection=connection)
        wire = connection.info["pgfresh_session"].wire
        before = wire.traffic()
        with pgfresh.uncached():
            app.value(connection=connection, id=2)
        query = wire.traffic() - before
        with pgfresh.fresh():
            assert not app.is_hit(connection=connection, id=2)
        assert wire.traffic() - before == 2 * query


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_pgbouncer_is_never_taken_for_such_a_proxy(app, attach, mode):
    with pgbouncer(app.dsn, mode) as url:
        attach(engine_for(url))
        assert app.warm() == 10
        assert int(conninfo_to_dict(url)["port"]) not in {route.port for route in routes.unpooled}
