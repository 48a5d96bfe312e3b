"""Rows that were read before the call, and that the function can still reach."""

from contextvars import copy_context
from types import SimpleNamespace

import pytest
import starlette.requests
import werkzeug
from sqlalchemy import select
from sqlalchemy.orm import Session, scoped_session, selectinload, sessionmaker

import pgfresh
from pgfresh import cached
from tests.support.attached import Product, Shop
from tests.support.shop import is_hit, logged


def label(session):
    shop = session.get(Shop, 1)
    return (
        shop.name,
        [each.price for each in shop.products],
        getattr(shop, "note", None),
        session.scalar(select(Product.price).filter_by(id=3)),
    )


@pytest.mark.parametrize("given", [True, False], ids=["given", "scoped"])
def test_the_objects_that_a_session_holds_are_in_the_key(app, given):
    scoped = scoped_session(sessionmaker(app.engine))
    function = cached(app.listener)(label if given else lambda: label(scoped))

    def request(between=lambda shop: None):
        with pgfresh.fresh():
            shop = scoped.get(Shop, 1, options=[selectinload(Shop.products)])  # as a dependency would
            between(shop)
            try:
                return function(scoped()) if given else function()
            finally:
                scoped.remove()

    assert [request() for _ in range(6)] == 6 * [("north", [10, 20], None, 30)]
    assert function.stats()["hits"] >= 2
    rename = "UPDATE shops SET name = 'new'; UPDATE products SET price = 11 WHERE id = 1"
    assert request(lambda _: app.db.execute(rename)) == ("north", [10, 20], None, 30)
    assert request() == ("new", [11, 20], None, 30)
    assert request(lambda shop: setattr(shop, "note", {"admin"})) == ("new", [11, 20], {"admin"}, 30)


def test_a_session_that_holds_something_with_no_value_runs_uncached(app, caplog):
    function = cached(app.listener)(label)
    with Session(app.engine) as session:
        (shop := session.get(Shop, 1)).handle = object()
        assert not any(is_hit(function, session) for _ in range(4))
    assert shop.name == "north"
    assert "an object that its session holds" in logged(caplog)[0]


@pytest.mark.parametrize(
    "request_",
    [
        werkzeug.Request({}),
        starlette.requests.Request({"type": "http"}),
        SimpleNamespace(request=werkzeug.Request({})),
        SimpleNamespace(context={"request": werkzeug.Request({})}),
    ],
    ids=["Werkzeug", "Starlette", "a view", "a serializer"],
)
def test_a_request_cannot_be_ignored(app, caplog, request_):
    function = cached(app.listener, ignore="request")(lambda request: app.value())
    assert not any(is_hit(function, request_) for _ in range(4))
    assert "the user's id" in logged(caplog)[0]


def test_an_ignored_object_of_the_orm_counts_by_what_it_holds(app):
    name = cached(app.listener, "products", ignore="shop")(lambda shop: shop.name)
    for expected in ("north", "new"):
        for _ in range(2):
            with Session(app.engine) as session, pgfresh.uncached():
                shop = session.get(Shop, 1)
            assert name(shop) == expected
        app.db.execute("UPDATE shops SET name = 'new'")
    assert name.stats()["hits"] == 2


def test_a_sessions_info_and_what_an_expired_object_keeps(app):
    @cached(app.listener)
    def view(session):
        return app.value(connection=session, id=session.info["id"]), session.get(Shop, 1).role

    for number, role, expected in [*4 * [(1, "admin", 10)], (2, "admin", 20), (1, "guest", 10)]:
        with Session(app.engine, info={"id": number}) as session:
            (shop := session.get(Shop, 1)).role = role
            session.commit()
            assert view(session) == (expected, shop.role)
    assert view.stats()["hits"]


@pytest.mark.parametrize("context", [lambda f: f(), lambda f: copy_context().run(f)], ids=["own", "another"])
def test_old_objects_of_a_session_that_is_no_argument_reach_no_other_caller(app, context):
    scoped = scoped_session(sessionmaker(app.engine, expire_on_commit=False))
    function = cached(app.listener)(lambda: (scoped.get(Shop, 1).name, app.value(connection=scoped())))
    held = context(lambda: (scoped.get(Shop, 1), scoped.commit()))
    app.db.execute("UPDATE shops SET name = 'new'")
    app.listener.catch_up()
    assert {function() for _ in range(4)} == {(held[0].name, 10)}
    scoped.remove()
    assert function() == ("new", 10)
    scoped.remove()


def test_pending_objects_of_a_session_that_is_no_argument(app):
    scoped = scoped_session(sessionmaker(app.engine))
    count = cached(app.listener)(lambda: len(scoped.scalars(select(Shop.id)).all()))
    for _ in range(4):
        assert count() == 2
        scoped.remove()
    scoped.add(Shop(id=3, name="east"))
    assert (count(), count.stats()["hits"] > 0) == (3, True)
    scoped.remove()
