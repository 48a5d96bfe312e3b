"""Authors, their books and the books' tags, as each database library gives them."""

from pgfresh import Watch, install_sql

TABLES = ("authors", "books", "tags", "book_tags")
BOOKS = "SELECT id, author_id, title, price, added FROM books ORDER BY id"
BOOKS_WITH_ARRAYS = "SELECT id, title, keywords, details FROM books ORDER BY id"


def fill(db, books):
    """Ten books to an author, and two tags to a book."""
    db.execute(f"""
        CREATE TABLE authors (id int PRIMARY KEY, name text);
        CREATE TABLE books (
            id int PRIMARY KEY, author_id int REFERENCES authors, title text, price numeric,
            added timestamptz, keywords text[], details jsonb);
        CREATE TABLE tags (id int PRIMARY KEY, name text);
        CREATE TABLE book_tags (
            id serial PRIMARY KEY, book_id int REFERENCES books, tag_id int REFERENCES tags);
        INSERT INTO authors SELECT n, 'Author ' || n FROM generate_series(0, ({books} - 1) / 10) n;
        INSERT INTO books
        SELECT n, n / 10, 'The title of book ' || n, n + 0.99,
            timestamptz '2025-01-01Z' + n * interval '1 hour',
            ARRAY['new', 'word' || n], jsonb_build_object('pages', n, 'formats', ARRAY['paper'])
        FROM generate_series(0, {books} - 1) n;
        INSERT INTO tags SELECT n, 'tag' || n FROM generate_series(0, 4) n;
        INSERT INTO book_tags (book_id, tag_id) SELECT id, (id + n) % 5 FROM books, generate_series(0, 1) n;
        ANALYZE authors, books, tags, book_tags
    """)
    for table in TABLES:
        for statement in install_sql(Watch(table)):
            db.execute(statement)
