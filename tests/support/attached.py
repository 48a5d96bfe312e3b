"""An application with an attached engine, on any driver, whose listener hears only when it is asked to."""

import asyncio
import functools
from contextlib import ExitStack, closing, contextmanager

import pytest
from sqlalchemy import ForeignKey, create_engine, make_url, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.util import greenlet_spawn

import pgfresh.sqlalchemy
from pgfresh import Listener
from tests.support.plain import PLAIN_DRIVERS, PlainEngine
from tests.support.proxy import Proxy

DRIVERS = ["psycopg", "psycopg2", "asyncpg", "psycopg_async"]
PRICE = "SELECT price FROM products WHERE id = :id"


class Base(DeclarativeBase):
    pass


class Shop(Base):
    __tablename__ = "shops"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    products: Mapped[list["Product"]] = relationship(back_populates="shop", order_by="Product.id")


class Product(Base):
    __tablename__ = "products"

    id: Mapped[int] = mapped_column(primary_key=True)
    shop_id: Mapped[int] = mapped_column(ForeignKey("shops.id"))
    price: Mapped[int]
    shop: Mapped[Shop] = relationship(back_populates="products")


def engine_for(url, driver="psycopg", **options):
    """The synchronous side of it. That of an async engine works only inside `greenlet_spawn`."""
    if driver in PLAIN_DRIVERS:
        return PlainEngine(url, driver, **options)
    url = make_url(url).set(drivername=f"postgresql+{driver}")
    if driver in ("asyncpg", "psycopg_async"):
        return create_async_engine(url, **options).sync_engine
    return create_engine(url, **options)


class App:
    def __init__(self, dsn, db, driver, stack):
        self.dsn, self.db, self.driver, self._stack = dsn, db, driver, stack
        self.engines = []
        self.proxy = stack.enter_context(Proxy(dsn))
        """Every connection of the application goes through it, the listener's too."""

    def attach(self, url=None, engine_options=None, *, max_staleness=120, **options):
        """Another worker. With no bell and a long lease, it learns of writes only by catching up."""
        self.proxy.drop_notifications = False
        self.listener = self._stack.enter_context(
            closing(Listener(self.proxy.url, max_staleness=max_staleness))
        )
        self.listener.start()
        self.proxy.drop_notifications = True
        url, engine_options = url or self.proxy.url, engine_options or {}
        if self.driver in PLAIN_DRIVERS:
            self.cache = pgfresh.QueryCache(self.listener, **options)
            self.engine = PlainEngine(url, self.driver, self.cache, **engine_options)
        else:
            self.engine = engine_for(url, self.driver, **engine_options)
            self.cache = pgfresh.sqlalchemy.attach(self.engine, listener=self.listener, **options)
        self.engines.append(self.engine)
        return self.engine

    def rows(self, sql=PRICE, connection=None, **values):
        """In a transaction of its own, unless a connection is given."""
        if connection is None:
            with self.engine.connect() as connection:
                return self.rows(sql, connection, **values)
        return [tuple(row) for row in connection.execute(text(sql), {"id": 1} | values)]

    def value(self, sql=PRICE, connection=None, **values):
        return self.rows(sql, connection, **values)[0][0]

    def is_hit(self, sql=PRICE, connection=None, **values):
        before = self.cache.stats()["hits"]
        self.rows(sql, connection, **values)
        return self.cache.stats()["hits"] > before

    def warm(self, sql=PRICE, connection=None, **values):
        assert any(self.is_hit(sql, connection, **values) for _ in range(4)), self.cache.report()
        return self.value(sql, connection, **values)

    def reason(self, sql, connection=None, **values):
        """Why a statement never hits."""
        assert not any(self.is_hit(sql, connection, **values) for _ in range(4))
        start = sql.partition(":")[0].replace("%", "")
        [report] = [r for r in self.cache.report(1000) if r.statement.replace("%", "").startswith(start)]
        return f"{report.reason}. {report.remedy}"

    @contextmanager
    def recording(self):
        """Yields a list, which gets every message that is sent to the server."""
        self.proxy.records, self.proxy.requests = True, []
        yield self.proxy.requests
        self.proxy.records = False

    @contextmanager
    def examining(self, count):
        with self.recording() as sent:
            yield
        assert sum(b"debug_print_rewritten = on" in message for message in sent) == count

    @contextmanager
    def sending(self, count):
        before = self.proxy.queries
        yield
        assert self.proxy.queries - before == count


@pytest.fixture
def driver():
    return "psycopg"


@pytest.fixture
def app(dsn, db, driver, monkeypatch):
    # Opening a connection for catch-ups, or falling idle, would upset the counts of statements.
    monkeypatch.setattr("db_triggers.listener.express.DEMAND", 0)
    monkeypatch.setattr("db_triggers.listener.pacing.IDLE_SECONDS", 120)
    # From PostgreSQL 19 on, a heartbeat would wait for a notification that the proxy drops.
    monkeypatch.setattr("db_triggers.listener.notify.FIRST_VERSION_WITHOUT_BARRIER", 99)
    with closing_engine(engine_for(dsn)) as engine:
        Base.metadata.create_all(engine)
        pgfresh.sqlalchemy.install(engine, Base.metadata)
    db.execute("INSERT INTO shops VALUES (1, 'north'), (2, 'south')")
    db.execute("INSERT INTO products VALUES (1, 1, 10), (2, 1, 20), (3, 2, 30)")
    with ExitStack() as stack:
        app = App(dsn, db, driver, stack)
        app.attach()
        yield app
        for engine in app.engines:
            engine.dispose()


@contextmanager
def closing_engine(engine):
    try:
        yield engine
    finally:
        engine.dispose()


def on_each_driver(test, drivers=DRIVERS):
    """Runs a synchronous test that takes `app`: for an async driver, in a greenlet on an event loop."""

    def body(**fixtures):
        try:
            test(**fixtures)
        finally:
            for engine in fixtures["app"].engines:
                engine.dispose()

    @pytest.mark.parametrize("driver", drivers)
    @functools.wraps(test)
    def run(**fixtures):
        if fixtures["app"].engine.dialect.is_async:
            asyncio.run(greenlet_spawn(body, **fixtures))
        else:
            body(**fixtures)

    return run


on_each_plain_driver = functools.partial(on_each_driver, drivers=PLAIN_DRIVERS)
with_and_without_sqlalchemy = functools.partial(on_each_driver, drivers=DRIVERS + PLAIN_DRIVERS)
