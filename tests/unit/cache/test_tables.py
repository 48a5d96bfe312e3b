"""SQLAlchemy's tables and models as names. Django's are in `tests/support/library/django_checks.py`."""

import pytest
from sqlalchemy import Column, ForeignKey, Integer, MetaData, Table, table
from sqlalchemy.orm import DeclarativeBase

from pgfresh import InputError
from pgfresh.tables import tables_of


class Base(DeclarativeBase):
    pass


class Person(Base):
    __tablename__ = "people"
    id = Column(Integer, primary_key=True)


class Author(Person):
    __tablename__ = "authors"
    id = Column(ForeignKey("people.id"), primary_key=True)


class Editor(Person):
    __tablename__ = "editors"
    id = Column(ForeignKey("people.id"), primary_key=True)


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        (Table("Order Items", MetaData(schema="shop")), {'shop."Order Items"'}),
        (Table("Products", MetaData(), quote=False), {"products"}),
        (table("a.b"), {'"a.b"'}),
        (Author, {"people", "authors"}),
        (Person, {"people", "authors", "editors"}),
    ],
)
def test_it_names_what_a_query_would_read(named, expected):
    assert set(map(str, tables_of(named))) == expected


@pytest.mark.parametrize("named", [Base, Person(), Person.id, None])
def test_what_has_no_table_is_refused(named):
    with pytest.raises(InputError, match="is not a table name"):
        tables_of(named)
