"""What real drivers and ORMs return: a hit is as good as the miss, and shares nothing with it."""

from pathlib import Path

import asyncpg
import pytest
from sqlalchemy import create_engine, inspect, select, text
from sqlalchemy.orm import Session, defer, selectinload

from pgfresh import cached
from tests.support import library
from tests.support.library.orm import Author, Book, Tag
from tests.support.library.shapes import queries
from tests.support.remote import ROOT, names_in, remote
from tests.support.shop import is_hit, logged, value
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def books(db):
    library.fill(db, 20)


@pytest.fixture
def engine(dsn):
    engine = create_engine(dsn.replace("://", "+psycopg://"))
    yield engine
    engine.dispose()


@pytest.fixture
def hit(engine, listener):
    """Runs a function in a session of its own, and gives what a later hit on it returns."""

    def hit(read):
        function = cached(listener, *library.TABLES, connection="session")(lambda session: read(session))
        with Session(engine) as session:
            function(session)
        with Session(engine) as session:
            assert is_hit(function, session)
            return function(session), function(session)

    return hit


def test_every_shape_is_served_as_it_was_read(dsn, listener):
    with queries(dsn) as shapes:
        for name, query in shapes.items():
            function = cached(listener, *library.TABLES)(query)
            function()
            assert is_hit(function), name
            if "objects" not in name:
                assert repr(function()) == repr(query()), name
            if "arrays" in name:
                row = function()[0]
                (row["keywords"] if isinstance(row, dict | asyncpg.Record) else row.keywords).clear()
                assert repr(function()) == repr(query()), name


async def test_records_with_arrays_keep_their_columns(dsn, listener):
    @cached(listener, "books", connection="db")
    async def twice(db):
        row = await db.fetchrow("SELECT id, keywords, id + 1 AS id FROM books WHERE id = 1")
        return [row, row]

    db = await asyncpg.connect(dsn)
    try:
        (await twice(db))[0]["keywords"].clear()
        first, second = await twice(db)
    finally:
        await db.close()
    assert list(first.items()) == [("id", 1), ("keywords", ["new", "word1"]), ("id", 2)]
    assert (first["id"], first is second, twice.stats()["hits"]) == (2, True, 1)


@pytest.mark.parametrize("options", [(), (defer(Book.title),)], ids=["whole", "deferred"])
def test_relationships_lead_both_ways(hit, options):
    books = selectinload(Author.books).options(selectinload(Book.author), *options)
    author, other = hit(lambda session: session.get(Author, 1, options=[books]))
    assert [book.id for book in author.books] == list(range(10, 20))
    assert all(book.author is author for book in author.books)

    removed = author.books.pop()
    assert (removed.author, len(other.books), inspect(other).modified) == (None, 10, False)


def test_a_hit_can_join_a_session_with_no_query_and_be_saved(hit, engine, db):
    book, _ = hit(
        lambda session: session.get(Book, 1, options=[selectinload(Book.tags).selectinload(Tag.books)])
    )
    assert book in book.tags[0].books
    with Session(engine) as session:
        own = session.merge(book, load=False)
        assert ([tag.id for tag in own.tags], own.author.name, len(session.dirty)) == ([1, 2], "Author 0", 0)
        own.tags.pop()
        session.commit()
    assert value(db, "SELECT array_agg(tag_id) FROM book_tags WHERE book_id = 1") == [1]


def test_a_long_chain_of_relationships_is_copied(hit, db):
    db.execute("""
        INSERT INTO books (id) SELECT generate_series(100, 400);
        INSERT INTO tags (id) SELECT generate_series(100, 401);
        INSERT INTO book_tags (book_id, tag_id)
        SELECT n, n + k FROM generate_series(100, 400) n, generate_series(0, 1) k
    """)

    def chain(session):
        tags = session.scalars(select(Tag).options(selectinload(Tag.books))).all()
        books = session.scalars(select(Book).options(selectinload(Book.tags))).all()
        return tags, books

    (tags, books), _ = hit(chain)
    assert (len(tags), len(books)) == (307, 321)
    assert all(book in tag.books for book in books for tag in book.tags)


def test_an_object_that_a_commit_expired_is_not_stored(engine, listener, caplog):
    @cached(listener, "books", connection="session")
    def book(session):
        found = session.get(Book, 1)
        session.commit()
        return found

    for _ in range(2):
        with Session(engine) as session:
            assert book(session).title == "The title of book 1"
    assert "expire_on_commit=False" in logged(caplog)[0]


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize(
    "read",
    [
        lambda session: session.scalars(select(Book.id)),
        lambda session: session.execute(text(library.BOOKS)).mappings(),
        lambda session: session.query(Book.id),
        lambda session: session.connection().connection.cursor().execute(library.BOOKS),
    ],
    ids=["scalars", "mappings", "query", "cursor"],
)
def test_a_lazy_result_is_not_stored(engine, listener, caplog, read, copy):
    function = cached(listener, "books", connection="session", copy=copy)(read)
    with Session(engine) as session:
        assert [len(list(function(session))) for _ in range(2)] == [20, 20]
    [warning] = logged(caplog)
    assert "Make a list" in warning


def test_a_repository_names_its_model_and_its_own_session(engine, listener):
    class Books:
        def __init__(self, session):
            self.session = session

        @cached(listener, Book, connection="self.session")
        def title(self, number):
            return self.session.scalar(select(Book.title).where(Book.id == number))

    with Session(engine) as one, Session(engine) as other:
        Books(one).title(1)
        assert is_hit(Books.title, Books(other), 1)
        other.get(Book, 1).title = "Unsaved"
        assert (Books(other).title(1), Books(one).title(1)) == ("Unsaved", "The title of book 1")


def test_memory_is_freed_after_a_write_with_no_further_call(listener, db):
    blob = cached(listener, "book_tags")(lambda number: bytes(2_000_000))
    blob(1), blob(2)
    assert blob.stats()["bytes"] > 4_000_000
    db.execute("TRUNCATE book_tags")
    wait_until(lambda: blob.stats()["bytes"] == 0)

    blob(1)
    listener.close()
    assert blob.stats()["size"] == 0


DJANGO_CHECKS = Path(library.__file__).with_name("django_checks.py")


@pytest.fixture(scope="module")
def django(reused_database):
    with remote(ROOT, DJANGO_CHECKS, DATABASE_URL=reused_database[0]) as run:
        yield run


@pytest.mark.parametrize("name", names_in(DJANGO_CHECKS))
def test_django(django, name):
    django(name)
