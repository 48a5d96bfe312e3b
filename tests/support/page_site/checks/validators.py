"""ETags, and the CSRF token that they may depend on."""

import gzip

from django.test import Client, override_settings
from news import views

from tests.support.visitors import TOKEN, Visitor, ask, is_hit
from tests.support.waiting import wait_until

OURS = "pgfresh.django.PageCacheMiddleware"


def test_an_etag_gives_a_304_until_a_write(client, warm, sql):
    first = warm("plain")
    knowing = Visitor({"If-None-Match": f'"other", {first.headers["ETag"]}'})
    again = ask(client, "plain", knowing)
    assert (again.status_code, again.content, again.headers["ETag"]) == (304, b"", first.headers["ETag"])
    assert again.headers["Vary"] == first.headers["Vary"]
    assert "Cache-Control" not in first.headers
    sql("UPDATE news_story SET headline = 'second' WHERE id = 1")
    assert ask(client, "plain", knowing).status_code == 200


def test_the_etag_of_a_form_depends_on_the_visitors_secret(client, warm):
    mine, theirs = ({"csrftoken": 32 * letter} for letter in "ab")
    known = {"If-None-Match": warm("form", Visitor(cookies=mine)).headers["ETag"]}
    assert [ask(client, "form", Visitor(known, each)).status_code for each in (mine, theirs, {})] == [
        304,
        200,
        200,
    ]


def signing_off(get_response):
    def middleware(request):
        response = get_response(request)
        response.content += request.headers.get("X-Ending", "").encode()
        return response

    return middleware


def test_an_etag_stands_for_the_body_that_middleware_sends(sql, route):
    name = route(views.showing(lambda _: 500 * "x"))
    with override_settings(
        MIDDLEWARE=["django.middleware.gzip.GZipMiddleware", f"{__name__}.signing_off", OURS]
    ):
        client = Client(headers={"Accept-Encoding": "gzip"})
        zipped = wait_until(lambda: is_hit(response := client.get(f"/{name}")) and response)
        assert gzip.decompress(zipped.content).startswith(b"first")
        known = {"If-None-Match": zipped["ETag"]}
        assert client.get(f"/{name}", headers=known).status_code == 304
        changed = client.get(f"/{name}", headers=known | {"X-Ending": "!"})
        assert (is_hit(changed), changed.status_code, changed.get("ETag")) == (True, 200, None)


def test_a_token_that_a_visitor_supplies_is_no_hole(client, warm):
    attacker = Visitor(cookies={"csrftoken": 32 * "a"})
    [token] = TOKEN.findall(ask(client, "form", attacker).text)
    warm(f"form?echo={token}", attacker)
    victim = ask(client, f"form?echo={token}", Visitor(cookies={"csrftoken": 32 * "b"}))
    assert is_hit(victim)
    assert victim.text.endswith(token)
