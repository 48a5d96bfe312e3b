"""Attaching and detaching, watches for a MetaData, middlewares and metrics."""

import flask
import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from fastapi import FastAPI
from prometheus_client import CollectorRegistry
from sqlalchemy import Column, DateTime, ForeignKey, Integer, MetaData, Table, create_engine

import pgfresh
import pgfresh.sqlalchemy
from db_triggers.watches import installation
from pgfresh import InputError, Watch
from retrieval.metrics import Collector
from tests.support.attached import Base, closing_engine, engine_for
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import logged


@pytest.mark.parametrize("pooled", [False, True])
def test_one_line_is_enough_and_detach_undoes_it(app, pooled):
    with pgbouncer(app.dsn) as url, closing_engine(engine_for(url if pooled else app.dsn)) as app.engine:
        app.cache = pgfresh.sqlalchemy.attach(app.engine)
        try:
            with pytest.raises(InputError, match="already has a cache"):
                pgfresh.sqlalchemy.attach(app.engine.execution_options(logging_token="copy"))
            app.cache.listener.start()
            assert app.warm() == 10
            app.db.execute("UPDATE products SET price = 11")
            assert app.warm() == 11
        finally:
            app.cache.detach()
        app.cache.detach()
        assert (app.is_hit(), app.value(), app.cache.listener.status().serving) == (False, 11, False)
        pgfresh.sqlalchemy.attach(app.engine).detach()


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("sqlite://", {}, "Use PostgreSQL"),
        ("postgresql+psycopg:///shop", {"audit": 5}, "from 0 to 1"),
        ("postgresql+psycopg:///shop", {"pure": {"tax": "taxes"}}, "pure maps"),
    ],
)
def test_mistakes_are_named(url, options, message):
    with pytest.raises(InputError, match=message):
        pgfresh.sqlalchemy.attach(create_engine(url), **options)


def test_an_engine_with_only_a_creator_needs_a_listener():
    with pytest.raises(InputError, match="listener="):
        pgfresh.sqlalchemy.attach(create_engine("postgresql+psycopg://", creator=lambda: None))


def test_install_scopes_by_keys_and_never_replaces_a_watch(app, caplog):
    metadata = MetaData()
    for table in Base.metadata.sorted_tables:
        table.to_metadata(metadata)
    Table("Tags", metadata, Column("at", DateTime, primary_key=True), Column("of", ForeignKey("shops.id")))
    Table("rung", metadata, Column("id", Integer, primary_key=True))
    Table("queue", metadata, Column("id", Integer, primary_key=True))
    metadata.create_all(app.engine)
    Table("later", metadata, Column("id", Integer, primary_key=True))
    installation.install(app.db, Watch("rung"))

    installed = pgfresh.sqlalchemy.install(app.engine, metadata, exclude=["queue"])
    assert installed == [Watch('public."Tags"', via="log", scope="of")]
    [warning] = logged(caplog)
    assert "pgfresh install rung" in warning
    assert pgfresh.sqlalchemy.install(app.engine, metadata, exclude=["queue"]) == []


def test_declare_gives_alembic_the_same_watches(app):
    metadata = MetaData()
    for table in Base.metadata.sorted_tables:
        table.to_metadata(metadata)
    products = pgfresh.sqlalchemy.declare(metadata)[1]
    assert products == Watch("products", via="log", scope=("id", "shop_id"))
    installation.uninstall(app.db, "products")
    with app.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == [
            ("install_watch", products)
        ]


def test_a_wsgi_request_is_one_unit(app):
    site = flask.Flask(__name__)
    site.wsgi_app = pgfresh.WSGIMiddleware(site.wsgi_app)
    site.get("/")(lambda: [app.value(), app.value()])
    app.warm()
    with app.sending(1):
        assert site.test_client().get("/").json == [10, 10]
    app.db.execute("UPDATE products SET price = 11")
    assert site.test_client().get("/").json == [11, 11]


async def test_an_asgi_request_is_one_unit(app):
    site = FastAPI()
    site.add_middleware(pgfresh.ASGIMiddleware)
    site.get("/")(lambda: [app.value(), app.value()])
    app.warm()
    async with httpx.AsyncClient(transport=httpx.ASGITransport(site), base_url="http://shop") as client:
        with app.sending(1):
            assert (await client.get("/")).json() == [10, 10]
        app.db.execute("UPDATE products SET price = 11")
        assert (await client.get("/")).json() == [11, 11]


def test_the_report_and_the_metrics_count_alike(app):
    app.attach(audit=1)
    for _ in range(5):
        app.value()
    app.reason("SELECT now() FROM shops")
    busiest, refused = app.cache.report()
    assert (busiest.calls, busiest.hits, busiest.reason, refused.calls, refused.uncached) == (
        5,
        3,
        None,
        4,
        4,
    )
    assert busiest.seconds_saved > 0

    registry = CollectorRegistry()
    registry.register(Collector(app.listener, app.cache))
    layer = {"layer": "queries"}
    assert registry.get_sample_value("pgfresh_cache_hits_total", layer) == 3
    assert registry.get_sample_value("pgfresh_cache_bypasses_total", layer | {"reason": "statement"}) == 5
    assert registry.get_sample_value("pgfresh_audited_hits_total", layer) == 3
    assert registry.get_sample_value("pgfresh_audit_mismatches_total", layer) == 0
