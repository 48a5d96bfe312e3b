"""A request is one unit of work, through Django's real handlers."""

import asyncio
import json
from wsgiref.util import setup_testing_defaults

import httpx
import pytest
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connections

from pgfresh.django.sessions import session_of


def wsgi(path):
    environ = {"PATH_INFO": path}
    setup_testing_defaults(environ)
    response = get_wsgi_application()(environ, lambda *_: None)
    response.close()
    return json.loads(response.content)


def asgi(path):
    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(get_asgi_application())) as client:
            return (await client.get(f"http://shop{path}")).json()

    return asyncio.run(get())


ALIASES = sorted({"default", "checked", "pooled", "bound"} & set(connections))
PAGES = [*((wsgi, f"/page/{alias}") for alias in ALIASES), (wsgi, "/async")]
PAGES += [(asgi, "/page/default"), (asgi, "/async")]


@pytest.mark.parametrize(("get", "path"), PAGES)
def test_a_warm_page_catches_up_once_and_is_never_stale(get, path, warm, sql, catch_ups):
    alias = path.removeprefix("/page/") if "page" in path else "default"
    assert warm(lambda: get(path), alias) == [450, "Ahmad", 1]
    catch_ups.clear()
    get(path)
    assert len(catch_ups) == 1
    for price in range(3):
        sql.execute("UPDATE shop_product SET price = %s", [price])
        assert get(path)[0] == price


@pytest.mark.parametrize("alias", sorted({"default", "checked", "pooled"} & set(connections)))
def test_a_kept_connection_is_not_asked_for_its_state_again(alias, warm):
    def state():
        wsgi(f"/page/{alias}")
        connections[alias].ensure_connection()
        return session_of(connections[alias]).known_state()

    known = warm(state, alias)
    assert known is not None
    assert state() is known


def test_a_request_that_rolls_back_leaves_nothing_behind(warm):
    warm(lambda: wsgi("/page/default"))
    assert (wsgi("/fail"), wsgi("/page/default")[0]) == ([0, 0, 0], 450)
