"""A query for each shape of result that applications commonly return."""

import asyncio
import json
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import asyncpg
import numpy as np
import pandas as pd
import psycopg
from psycopg.rows import class_row, dict_row, namedtuple_row, tuple_row
from pydantic import BaseModel
from sqlalchemy import create_engine, make_url, select, text
from sqlalchemy.orm import Session, selectinload

from tests.support.library import BOOKS, BOOKS_WITH_ARRAYS, orm


@dataclass
class Book:
    id: int
    author_id: int
    title: str
    price: Decimal
    added: datetime


class BookModel(BaseModel):
    id: int
    author_id: int
    title: str
    price: Decimal
    added: datetime


@contextmanager
def queries(url):
    """Each shape's name, with a function that reads it from the database."""
    with ExitStack() as stack:
        db = stack.enter_context(closing(psycopg.connect(url, autocommit=True)))
        run = stack.enter_context(closing(asyncio.new_event_loop())).run_until_complete
        connection = run(asyncpg.connect(url))
        stack.callback(lambda: run(connection.close()))
        run(connection.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"))
        engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
        stack.callback(engine.dispose)

        def rows(factory, query=BOOKS):
            return db.cursor(row_factory=factory).execute(query).fetchall()

        def in_session(read):
            with Session(engine) as session:
                return read(session).all()

        family = select(orm.Author).options(selectinload(orm.Author.books).selectinload(orm.Book.tags))
        yield {
            "tuples": lambda: rows(tuple_row),
            "named tuples with arrays and JSON": lambda: rows(namedtuple_row, BOOKS_WITH_ARRAYS),
            "dicts": lambda: rows(dict_row),
            "dicts with arrays and JSON": lambda: rows(dict_row, BOOKS_WITH_ARRAYS),
            "dataclasses": lambda: rows(class_row(Book)),
            "pydantic models": lambda: rows(class_row(BookModel)),
            "asyncpg records": lambda: run(connection.fetch(BOOKS)),
            "asyncpg records with arrays and JSON": lambda: run(connection.fetch(BOOKS_WITH_ARRAYS)),
            "SQLAlchemy rows": lambda: in_session(lambda s: s.execute(text(BOOKS))),
            "SQLAlchemy rows with arrays and JSON": lambda: in_session(
                lambda s: s.execute(text(BOOKS_WITH_ARRAYS))
            ),
            "SQLAlchemy mappings": lambda: in_session(
                lambda s: s.execute(text(BOOKS_WITH_ARRAYS)).mappings()
            ),
            "SQLAlchemy objects": lambda: in_session(lambda s: s.scalars(select(orm.Book))),
            "SQLAlchemy objects with relationships": lambda: in_session(lambda s: s.scalars(family)),
            "a numpy array": lambda: np.array(rows(tuple_row, "SELECT id, price::float8 FROM books")),
            "a pandas data frame": lambda: pd.DataFrame(rows(dict_row)),
        }
