"""What a SQLAlchemy session hides: pending changes, a borrowed transaction, and its identity map."""

import pytest
from sqlalchemy import create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from pgfresh import cached
from tests.support.shop import PRICE, is_hit, logged, value, warm


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]


class Offer(Base):
    __tablename__ = "offers"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]


@pytest.fixture
def engine(products, dsn):
    engine = create_engine(dsn.replace("://", "+psycopg://"))
    yield engine
    engine.dispose()


@pytest.fixture
def total(listener):
    @cached(listener, "products", connection="session")
    def total(session):
        return sum(product.price for product in session.scalars(select(Product)))

    return total


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda session: session.add(Product(id=3, price=1)), 31),
        (lambda session: session.delete(session.get(Product, 1)), 20),
        (lambda session: setattr(session.get(Product, 1), "price", 0), 20),
    ],
    ids=["new", "deleted", "dirty"],
)
def test_changes_not_yet_flushed_are_seen_and_not_cached(engine, total, change, expected):
    with Session(engine) as session:
        warm(total, session)
        session.rollback()
        change(session)
        assert total(session) == expected
        session.rollback()
        assert total(session) == 30


@pytest.mark.parametrize(
    "bind", [lambda c: {"bind": c}, lambda c: {"binds": {Base: c}}], ids=["bind", "binds"]
)
def test_a_session_bound_to_a_connection_is_held_to_its_transaction(engine, total, bind):
    with Session(engine) as session:
        warm(total, session)
    with engine.connect() as connection:
        connection.execute(text("UPDATE products SET price = 1"))
        with Session(**bind(connection), join_transaction_mode="create_savepoint") as session:
            assert total(session) == 2
    with Session(engine) as session:
        assert total(session) == 30


@pytest.mark.parametrize("commits", [False, True])
def test_old_objects_in_the_identity_map_are_not_stored(engine, total, db, listener, caplog, commits):
    with Session(engine, expire_on_commit=False) as session, Session(engine) as other:
        held = session.get(Product, 1)
        if commits:
            session.commit()
        db.execute("UPDATE products SET price = 11 WHERE id = 1")
        listener.catch_up()
        assert (total(session), held.price) == (30, 10)
        assert total.stats()["size"] == 0
        assert "expire_all" in logged(caplog)[0]

        session.expire_all()
        assert total(session) == 31
        assert (is_hit(total, session), total(other)) == (True, 31)


@pytest.mark.parametrize(("kind", "stored"), [("VIEW", 0), ("TABLE", 1)])
def test_a_held_object_of_a_view_may_be_old_too(engine, total, db, kind, stored):
    db.execute(f"CREATE {kind} offers AS SELECT id, price FROM products")
    with Session(engine) as session:
        held = session.get(Offer, 1)
        assert (total(session), held.price) == (30, 10)
    assert total.stats()["size"] == stored


@pytest.mark.parametrize("wrap", [lambda connection: connection, Session], ids=["connection", "session"])
def test_a_transaction_on_the_raw_connection_is_seen_and_left_alone(engine, listener, db, wrap):
    @cached(listener, "products", connection="handle", ignore="raw")
    def price(handle, raw):
        return value(raw)

    warm(price, engine, db)
    with engine.connect() as connection:
        raw = connection.connection.driver_connection
        raw.execute("UPDATE products SET price = 1")
        assert price(wrap(connection), raw) == 1
        raw.commit()
    assert value(db) == 1


def test_rows_and_objects_can_be_results(engine, listener):
    @cached(listener, "products", connection="session")
    def both(session):
        return session.execute(text(PRICE)).all(), session.get(Product, 1)

    with Session(engine) as session:
        _, own = both(session)
        own.price = 0
    with Session(engine) as session:
        rows, product = both(session)
        product.price = 1
        assert (rows[0].price, both(session)[1].price) == (10, 10)
    assert both.stats()["hits"] == 2
