"""Connections that are shared, used through the driver, or lost."""

import asyncio
import inspect
import signal
import sys

import psycopg
import psycopg2.extras
import pytest
from psycopg.types.string import TextLoader
from sqlalchemy import NullPool, exc, text
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.util import await_only, greenlet_spawn

from pgfresh.connections.handles import wire_for
from tests.support.attached import PRICE, on_each_driver

SHOPS = "SELECT count(*) FROM shops"


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
async def test_tasks_that_share_a_connection_lose_no_write(app):
    engine = AsyncEngine(app.engine)
    try:
        async with engine.begin() as connection:
            await connection.execute(text(PRICE), {"id": 1})
            await greenlet_spawn(app.warm, SHOPS, connection.sync_connection)  # so that its state is known
            await asyncio.gather(
                connection.execute(text(PRICE), {"id": 1}),  # its second run, at which it is examined
                connection.execute(text("INSERT INTO shops VALUES (3, 'east')")),
            )
    finally:
        await engine.dispose()
    assert app.db.execute(SHOPS).fetchone() == (3,)


@on_each_driver
def test_a_commit_that_ends_nothing_shares_no_old_snapshot(app):
    app.warm()
    with app.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
        app.value(connection=connection)
        connection.commit()
        app.db.execute("UPDATE products SET price = 0")
        app.listener.catch_up()
        app.value(connection=connection, id=2)
        assert app.value(id=2) == 0
        connection.exec_driver_sql("ROLLBACK")


@pytest.mark.parametrize("driver", ["psycopg2"])
@pytest.mark.parametrize("factory", [None, psycopg2.extras.RealDictCursor])
def test_a_write_through_any_of_psycopg2s_cursors_is_never_shared(app, factory):
    own = {"connection_factory": psycopg2.extras.NamedTupleConnection} if factory else {}
    app.attach(engine_options={"poolclass": NullPool, "connect_args": own})
    app.warm()
    with app.engine.connect() as connection:
        cursor = connection.connection.cursor(cursor_factory=factory)
        app.value(connection=connection, id=3)
        cursor.execute("UPDATE products SET price = 0")
        assert [app.value(connection=connection, id=n) for n in (2, 1)] == [0, 0]
    assert app.value(id=2) == 20


async def insert(raw):
    await raw.execute("INSERT INTO shops VALUES (3, 'east')")


async def copy(raw):
    await raw.copy_records_to_table("shops", records=[(3, "east")])


async def insert_in_a_block(raw):
    async with raw.transaction():
        await insert(raw)


@pytest.mark.parametrize("driver", ["asyncpg"])
@pytest.mark.parametrize("write", [insert, copy, insert_in_a_block])
async def test_a_write_through_asyncpg_after_a_hit_is_part_of_the_transaction(app, write):
    engine = AsyncEngine(app.engine)
    try:
        await greenlet_spawn(app.warm)
        for end, shops in [("rollback", 2), ("commit", 3)]:
            async with engine.connect() as connection:
                assert await greenlet_spawn(app.is_hit, connection=connection.sync_connection)
                await write((await connection.get_raw_connection()).driver_connection)
                await getattr(connection, end)()
            assert app.db.execute(SHOPS).fetchone() == (shops,)
    finally:
        await engine.dispose()


@on_each_driver
@pytest.mark.parametrize("in_transaction", [True, False])
def test_a_connection_lost_before_its_state_is_read_gives_the_usual_error(app, in_transaction):
    def error():
        with app.engine.connect() as connection:
            pid = app.value("SELECT pg_backend_pid(), set_config('app.shop', '1', false)", connection)
            if not in_transaction:
                connection.commit()
            app.db.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
            with pytest.raises(exc.DBAPIError) as caught:
                app.value(connection=connection)
        return type(caught.value), type(caught.value.orig), caught.value.connection_invalidated

    app.warm()
    with_the_cache = error()
    app.cache.detach()
    assert with_the_cache == error()


class Traced:
    def __init__(self, connection):
        self._connection = connection

    def __getattr__(self, name):
        return getattr(self._connection, name)


def test_a_connection_in_a_tracers_proxy_runs_uncached(app):
    options = {"creator": lambda: Traced(psycopg.connect(app.dsn)), "use_native_hstore": False}
    app.attach(engine_options=options)
    assert app.value() == 10
    assert "wrapped" in app.reason(PRICE)


def load_integers_as_text(app, connection):
    raw = connection.connection.driver_connection
    if app.driver == "asyncpg":
        await_only(raw.set_type_codec("int4", schema="pg_catalog", encoder=str, decoder=str))
    elif app.driver == "psycopg2":
        caster = psycopg2.extensions.new_type((23,), "INT4", lambda value, _cursor: value)
        psycopg2.extensions.register_type(caster, raw)
    else:
        raw.adapters.register_loader("int4", TextLoader)


@on_each_driver
def test_a_connection_with_a_loader_of_its_own_shares_no_results(app):
    with app.engine.connect() as usual, app.engine.connect() as own:
        load_integers_as_text(app, own)
        assert app.warm(connection=usual) == 10
        assert app.warm(connection=own) == "10"
        assert app.value(connection=usual) == 10


class TimeLimitError(Exception):
    """As a signal's handler raises it."""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("step", ["rows", "begin", "parse"])
def test_an_exception_from_a_signal_handler_reaches_the_application(app, step, monkeypatch):
    app.attach(engine_options={"isolation_level": "AUTOCOMMIT"})
    with app.engine.connect() as connection:
        wire = type(wire_for(connection.connection.driver_connection))
        send = getattr(wire, step)

        async def interrupted(*arguments):
            monkeypatch.setattr(wire, step, send)
            await send(*arguments)
            raise TimeLimitError

        app.value(connection=connection)
        monkeypatch.setattr(wire, step, interrupted)
        with pytest.raises(TimeLimitError):
            app.value(connection=connection)
        connection.execute(text("INSERT INTO shops VALUES (3, 'east')"))
        assert app.db.execute(SHOPS).fetchone() == (3,)  # so no transaction of ours was left open
        assert app.warm(connection=connection) == 10


# A signal can land between making a coroutine and awaiting it.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited:RuntimeWarning")
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_so_does_one_of_a_built_in_class_at_any_moment(app):
    raised = caught = 0

    def handler(*_):
        nonlocal raised
        raised += 1
        raise AssertionError

    app.warm()
    theirs = signal.signal(signal.SIGPROF, handler)
    try:
        for number in range(60):
            sql = f"SELECT price + {number} FROM products"
            app.rows(sql)  # the next run has it examined
            connection = app.engine.connect()
            try:
                interrupt_after(15 * number + 1)
                app.rows(sql, connection)
            except AssertionError:
                caught += 1
            finally:
                sys.setprofile(None)
                connection.invalidate()
                connection.close()
    finally:
        signal.signal(signal.SIGPROF, theirs)
    assert caught == raised > 30


def interrupt_after(calls):
    """Sends the signal as that many more functions of ours have been entered."""
    left = iter(range(calls, -1, -1))

    def count(frame, event, _):
        # Closing an unfinished generator counts as a call, though no handler could run there.
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            return
        if event == "call" and frame.f_globals.get("__name__", "").startswith("pgfresh") and not next(left):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGPROF)

    sys.setprofile(count)
