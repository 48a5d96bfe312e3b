"""A function that is not given its session, where a global or a hook decides whose rows it reads."""

import asyncio
import functools
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from unittest.mock import Mock

import pytest
from sqlalchemy import event, text
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import pgfresh.sqlalchemy
from db_triggers.watches import installation
from pgfresh import Watch, cached
from pgfresh.core.hit import enclosing_load
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until

PRICE = text("SELECT price FROM products WHERE id = 1")
PRICES = {"public": 10, "acme": 77}
tenant = ContextVar("tenant", default="public")


@pytest.fixture
def engines(app):
    app.db.execute("CREATE SCHEMA acme; CREATE TABLE acme.products AS SELECT 1 AS id, 77 AS price")
    installation.install(app.db, Watch("acme.products", via="log"))
    options = {name: {"connect_args": {"options": f"-c search_path={name}"}} for name in PRICES}
    return {name: app.attach(engine_options=options[name]) for name in PRICES}


def bind_the_session(engines):
    scoped = scoped_session(sessionmaker())
    return scoped, lambda name: (scoped.remove(), scoped(bind=engines[name]))


def configure_the_scoped_factory(engines):
    scoped = scoped_session(sessionmaker(), scopefunc=lambda: 1)
    return scoped, lambda name: (scoped.remove(), scoped.configure(bind=engines[name]))


def choose_in_the_factory(engines):
    scoped = scoped_session(lambda: Session(engines[tenant.get()]))
    return scoped, lambda name: (scoped.remove(), tenant.set(name))


def configure_a_sessionmaker(engines):
    maker = sessionmaker()
    return maker, lambda name: maker.configure(bind=engines[name])


@pytest.mark.parametrize(
    "way", [bind_the_session, configure_the_scoped_factory, choose_in_the_factory, configure_a_sessionmaker]
)
def test_a_global_factory_that_is_bound_to_each_tenants_engine(app, engines, way):
    factory, enter = way(engines)

    @cached(app.listener)
    def price():
        with factory() as session:
            return session.scalar(PRICE)

    for name in ["public"] * 3 + ["acme", "public"] * 3:
        enter(name)
        assert price() == PRICES[name]
    for name in PRICES:
        enter(name)
        assert is_hit(price)


def test_the_same_on_asyncio(app, engines):
    async def main():
        url = app.dsn.replace("://", "+psycopg://")
        scoped = async_scoped_session(async_sessionmaker(), asyncio.current_task)
        each = {n: create_async_engine(url, connect_args={"options": f"-c search_path={n}"}) for n in PRICES}
        for engine in each.values():
            pgfresh.sqlalchemy.attach(engine, listener=app.listener)

        @cached(app.listener)
        async def price():
            return await scoped.scalar(PRICE)

        for name in ["public"] * 3 + ["acme", "public"] * 3:
            scoped(bind=each[name])
            assert await price() == PRICES[name]
            await scoped.remove()
        assert price.stats()["hits"] >= 4
        await asyncio.gather(*(engine.dispose() for engine in each.values()))

    asyncio.run(main())


def test_a_tenant_that_waits_for_anothers_first_load_does_not_take_it(app, engines):
    scoped, enter = bind_the_session(engines)
    loading = threading.Event()

    @cached(app.listener)
    def price():
        if not loading.is_set():
            loading.set()
            wait_until(lambda: enclosing_load().joined)
        with scoped() as session:
            return session.scalar(PRICE)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(lambda: enter("public") and price())
        assert loading.wait(10)
        second = pool.submit(lambda: enter("acme") and price())
        assert (first.result(), second.result()) == (10, 77)


def test_a_function_that_makes_or_binds_its_own_session_hits_from_its_second_call(app, engines):
    scoped = scoped_session(sessionmaker())

    def with_its_own_factory(name):
        with sessionmaker(engines[name])() as session:
            return session.scalar(PRICE)

    def binding(name):
        try:
            return scoped(bind=engines[name]).scalar(PRICE)
        finally:
            scoped.remove()

    for function in map(cached(app.listener), (with_its_own_factory, binding)):
        assert (function("acme"), is_hit(function, "acme"), function("public")) == (77, True, 10)


def set_tenant(cursor):
    if tenant.get() != "public":
        cursor.execute(f"SET LOCAL search_path = {tenant.get()}")


class Hooks:
    def __init__(self):
        self.seen = []

    def __call__(self, _conn, cursor, *_):
        set_tenant(cursor)

    def timing(self, conn, _cursor, statement, _parameters, context, _many):
        context.began = conn.info["began"] = time.time()
        logging.getLogger("slow").debug("%s on %s", statement, conn.engine.url)


SETTING = {
    "through a helper": (lambda conn, cursor, *_: set_tenant(cursor), {}),
    "through the context": (lambda *arguments: set_tenant(arguments[4].cursor), {}),
    "by name": (lambda **named: set_tenant(named["cursor"]), {"named": True}),
    "in a closure": (lambda _, cursor, *__: (lambda: set_tenant(cursor))(), {}),
    "an object": (Hooks(), {}),
    "a partial": (functools.partial(lambda _, __, its, *___: set_tenant(its), None), {}),
    "a mock": (Mock(side_effect=Hooks()), {}),
}
WATCHING = {
    "counting": (lambda *arguments: Hooks().seen.append(arguments[2]), {}),
    "by name": (lambda **named: Hooks().seen.append(named["statement"]), {"named": True}),
    "timing": (Hooks().timing, {}),
    "commenting": (lambda _, __, sql, values, *___: (f"{sql} /* app */", values), {"retval": True}),
}


def functions_under(app, hook, options):
    event.listen(app.engine, "before_cursor_execute", hook, **options)
    given = cached(app.listener)(lambda session: session.scalar(PRICE))

    def call_given():
        with Session(app.engine) as session:
            return given(session)

    own = cached(app.listener)(lambda: app.value())
    return {call_given: given, own: own}


@pytest.mark.parametrize("hook", SETTING)
def test_a_statement_hook_that_sets_the_tenant_for_some_callers(app, engines, hook, caplog):
    app.attach()
    for call in functions_under(app, *SETTING[hook]):
        for name in ["public"] * 3 + ["acme", "public"]:
            tenant.set(name)
            assert call() == PRICES[name]
    assert "vary=" in logged(caplog)[0]


@pytest.mark.parametrize("hook", WATCHING)
def test_one_that_only_watches_costs_no_hit(app, hook):
    for call, function in functions_under(app, *WATCHING[hook]).items():
        assert ({call() for _ in range(3)}, function.stats()["hits"]) == ({10}, 2)
