"""Functions whose sessions get their state in ways that are hard to see."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import ContextVar, copy_context

import flask
import flask.views
import psycopg
import pytest
from sqlalchemy import Integer, NullPool, cast, create_engine, event, func, select, text
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from db_triggers.watches import installation
from pgfresh import Watch, cached
from pgfresh.core.loads import flights
from tests.support.attached import Product, Shop, closing_engine, engine_for
from tests.support.shop import PRICE, connect, is_hit, logged, value
from tests.support.waiting import wait_until

BOTH = "public.products", "acme.products"
tenant = ContextVar("tenant", default="public")


@pytest.fixture
def engines(app):
    app.db.execute("CREATE SCHEMA acme; CREATE TABLE acme.products AS SELECT 1 AS id, 77 AS price")
    installation.install(app.db, Watch("acme.products", via="log"))
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing_engine(engine_for(app.dsn, **options)))


def price(session):
    return session.scalar(select(Product.price).filter_by(id=1))


def second_tenant_gets_its_own(call):
    """The first has had time to fill the cache, and nothing has shown yet that there is another."""

    def as_tenant(name):
        tenant.set(name)
        return call()

    assert [copy_context().run(as_tenant, name) for name in 4 * ["public"] + ["acme"]] == 4 * [10] + [77]


def in_session(function, *arguments, make=Session, **options):
    with make(*arguments, **options) as session:
        return function(session)


@pytest.mark.parametrize("hook", ["connect", "do_connect"])
def test_a_hook_on_connecting_where_each_checkout_connects(app, engines, hook):
    engine = engines(poolclass=NullPool, isolation_level="AUTOCOMMIT")
    hooks = {
        "connect": lambda connection, _: connection.execute(f"SET search_path = {tenant.get()}") and None,
        "do_connect": lambda *given: given[-1].update(options=f"-c search_path={tenant.get()}"),
    }
    event.listen(engine, hook, hooks[hook])
    function = cached(app.listener, *BOTH, connection="session")(price)
    second_tenant_gets_its_own(lambda: in_session(function, engine))
    assert function.stats()["hits"]


def test_a_session_that_routes_needs_vary(app, engines, caplog):
    each = {name: engines(connect_args={"options": f"-c search_path={name}"}) for name in ("public", "acme")}

    class Routing(Session):
        def get_bind(self, mapper=None, **_):
            return each[tenant.get() if mapper else "public"]

    function = cached(app.listener, *BOTH, connection="session")(price)
    second_tenant_gets_its_own(lambda: in_session(function, make=Routing))
    assert "get_bind" in logged(caplog)[0]


@pytest.mark.parametrize(
    "enter",
    [
        lambda session: session.connection(execution_options={"schema_translate_map": {None: "acme"}}),
        lambda session: copy_context().run(session.execute, text("SET LOCAL search_path = acme")),
    ],
    ids=["translation", "from another context"],
)
def test_a_scoped_session_that_is_no_argument(app, engines, enter):
    session = scoped_session(sessionmaker(app.engine))
    function = cached(app.listener)(lambda: price(session))

    def request():
        with closing(session):
            if tenant.get() == "acme":
                enter(session)
            return function()

    second_tenant_gets_its_own(request)
    assert function.stats()["hits"]


def test_a_function_that_passes_on_a_connection_which_it_was_not_given(app, engines):
    inner = cached(app.listener, *BOTH, connection="db")(lambda db: value(db))
    with connect(app.dsn) as db:
        outer = cached(app.listener)(lambda: inner(db))
        second_tenant_gets_its_own(lambda: db.execute(f"SET search_path = {tenant.get()}") and outer())
    assert inner.stats()["hits"]


@pytest.mark.parametrize(
    "query",
    [
        select(func.max(Product.price)).filter_by(shop_id=cast(func.current_setting("app.own"), Integer)),
        text("SELECT max(price) FROM own"),
    ],
    ids=["its name is a parameter", "in a view that is not named"],
)
def test_a_setting_that_the_statement_does_not_spell(app, engines, query):
    own = "SELECT * FROM products WHERE shop_id = current_setting('app.own')::int"
    app.db.execute(f"CREATE VIEW own AS {own}")
    function, engine = cached(app.listener, "products", connection="s")(lambda s: s.scalar(query)), engines()
    for shop, expected in [*4 * [(1, 20)], (2, 30)]:
        with Session(engine) as session:
            session.execute(text(f"SET LOCAL app.own = {shop}"))
            assert function(session) == expected


def test_an_error_is_shared_only_where_a_result_would_be(app, engines, monkeypatch):
    monkeypatch.setattr("pgfresh.core.memo.FAILURE_PATIENCE", 0)
    engine, release = engines(isolation_level="AUTOCOMMIT"), threading.Event()
    event.listen(engine, "checkout", lambda db, *_: db.execute(f"SET search_path = {tenant.get()}"))

    @cached(app.listener, *BOTH)
    def failing():
        found = in_session(price, engine)
        assert release.wait(30)
        raise LookupError(found)

    def call(name):
        tenant.set(name)
        with pytest.raises(LookupError) as caught:
            failing()
        return caught.value.args[0]

    with ThreadPoolExecutor(8) as threads:
        calls = threads.map(call, 4 * ["public", "acme"])
        wait_until(lambda: any(load.joined for load in list(vars(flights)["_loads"].values())))
        release.set()
        assert list(calls) == 4 * [10, 77]


def test_an_inner_functions_session_does_not_vouch_for_a_bare_connection(app):
    inner = cached(app.listener)(lambda: app.value(id=2))
    with psycopg.connect(app.dsn) as bare:
        outer = cached(app.listener, "products")(lambda: (inner(), value(bare)))
        inner(), inner()
        bare.execute("UPDATE products SET price = 11 WHERE id = 1")
        assert [outer(), outer()] == 2 * [(20, 11)]
        bare.rollback()
        assert outer() == (20, 10)


def test_reads_through_the_drivers_own_connection(app, engines):
    @cached(app.listener, "products", connection="engine")
    def named(engine):
        with closing(engine.raw_connection()) as raw:
            return raw.cursor().execute(PRICE).fetchone()[0]

    @cached(app.listener)
    def learnt(session):
        return price(session), value(session.connection().connection.driver_connection, "TABLE shops")

    elsewhere = engines(connect_args={"options": "-c search_path=acme"})
    assert {(named(elsewhere), in_session(learnt, app.engine)) for _ in range(4)} == {(77, (10, 1))}
    assert named.stats()["size"] == learnt.stats()["size"] == 0


@pytest.mark.parametrize("kind", ["session", "connection", "engine"])
def test_looking_past_a_hook_leaves_no_transaction_begun(app, engines, kind):
    engine = engines()
    event.listen(engine, "begin", lambda _: None)

    @cached(app.listener, "products", connection="handle")
    def function(handle):
        with handle.begin() as begun:
            return (begun if kind == "engine" else handle).scalar(text(PRICE))

    with Session(engine) as session, engine.connect() as connection:
        handle = {"session": session, "connection": connection, "engine": engine}[kind]
        assert [function(handle) for _ in range(4)] == 4 * [10]
        assert (session.in_transaction(), connection.in_transaction()) == (False, False)
    assert (function.stats()["hits"] > 0, engine.pool.checkedout()) == (True, 0)


@pytest.mark.parametrize(
    "url", ["sqlite:////no/such/folder/db", "postgresql+psycopg:///db?host=/no/such/folder"]
)
def test_a_bind_that_is_down_fails_no_function_that_does_not_use_it(app, engines, url):
    event.listen(engine := engines(), "checkout", lambda *_: None)
    function = cached(app.listener, "products", connection="session")(price)
    assert (
        in_session(function, engine, make=lambda bind: Session(bind, binds={Shop: create_engine(url)})) == 10
    )


def test_an_engine_for_each_call_or_with_a_translation_of_its_own_gets_hits(app, engines):
    @cached(app.listener, "products")
    def throwaway(_):
        with closing_engine(engine_for(app.dsn)) as engine:
            return in_session(price, engine)

    engine = engines(execution_options={"schema_translate_map": {None: "acme"}})
    translated = cached(app.listener, "acme.products")(lambda _: in_session(price, engine))
    for function, expected in [(throwaway, 10), (translated, 77)]:
        assert [function(0), function(1), is_hit(function, 1)] == [expected, expected, True]


def test_flasks_class_based_views_and_its_logger(app):
    site = flask.Flask(__name__)
    site.before_request(lambda: setattr(flask.g, "user", flask.request.headers["User"]))
    site.logger.addHandler(flask.logging.default_handler)
    helper = cached(app.listener, "products")(lambda: site.logger.warning("loading"))

    class Page(flask.views.MethodView):
        @cached(app.listener, "products", ignore="self")
        def get(self):
            return helper() or flask.g.user

    site.add_url_rule("/", view_func=type("Home", (Page,), {}).as_view("home"))
    for user in ("first", "first", "second"):
        assert site.test_client().get("/", headers={"User": user}).text == user
    assert helper.stats()["hits"] == 2
