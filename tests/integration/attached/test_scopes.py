"""Which scopes `install` and `declare` give a table, and what the log then holds."""

from uuid import UUID

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import (
    Column,
    Date,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    func,
)
from sqlalchemy.dialects.postgresql import CITEXT

from db_triggers.watches import installation
from db_triggers.watches.models import MAX_SCOPES
from pgfresh import InputError, Watch
from pgfresh.sqlalchemy import declare, install
from tests.support.attached import Base, Product, Shop
from tests.support.shop import logged, value

LINKS = tuple(f"link_{n}" for n in range(8))
IMPLIED = ("id", "email", "token", "handle", *LINKS)
TOKEN = UUID(int=0xABCDEF)
LOGGED = "SELECT string_agg(scopes::text, '') FROM pgfresh_log.changes WHERE relation = 'people'::regclass"


def describe(*more):
    metadata = MetaData()
    Table(
        "people",
        metadata,
        Column("id", Integer, primary_key=True),
        *(Column(name, ForeignKey("people.id")) for name in LINKS),
        Column("email", Text, unique=True),
        Column("token", Uuid, unique=True, index=True),
        Column("handle", String(9, collation="C")),
        Column("born", Date, unique=True),
        Column("town", Text),
        UniqueConstraint("handle"),
        UniqueConstraint("town", "born"),
        *more,
    )
    return metadata


@pytest.fixture
def people(app):
    metadata = describe()
    metadata.create_all(app.engine)
    app.db.execute(
        "INSERT INTO people (id, link_7, email, town) VALUES (1, 1, 'a@x', 'A'), (2, 2, 'b@x', 'B')"
    )
    return metadata


def scopes(watches):
    return [watch.scope for watch in watches]


def differences(app, metadata):
    with app.engine.connect() as connection:
        found = compare_metadata(MigrationContext.configure(connection), metadata)
    return [
        (kind, watch.scope)
        for kind, watch, *_ in found
        if kind.endswith("_watch") and "people" in watch.table
    ]


@pytest.mark.parametrize("condition", ["link_7 = 1", "email = 'a@x'"])
def test_a_write_to_another_row_spares_the_result(app, people, condition):
    assert scopes(install(app.engine, people)) == scopes(declare(people)) == [IMPLIED]
    query = f"SELECT town FROM people WHERE {condition}"
    assert app.warm(query) == "A"
    app.db.execute("UPDATE people SET town = 'C' WHERE id = 2")
    assert app.is_hit(query)
    app.db.execute("UPDATE people SET town = 'D' WHERE id = 1")
    assert app.value(query) == "D"


def test_columns_that_no_parameter_can_be_matched_with_are_left_out():
    metadata = describe(Column("alias", CITEXT, unique=True))
    Index("lowered", func.lower(metadata.tables["people"].c.town), unique=True)
    assert scopes(declare(metadata)) == [IMPLIED]


def test_only_a_choice_goes_past_the_limit():
    many = [f"more_{n}" for n in range(MAX_SCOPES + 1)]
    metadata = describe(*(Column(name, ForeignKey("people.id")) for name in many))
    assert scopes(declare(metadata)) == [(*IMPLIED, *many)[:MAX_SCOPES]]
    assert scopes(declare(metadata, scopes={"people": many})) == [tuple(many)]


def test_the_log_holds_text_only_as_a_short_digest(app, people):
    install(app.engine, people)
    app.db.execute("UPDATE people SET email = repeat('secret', 9999) WHERE id = 1")
    held = value(app.db, LOGGED)
    assert "email=" in held
    assert "secret" not in held
    assert "a@x" not in held
    assert len(held) < 1000


def test_under_row_security_no_unique_column_reaches_the_log(app, people):
    install(app.engine, people)
    declare(people)
    assert differences(app, people) == []
    app.db.execute("ALTER TABLE people ENABLE ROW LEVEL SECURITY")
    assert differences(app, people) == [("uninstall_watch", IMPLIED), ("install_watch", ("id", *LINKS))]
    assert scopes(install(app.engine, people)) == [("id", *LINKS)]
    assert differences(app, people) == []
    app.db.execute("UPDATE people SET token = %s WHERE id = 1", [TOKEN])
    assert str(TOKEN) not in value(app.db, LOGGED)


def test_install_follows_a_choice_and_keeps_anothers_watch(app, people, caplog):
    assert scopes(install(app.engine, people, scopes={"people": ["town", "id"]})) == [("town", "id")]
    assert scopes(install(app.engine, people, scopes={"people": []})) == [None]
    assert scopes(install(app.engine, people)) == [IMPLIED]
    assert not logged(caplog)

    installation.install(app.db, Watch("people", via="log", scope="id"))
    assert install(app.engine, people) == install(app.engine, people, scopes={"people": ["id"]}) == []
    assert not logged(caplog)
    assert install(app.engine, people, scopes={"people": ["town"]}) == []
    [warning] = logged(caplog)
    assert "pgfresh uninstall public.people" in warning


def test_a_choice_that_the_database_cannot_meet_is_reported(app, people, caplog):
    app.db.execute("ALTER TABLE people ALTER town TYPE char(3)")
    assert scopes(install(app.engine, people, scopes={"people": ["id", "town"]})) == ["id"]
    [warning] = logged(caplog)
    assert "without the scope town" in warning


def test_a_choice_takes_models_tables_attributes_and_columns():
    chosen = {Product: [Product.price, "id"], Shop.__table__: [Shop.__table__.c.name]}
    try:
        assert scopes(declare(Base.metadata, scopes=chosen)) == ["name", ("price", "id")]
    finally:
        Base.metadata.info.clear()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scopes": ["people"]}, "maps tables to columns"),
        ({"scopes": {"persons": ["id"]}}, "persons, which the metadata does not have"),
        ({"scopes": {"people": ["id"]}, "exclude": ["people"]}, "people, which gets no watch"),
        ({"scopes": {"people": "id"}}, "must be a list of columns"),
        ({"scopes": {"people": ["emial"]}}, "emial, which is no column of people. It has: id, "),
        ({"scopes": {"people": [Product.id]}}, "Product.id, which is no column of people"),
        ({"scopes": {"people": [Product.shop]}}, "Product.shop, which is no column of people"),
        ({"scopes": {"people": ["born"]}}, "people.born, whose type is Date"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        declare(describe(), **options)
