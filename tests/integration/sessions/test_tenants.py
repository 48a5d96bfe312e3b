"""No function's result goes to a session that would have got another, on any engine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar

import flask
import psycopg
import pytest
from sqlalchemy import event, func, select, text
from sqlalchemy.orm import Session, sessionmaker, with_loader_criteria

import pgfresh
from db_triggers.watches import installation
from pgfresh import Watch, cached
from pgfresh.core.loads import flights
from tests.support.attached import PRICE, Product, closing_engine, engine_for
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until

TENANTS = {"public": 10, "acme": 77}
tenant = ContextVar("tenant", default="public")


@pytest.fixture(autouse=True)
def acme(app):
    app.db.execute(
        "CREATE SCHEMA acme; CREATE TABLE acme.products AS SELECT 1 AS id, 1 AS shop_id, 77 AS price"
    )
    installation.install(app.db, Watch("acme.products", via="log"))


@pytest.fixture(params=["learnt", "named", "named, unattached"])
def way(app, request):
    """An engine, and a decorator for functions that take a session of it."""
    with ExitStack() as stack:
        unattached = request.param.endswith("unattached")
        engine = stack.enter_context(closing_engine(engine_for(app.dsn))) if unattached else app.engine
        tables = [] if request.param == "learnt" else ["public.products", "acme.products"]
        yield engine, lambda **options: cached(app.listener, *tables, connection="session", **options)


def price(session):
    return session.scalar(select(Product.price).filter_by(id=1))


def each_gets_its_own(function, open_session, tenants=TENANTS):
    for _ in range(5):
        for name, expected in tenants.items():
            token = tenant.set(name)
            with open_session() as session:
                assert function(session) == expected
            tenant.reset(token)


def test_schema_translate_map(way):
    engine, decorator = way
    function = decorator()(price)
    each_gets_its_own(
        function, lambda: Session(engine.execution_options(schema_translate_map={None: tenant.get()}))
    )
    assert function.stats()["hits"] >= 4


@pytest.mark.parametrize("when", ["checkout", "begin", "after_begin", "by hand"])
def test_a_search_path(way, when):
    engine, decorator = way
    function, make = decorator()(price), sessionmaker(engine)

    def local():
        return f"SET LOCAL search_path = {tenant.get()}"

    def at_checkout(connection, *_):
        connection.execute(f"SET search_path = {tenant.get()}")
        connection.commit()

    def by_hand():
        (session := make()).execute(text(local()))
        return session

    if when == "checkout":
        event.listen(engine, "checkout", at_checkout)
    elif when == "begin":
        event.listen(engine, "begin", lambda connection: connection.connection.cursor().execute(local()))
    elif when == "after_begin":
        event.listen(make, "after_begin", lambda _, __, connection: connection.exec_driver_sql(local()))
    each_gets_its_own(function, by_hand if when == "by hand" else make)
    assert function.stats()["hits"] >= 4


@pytest.mark.parametrize("source", ["products WHERE shop_id = current_setting('app.shop')::int", "ours"])
def test_a_custom_setting_that_a_statement_or_a_view_reads(app, way, source):
    app.db.execute(
        "CREATE VIEW ours AS SELECT * FROM products WHERE shop_id = current_setting('app.shop')::int"
    )
    engine, decorator = way
    if source == "ours" and engine is not app.engine:
        function = cached(app.listener, "ours", connection="session")
    else:
        function = decorator() if source != "ours" else cached(app.listener)
    function = function(lambda session: session.scalar(text(f"SELECT max(price) FROM {source}")))

    def open_session():
        (session := Session(engine)).execute(select(func.set_config("app.shop", tenant.get(), True)))
        return session

    each_gets_its_own(function, open_session, {"1": 20, "2": 30})
    assert function.stats()["hits"] >= 4


def test_a_hook_that_filters_unseen_needs_vary(way, caplog):
    engine, decorator = way
    make = sessionmaker(engine)

    @event.listens_for(make, "do_orm_execute")
    def only_this_shop(state):
        state.statement = state.statement.options(
            with_loader_criteria(Product, Product.shop_id == tenant.get())
        )

    def dearest(session):
        return session.scalar(select(func.max(Product.price)))

    plain, varied = decorator()(dearest), decorator(vary=tenant.get)(dearest)
    for function in (plain, varied):
        each_gets_its_own(function, make, {1: 20, 2: 30})
    assert (plain.stats()["hits"], varied.stats()["hits"] >= 4) == (0, True)
    assert any("do_orm_execute" in warning and "vary=" in warning for warning in logged(caplog))


def test_a_function_that_opens_its_own_session_under_a_hook_needs_vary(app, caplog):
    @event.listens_for(app.engine, "checkout")
    def at_checkout(connection, *_):
        connection.execute(f"SET search_path = {tenant.get()}")
        connection.commit()

    plain, varied = [
        cached(app.listener, ignore="_", **options)(lambda _: app.value())
        for options in ({}, {"vary": tenant.get})
    ]
    for function in (plain, varied):
        each_gets_its_own(function, ExitStack)
    assert (plain.stats()["hits"], varied.stats()["hits"] >= 4) == (0, True)
    assert any("vary=" in warning for warning in logged(caplog))


@pytest.mark.parametrize("library", ["SQLAlchemy", "a bare driver"])
def test_a_write_that_is_rolled_back_is_never_stored_though_no_connection_is_given(app, library):
    with (
        closing_engine(engine_for(app.dsn)) as engine,
        engine.connect() as ours,
        psycopg.connect(app.dsn) as bare,
    ):
        connection, execute = (
            (ours, ours.exec_driver_sql) if library == "SQLAlchemy" else (bare, bare.execute)
        )
        function = cached(app.listener, "products")(lambda: execute(PRICE.replace(":id", "1")).fetchone()[0])
        execute("UPDATE products SET price = 11")
        assert [function(), function()] == [11, 11]
        connection.rollback()
        assert function() == 10
        connection.rollback()
        wait_until(lambda: is_hit(function))


def test_a_load_that_may_not_be_shared_shares_no_error(app, monkeypatch):
    monkeypatch.setattr("pgfresh.core.memo.FAILURE_PATIENCE", 0)
    app.db.execute("ALTER TABLE shops ENABLE ROW LEVEL SECURITY")
    started, release, name = threading.Event(), threading.Event(), ContextVar("name")
    inner = cached(app.listener, "shops")(lambda: None)

    @cached(app.listener, "products")
    def failing():
        started.set()
        assert release.wait(30)
        inner()  # only now does it turn out to read a table with row security
        raise LookupError(name.get())

    def call(caller):
        name.set(caller)
        with pytest.raises(LookupError) as caught:
            failing()
        return caught.value.args[0]

    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(call, number) for number in range(8)]
        assert started.wait(30)
        wait_until(lambda: any(load.joined for load in list(vars(flights)["_loads"].values())))
        release.set()
        assert [each.result() for each in calls] == list(range(8))


@pytest.mark.parametrize(
    "read",
    [
        lambda: flask.request.headers["User"],
        lambda: flask.g.user,
        lambda: flask.render_template_string("{{ g.user }}"),
    ],
    ids=["request", "g", "template"],
)
def test_a_flask_view_that_reads_the_request_runs_uncached(app, caplog, read):
    site = flask.Flask(__name__)
    site.before_request(lambda: setattr(flask.g, "user", flask.request.headers["User"]))
    helper = cached(app.listener)(lambda: app.value())

    @site.get("/")
    @cached(app.listener)
    def home():
        return f"{helper()} for {read()}"

    for user in 3 * ["first", "second"]:
        assert site.test_client().get("/", headers={"User": user}).text == f"10 for {user}"
    [warning] = logged(caplog)
    assert "To cache a view" in warning
    assert helper.stats()["hits"] >= 4


@pytest.mark.parametrize("detach", [False, True])
def test_an_engine_that_is_not_strict_changes_no_function(app, detach):
    function = cached(app.listener, "products")(
        lambda: app.db.execute(PRICE.replace(":id", "1")).fetchone()[0]
    )
    with closing_engine(engine_for(app.dsn)) as engine:
        lenient = pgfresh.sqlalchemy.attach(engine, listener=app.listener, strict=False)
        if detach:
            lenient.detach()
        for expected in range(11, 16):
            wait_until(lambda: is_hit(function))
            app.db.execute("UPDATE products SET price = %s", [expected])
            with pgfresh.fresh():
                assert function() == expected
