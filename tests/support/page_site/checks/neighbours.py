"""Code around a cached view works as it does without the cache."""

import copy
import json
import pickle
import threading
import time
import uuid
from contextvars import Context, ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from unittest import mock

import pytest
from django.core.cache import cache
from django.db import transaction
from django.db.models import Value
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import Client, override_settings
from django.views import View
from django.views.decorators.cache import cache_page
from news import views
from news.models import Story
from rest_framework.response import Response
from rest_framework.views import APIView

from pgfresh.django import cached_view
from tests.support.visitors import Visitor, ask, is_hit
from tests.support.waiting import wait_until

OURS = "pgfresh.django.PageCacheMiddleware"
around = {}


def middleware(get_response):
    def call(request):
        around["before"](request)
        return around["after"](request, get_response(request))

    return call


@pytest.fixture
def behind(route, sql):
    """Gives a function that asks for a view behind one other middleware."""

    def make(view, before=lambda _: None, after=lambda _, response: response):
        around.update(before=before, after=after)
        name, client = route(view), Client()
        return lambda: client.get(f"/{name}")

    with override_settings(MIDDLEWARE=[f"{__name__}.middleware", OURS]):
        yield make


class Plain:
    def __init__(self, role):
        self.role, self.client = role, object()


@dataclass
class Carrier:
    role: str
    request_id: object = None


def sliding(_request, role):
    cache.get("role")
    cache.touch("role")


CARRIERS = {
    "a plain object": lambda request, role: setattr(request, "who", Plain(role)),
    "beside an id": lambda request, role: setattr(request, "who", Carrier(role, uuid.uuid4())),
    "a replaced META": lambda request, role: setattr(request, "META", {"HTTP_HOST": "news", "ROLE": role}),
    "a sliding entry": sliding,
    "a filled entry": lambda _, role: cache.delete("filled") + len(cache.get_or_set("filled", role)),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_role_in_a_thread_local_counts_if_the_request_shows_it(behind, carrier):
    def before(request):
        CARRIERS[carrier](request, thread.role)

    thread = threading.local()
    get = behind(views.showing(lambda _: thread.role), before)
    for role in [*10 * ["admin"], "guest"]:
        thread.role = role
        cache.set("role", role)
        assert get().text == f"first {role}"


def test_a_request_id_in_a_context_variable_does_not_end_the_hits(behind):
    request_id = ContextVar("request_id")
    get = behind(views.showing(lambda _: ""), lambda _: request_id.set(uuid.uuid4()))
    assert Context().run(lambda: any(is_hit(get()) for _ in range(12)))


def test_a_page_of_todays_stories_ends_at_midnight_and_is_cached_again(behind):
    def view(_request):
        day = datetime.fromtimestamp(time.time(), UTC).date()
        return HttpResponse(f"{day} {Story.objects.annotate(day=Value(day)).first().headline}")

    get, ahead = behind(view), 86400 - time.time() % 86400 - 2
    with mock.patch("time.time", lambda real=time.time: real() + ahead):
        today = wait_until(lambda: is_hit(response := get()) and response).text
        wait_until(lambda: time.time() % 86400 < 60)
        assert get().text != today
        wait_until(lambda: is_hit(get()))


def test_a_timer_that_repeats_once_does_not_end_the_hits(behind):
    times = iter([1, 1, *range(2, 100)])
    get = behind(views.showing(lambda _: ""), lambda request: setattr(request, "began", next(times)))
    assert any(is_hit(get()) for _ in range(12))


def test_an_object_that_the_view_changes_in_place(behind):
    def after(request, response):
        response["X-Role"] = request.who.role
        return response

    view = views.doing(lambda request, _: setattr(request.who, "role", "changed"))
    get = behind(view, lambda request: setattr(request, "who", Carrier("guest")), after)
    assert {get()["X-Role"] for _ in range(8)} == {"changed"}


def test_a_hit_is_of_the_views_own_class(behind):
    class Stories(APIView):
        authentication_classes = permission_classes = ()

        def get(self, request):
            return Response(views.headline())

    seen = set()
    get = behind(
        Stories.as_view(), after=lambda _, response: seen.add(response.status_text) or response.render()
    )
    assert isinstance(wait_until(lambda: is_hit(response := get()) and response), Response)
    assert seen == {"OK"}


def test_requests_and_responses_can_be_copied_and_pickled(behind):
    def before(request):
        for part in (request.COOKIES, request.headers):
            assert pickle.loads(pickle.dumps(part)) == copy.deepcopy(part) == part

    view = cache_page(60)(cached_view(views.showing(lambda request: copy.copy(request).path)))
    get = behind(view, before, lambda _, response: pickle.loads(pickle.dumps(response)))
    assert {get().status_code for _ in range(3)} == {200}


def test_cookies_that_a_serialiser_reads_in_c(client, route, warm):
    warm(name := route(views.showing(lambda request: json.dumps(request.COOKIES))))
    assert "dark" in ask(client, name, Visitor(cookies={"theme": "dark"})).text


def test_a_views_own_etag_gets_no_304_from_us(client, route, warm):
    warm(name := route(lambda _: HttpResponse(views.headline(), headers={"ETag": '"1"'})))
    assert ask(client, name, Visitor({"If-None-Match": '"1"'})).status_code == 200


def test_a_decorator_can_add_the_context_that_a_template_needs(client, route):
    @cached_view
    def view(request):
        return TemplateResponse(request, engines["django"].from_string("{% url name %}"), {})

    @wraps(view)
    def outer(request):
        (response := view(request)).context_data["name"] = "plain"
        return response

    name = route(outer)
    assert {ask(client, name).text for _ in range(5)} == {"/plain"}


def test_a_methods_options_hold_under_the_middleware(client, route, warm):
    class Page(View):
        @cached_view(by_content=["news.middleware.Oracle"])
        def get(self, request):
            return HttpResponse(views.headline() + request.oracle.plan())

    warm(route(Page.as_view()))


def test_a_test_case_gets_no_hit(behind):
    get, block = behind(views.lazy_template), transaction.atomic()
    wait_until(lambda: is_hit(get()))
    block._from_testcase = True  # noqa: SLF001 - as Django's TestCase does
    with block:
        assert all(get().context_data for _ in range(4))
