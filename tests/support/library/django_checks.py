"""Django's models as arguments, results and tables. `test_shapes.py` runs this on a filled library."""

import logging
import os
from unittest import TestCase

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from pgfresh import Listener, cached
from pgfresh.tables import tables_of
from tests.support import library
from tests.support.library.django_site import Author, Book
from tests.support.shop import is_hit


@pytest.fixture
def listener():
    with Listener(os.environ["DATABASE_URL"], max_staleness=30) as started:
        yield started
    connection.close()


def test_an_instance_counts_by_what_it_holds(listener):
    name = cached(listener, "authors", strict=True)(lambda author: author.name)
    old = Author.objects.get(id=1)
    Author.objects.filter(id=1).update(name="Renamed")
    assert [name(old), name(Author.objects.get(id=1))] == ["Author 1", "Renamed"]
    assert is_hit(name, Author.objects.get(id=1))

    by = cached(listener, "books")(lambda book: book.author.name)
    book = Book.objects.select_related("author").get(id=1)
    assert by(book) == "Author 0"
    book.author.name = "Unsaved"
    assert by(book) == "Unsaved"


def test_a_lazy_translation_counts_by_its_text(listener):
    text, yes = cached(listener, "books")(lambda label: str(label)), translation.gettext_lazy("Yes")
    for language, expected in (("de", "Ja"), ("fr", "Oui")):
        with translation.override(language):
            assert text(yes) == expected


def test_prefetches_survive(listener):
    authors = cached(listener, *library.TABLES)(lambda: list(Author.objects.prefetch_related("books__tags")))

    def page(found):
        return [
            (b.author is a, b.title, [t.name for t in b.tags.all()]) for a in found for b in a.books.all()
        ]

    expected = page(authors())
    authors()[0].books.all()[0].title = "Changed"
    with CaptureQueriesContext(connection) as sent:
        assert page(authors()) == expected
    assert (len(expected), len(sent)) == (20, 0)
    assert [author.books.filter(id__gt=4).count() for author in authors()] == [5, 10]


def test_a_lazy_query_set_is_not_stored(listener):
    page = cached(listener, "books")(lambda: {"books": Book.objects.all()})
    with TestCase().assertLogs("pgfresh", logging.WARNING) as log, CaptureQueriesContext(connection) as sent:
        page(), page()
    assert (page.stats()["size"], len(sent), len(log.output)) == (0, 0, 1)
    assert "QuerySet, which is lazy. Make a list" in log.output[0]


def test_models_name_their_tables(listener):
    class Novel(Book):
        class Meta:
            app_label = "library"
            db_table = 'shop"."Novels'

    class Bestseller(Book):
        class Meta:
            app_label = "library"
            proxy = True

    for model, names in ((Novel, ['shop."Novels"', "books"]), (Bestseller, ["books"])):
        assert list(dict.fromkeys(map(str, tables_of(model)))) == names

    tags = cached(listener, Book, Book.tags.through, strict=True)(lambda: Book.objects.get(id=1).tags.count())
    assert (tags(), is_hit(tags)) == (2, True)
    Book.objects.get(id=1).tags.clear()
    assert tags() == 0
