"""What the page cache does besides being right: sharing, the report, the audit and its bounds."""

import logging
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from datetime import datetime

import pytest
from django.conf import settings
from django.core import checks
from django.core.management import call_command
from django.db import connection
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template.response import TemplateResponse
from django.test import Client, override_settings
from news import views
from news.models import Banner
from prometheus_client import CollectorRegistry

import pgfresh.django
from pgfresh import InputError
from pgfresh.django import cached_view
from pgfresh.metrics import Collector
from tests.support.visitors import Visitor, ask, is_hit, log_in
from tests.support.waiting import wait_until

SESSIONS = "django.contrib.sessions.middleware.SessionMiddleware"
OURS = "pgfresh.django.PageCacheMiddleware"


def report(name):
    [found] = [
        each for each in pgfresh.django.get_cache().report(1000) if each.statement.endswith(f"({name})")
    ]
    return found


def statuses(client, name, count=8, **facts):
    return [ask(client, name, **facts).headers["Cache-Status"] for _ in range(count)]


def test_strangers_share_a_page_whatever_their_browser(client, warm):
    for name in ("plain", "user", "form", "rest"):
        warm(name)
        other = Visitor(
            {"User-Agent": "Lynx", "Referer": "http://x"}, {"_ga": "1", "csrftoken": 32 * "a"}, "10.9.9.9"
        )
        assert is_hit(ask(client, name, other)), name


def test_a_page_that_shows_no_user_is_shared_with_those_who_are_signed_in(client, warm):
    warm("plain")
    response = ask(client, "plain", Visitor(cookies=log_in(client, "editor")))
    assert is_hit(response)
    assert "Cookie" not in response.headers["Vary"]


def test_a_page_outlives_a_draft_and_follows_a_publish(client, warm, sql):
    warm("plain")
    sql("UPDATE news_story SET headline = headline || '!' WHERE is_draft")
    assert is_hit(ask(client, "plain"))
    sql("UPDATE news_story SET headline = 'second' WHERE id = 1")
    assert "second" in ask(client, "plain").text
    assert report("plain").outdated_by == "public.news_story"


def test_many_pages_can_take_turns(client, route, warm):
    name = route(lambda _, slug: HttpResponse(f"{views.headline()} {slug}"), "/<slug>")
    for number in range(25):
        warm(f"{name}/{number}")
    assert all(is_hit(ask(client, f"{name}/{number}")) for number in range(25))


def test_a_hit_opens_no_connection(client, warm):
    connection.close()
    warm("plain")
    connection.close()
    assert is_hit(ask(client, "plain"))
    assert connection.connection is None


def test_a_token_in_another_form_is_never_stored(client, route):
    name = route(views.showing(lambda request: get_token(request).encode().hex()))
    assert "pgfresh; hit" not in statuses(client, name)


def test_cache_status_says_why_not(client):
    assert statuses(client, "plain")[-1] == "pgfresh; hit"
    assert "pgfresh; fwd=miss; stored" in statuses(client, "plain?other")
    assert statuses(client, "set-cookie")[-1] == "pgfresh; fwd=bypass; detail=cookie"
    assert ask(client, "post", method="POST").headers["Cache-Status"] == "pgfresh; fwd=method"


def test_the_report_names_the_read_that_keeps_a_page_from_being_shared(client):
    for number in range(5):
        ask(client, "theme", Visitor({"X-Theme": f"private-{number}"}))
    found = report("theme")
    assert (found.kind, found.calls, found.hits) == ("page", 5, 0)
    assert "the header X-Theme (read by news.middleware.Visitors.__call__)" in found.reason
    assert "private" not in repr(found)


def test_a_reader_can_be_exempt(client, warm):
    with override_settings(PGFRESH={"PAGE_EXEMPT": ["news.middleware.Visitors"], "MAX_STALENESS": 30}):
        warm("theme", Visitor({"X-Theme": "dark"}))
        assert is_hit(ask(client, "theme", Visitor({"X-Theme": "light"})))


def test_an_opaque_object_is_reported_and_can_be_vouched_for(client, warm):
    statuses(client, "oracle")
    assert "request.oracle cannot be part of a cache key" in report("oracle").reason
    with override_settings(PGFRESH={"PAGE_BY_CONTENT": ["news.middleware.Oracle"], "MAX_STALENESS": 30}):
        warm("oracle")


def test_one_difference_bars_a_view_though_its_picks_then_match(client, route, warm):
    warm("plain")  # its statement has now been examined
    picks = iter([1, 1, 2, *40 * [2]])
    name = route(views.showing(lambda _: next(picks)))
    ask(client, name)
    assert "pgfresh; hit" not in statuses(client, f"{name}?a", 4) + statuses(client, f"{name}?b")
    assert "two different pages" in report(name).reason


def test_a_view_with_many_templates_is_barred_only_for_one(client, route, warm):
    def view(request, name):
        return TemplateResponse(
            request, name, {"headline": views.headline() + secrets.token_hex() * (name == "user")}
        )

    name = route(view, "/<name>")
    assert statuses(client, f"{name}/user")[-1] == "pgfresh; fwd=bypass; detail=differs"
    warm(f"{name}/plain")


def test_a_page_that_shows_the_time_is_not_proved_within_a_second(client, route):
    name = route(views.showing(lambda _: time.strftime("%H:%M:%S")))
    assert wait_until(
        lambda: set(statuses(client, name, 1)) & {"pgfresh; hit", "pgfresh; fwd=bypass; detail=differs"}
    ) != {"pgfresh; hit"}


def test_a_page_with_the_minute_ends_with_it(client, route, warm, monkeypatch):
    class Clock(datetime):
        minute_now = 1

        @classmethod
        def now(cls, tz=None):
            return datetime(2001, 1, 1, 0, cls.minute_now, tzinfo=tz)

    for module in ("django.template.defaulttags", "pgfresh.django.pages.handlers"):
        monkeypatch.setattr(f"{module}.datetime", Clock)
    monkeypatch.setitem(settings.PAGES, "plain", '{% now "i" %}')
    assert warm("plain").text == "01"
    Clock.minute_now = 2
    assert (ask(client, "plain").text, warm("plain").text) == ("02", "02")


def test_ttl_bounds_what_comes_from_elsewhere(client, route, warm):
    name = route(cached_view(ttl=0.3)(views.showing(lambda _: views.world.get()["secret"])))
    warm(name)
    wait_until(lambda: ask(client, name, secret="b").text == "first b")


def test_the_audit_finds_a_wrong_page_and_makes_the_view_prove_itself_again(client, route, warm, caplog):
    name = route(views.showing(lambda _: views.world.get()["secret"]))
    with override_settings(PGFRESH={"AUDIT": 1, "MAX_STALENESS": 30}):
        for each in (name, f"{name}?other"):
            warm(each)
        assert pgfresh.django.stats()["mismatches"] == 0
        assert ask(client, name, secret="private").text == "first private"
        assert pgfresh.django.stats()["mismatches"] == 1
        assert not is_hit(ask(client, f"{name}?other"))
        assert warm(name, secret="private").text == "first private"
    [error] = [each.getMessage() for each in caplog.records if each.levelno == logging.ERROR]
    assert name in error
    assert "private" not in error


def test_a_write_during_the_audit_is_no_mismatch(client, route, warm, sql):
    def view(_request):
        if views.world.get()["secret"] == "write":
            sql("UPDATE news_story SET headline = 'second' WHERE id = 1")
        return HttpResponse(views.headline())

    with override_settings(PGFRESH={"AUDIT": 1, "MAX_STALENESS": 30}):
        warm(name := route(view))
        assert ask(client, name, secret="write").text == "second"
        assert pgfresh.django.stats()["mismatches"] == 0


def test_shadow_mode_renders_every_page_and_counts_what_it_would_have_saved(client, route):
    renders = []
    name = route(views.showing(lambda _: renders.append(time.sleep(0.02)) or views.world.get()["secret"]))
    with override_settings(PGFRESH={"SHADOW": True, "MAX_STALENESS": 30}):
        cache, registry = pgfresh.django.get_cache(), CollectorRegistry()
        registry.register(Collector(cache.listener, cache))
        statuses = [ask(client, name).headers["Cache-Status"] for _ in range(10)]
        assert (len(renders), statuses[-1]) == (10, "pgfresh; fwd=bypass; detail=would-hit")
        hits, stats = statuses.count(statuses[-1]), cache.pages.stats()
        assert "pgfresh; hit" not in statuses
        assert (stats["hits"], stats["audited"], report(name).hits) == (hits, hits, hits)
        assert 9 <= hits + stats["misses"] <= 10  # its first call may precede its first statement
        assert registry.get_sample_value("pgfresh_cache_hits_total", {"layer": "pages"}) == hits
        assert registry.get_sample_value("pgfresh_shadow_saved_seconds", {"layer": "pages"}) > 0
        assert ask(client, name, secret="private").text == "first private"
        assert (cache.stats()["mismatches"], cache.pages.stats()["mismatches"]) == (1, 1)


def test_the_report_names_the_table_that_outdates_a_page(client, route, warm, sql):
    warm(name := route(views.showing(lambda _: Banner.objects.count())))
    sql("UPDATE news_story SET headline = 'second' WHERE id = 1")
    assert ask(client, name).text.startswith("second")
    assert (report(name).outdated_by, report(name).outdated) == ("public.news_story", 1)


def test_a_pause_stops_pages(client, route, warm):
    warm(name := route(views.showing(lambda _: "")))
    call_command("pgfresh", "pause")
    try:
        assert not any(is_hit(response := ask(client, name)) for _ in range(4))
        assert response.headers["Cache-Status"].endswith("detail=paused")
    finally:
        call_command("pgfresh", "resume")
    wait_until(lambda: is_hit(ask(client, name)))


@pytest.mark.parametrize("flood", ["URLs", "headers"])
def test_a_flood_neither_grows_the_cache_nor_pushes_out_a_popular_page(client, route, warm, flood):
    name = route(views.showing(lambda request: 5000 * "x" + request.headers.get("X-Theme", "")))
    with override_settings(PGFRESH={"MAX_BYTES": 400_000, "MAX_STALENESS": 30}):
        for _ in range(3):
            warm(name)
        for number in range(80):
            where = (
                (f"{name}?{number}", None) if flood == "URLs" else (name, Visitor({"X-Theme": str(number)}))
            )
            for _ in range(2):
                ask(client, *where)
        pages = pgfresh.django.get_cache().pages
        assert pages.store.evictions > 0 < pages.notes.evictions
        assert pgfresh.django.stats()["bytes"] <= 400_000
        assert is_hit(ask(client, name))
        warm(f"{name}?new")


def test_after_a_write_a_crowd_costs_two_renders(client, route, warm, sql):
    renders, crowd = [], threading.Barrier(6)

    def view(_request):
        renders.append(text := views.headline())
        time.sleep(0.1 * (text == "second"))  # as a slow page would, so that the crowd overlaps
        return HttpResponse(text)

    def visit(_):
        views.Story.objects.exists()
        crowd.wait()
        try:
            return ask(client, name).text
        finally:
            connection.close()

    Context().run(warm, name := route(view))  # as the crowd will, with no variables of earlier tests
    sql("UPDATE news_story SET headline = 'second' WHERE id = 1")
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(visit, range(6))) == {"second"}
    assert renders.count("second") < 6


def test_with_debug_an_edited_template_shows_at_once(client, warm, monkeypatch):
    with override_settings(DEBUG=True):
        warm("plain")
        monkeypatch.setitem(settings.PAGES, "plain", "edited")
        assert ask(client, "plain").text == "edited"


def test_a_middleware_in_the_wrong_place_is_reported_and_caches_nothing(sql, route):
    name = route(views.showing(lambda _: ""))
    with override_settings(MIDDLEWARE=[OURS, SESSIONS]):
        assert [each.id for each in checks.run_checks(tags=["pgfresh"])] == ["pgfresh.E004"]
        assert not any("Cache-Status" in Client().get(f"/{name}").headers for _ in range(3))


def test_the_decorator_needs_no_middleware(sql, route):
    name = route(cached_view(views.showing(lambda _: "")))
    with override_settings(MIDDLEWARE=[]):
        wait_until(lambda: is_hit(Client().get(f"/{name}")))


@pytest.mark.parametrize(
    "use", [lambda: cached_view(600), lambda: cached_view(ttl=0), lambda: cached_view(exempt=[print])]
)
def test_wrong_options_are_refused(use):
    with pytest.raises(InputError):
        use()
