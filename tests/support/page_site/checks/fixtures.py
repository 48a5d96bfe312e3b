"""These run in a process of their own, as Django can be configured only once."""

import itertools
import os
from contextlib import closing

import django
import httpx
import psycopg
import pytest
from django.db import connections
from django.urls import clear_url_caches, path

from tests.support.steady import never_stepping_aside
from tests.support.visitors import ask, is_hit

__all__ = ["never_stepping_aside"]

django.setup()


@pytest.fixture(scope="session")
def site():
    from fill import fill

    yield fill()
    connections.close_all()


@pytest.fixture
def sql(site):
    """Another program's connection, of which Django knows nothing."""
    with closing(psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)) as connection:
        connection.execute("UPDATE news_story SET headline = 'first' WHERE id = 1")
        yield connection.execute


@pytest.fixture
def client(sql):
    from serving import wsgi

    from pgfresh.django.pages import handlers

    handlers.forget_views()
    with httpx.Client(transport=httpx.WSGITransport(wsgi), base_url="http://news") as client:
        yield client


@pytest.fixture
def warm(client):
    """Asks for a page until it is a hit, and gives that."""

    def until_it_hits(name, visitor=None, **facts):
        for _ in range(10):
            if is_hit(response := ask(client, name, visitor, **facts)):
                return response
        import pgfresh.django

        raise AssertionError([each for each in pgfresh.django.get_cache().report() if each.kind == "page"])

    return until_it_hits


_numbers = itertools.count()


@pytest.fixture
def route(monkeypatch):
    from news import urls

    def add(view, pattern=""):
        name = f"added-{next(_numbers)}"
        monkeypatch.setattr(urls, "urlpatterns", [*urls.urlpatterns, path(name + pattern, view, name=name)])
        clear_url_caches()
        return name

    return add
