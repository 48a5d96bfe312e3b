"""No visitor can tell the cache from the views, and each rule is needed for that."""

import pytest
from django.test import override_settings
from django.urls import ResolverMatch
from news.middleware import Oracle
from serving import with_and_without_the_cache

from pgfresh.core.given import Given
from pgfresh.django.pages import caches, exchange, handlers, requests, serving
from pgfresh.pages import inputs, libraries, page, proof, readers
from pgfresh.pages.attributes import Attributes, Noise
from pgfresh.pages.contents import Contents
from tests.support.visitors import DifferenceError, Tour


def test_no_response_differs_from_the_uncached_one(client, sql, site):
    tour = Tour(client, sql, site, seed=1)
    for path in site["cached"]:
        tour.round(path, 10)
    for path in site["uncached"]:
        tour.round(path, 3)
    assert [path for path in site["cached"] if not tour.hits[path]] == []


def nothing(*_, **__):
    return None


def ignoring(refusal):
    """Takes out the rule that raises or reports this."""
    refuse = Given.refuse
    return [(Given, "refuse", lambda self, given: given is refusal or refuse(self, given))]


def unread(kind):
    read = inputs.Inputs.read
    return [(inputs.Inputs, "read", lambda self, each, key: each == kind or read(self, each, key))]


def without_effect(name, value):
    capture = exchange.DjangoExchange.capture

    def captured(self, response):
        made = capture(self, response)
        made.effects = made.effects._replace(**{name: value})
        return made

    return [(exchange.DjangoExchange, "capture", captured)]


def unchanged():
    return [(exchange.DjangoExchange, "_changed", property(nothing, nothing))]


def without_cookies():
    capture = exchange.DjangoExchange.capture

    def captured(self, response):
        cookies, response.cookies = response.cookies, None
        try:
            return capture(self, response)
        finally:
            response.cookies = cookies

    return [(exchange.DjangoExchange, "capture", captured)]


def only_in_the_view():
    return [(readers, "is_exempt", lambda reader, exempt, in_view: not in_view or "csrf" in reader)]


def whatever_it_holds(kind):
    stand_in = Contents._stand_in  # noqa: SLF001
    return [
        (Contents, "_stand_in", lambda self, value: None if type(value) is kind else stand_in(self, value))
    ]


def whatever_it_read():
    return [("pgfresh.core.loads.Load.has_read", lambda _: True)]


# The page that shows each rule's absence, and the patches that take it out.
RULES = {
    "headers": ("agent", lambda: unread("environ")),
    "cookies": ("cookie", lambda: [*unread("cookie"), (inputs.Inputs, "hand_out_cookies", nothing)]),
    "earlier reads": ("theme", only_in_the_view),
    "earlier rows": ("banner", lambda: [(Given, "note_reply", nothing)]),
    "Vary": ("varying", lambda: [(page.Page, "varies_on", lambda _: [])]),
    "attributes": ("local-plan", lambda: [(Noise, "judge", lambda *_: lambda *_: True)]),
    "context variables": ("edition", lambda: [(inputs, "context_variables", lambda *_: {})]),
    "object permissions": ("one-story", lambda: [(inputs.Inputs, "may_see", lambda *_: True)]),
    "opaque attributes": ("oracle", lambda: whatever_it_holds(Oracle)),
    "the session's key": ("session-key", lambda: [(inputs.Inputs, "read_attribute", nothing)]),
    "lazy objects": (
        "role",
        lambda: [
            (inputs.Inputs, "defer", lambda *a: (a[0].attributes.deferred.update(map(id, a[3:])), a[2])[1])
        ],
    ),
    "arguments": (
        "number",
        lambda: [*whatever_it_holds(ResolverMatch), (exchange.DjangoExchange, "arguments", nothing)],
    ),
    "a view's own state": ("class", lambda: [(serving, "state_of", nothing)]),
    "Django's cache": ("flag", lambda: [(caches, "_got", nothing)]),
    "an inner vary": ("varied", lambda: [("pgfresh.pages.serving.Varied", type(None))]),
    "the proof": ("request-id", lambda: [(proof.Render, "compare", lambda *_: proof.Verdict.SAME)]),
    "the token's hole": (
        "form",
        lambda: [
            (page, "cut", lambda body, _: [body]),
            (proof.Render, "compare", lambda *_: proof.Verdict.SAME),
        ],
    ),
    "the token's cookie": ("form", lambda: without_effect("made_token", False)),
    "the response's attributes": ("framed", lambda: without_effect("attributes", ())),
    "an accessed session": (
        "user",
        lambda: [
            *without_effect("accessed_session", False),
            (requests.DjangoInputs, "_defer_object", nothing),
            (inputs.Inputs, "read_attribute", nothing),
        ],
    ),
    "what is left on the request": ("section", lambda: [(Attributes, "leave", nothing)]),
    "what cannot be left": ("tagging", lambda: [(inputs.Inputs, "bar", nothing)]),
    "a changed attribute": ("noting", lambda: [(Attributes, "left_behind", lambda *_: {})]),
    "an edited context": ("edited", lambda: [(inputs.Inputs, "bar", nothing)]),
    "no statement": ("polling", whatever_it_read),
    "no-store": ("no-store", lambda: [(page.Page, "require_storable", nothing)]),
    "the status": ("missing", lambda: [(page, "require_success", nothing)]),
    "opting out": (
        "opted-out",
        lambda: [
            ("pgfresh.django.pages.middleware.DECORATED", "other"),
            ("pgfresh.django.pages.decorators.refuse_render", nothing),
        ],
    ),
    "credentials": ("credentials", lambda: ignoring(inputs.CREDENTIALS)),
    "signatures": ("signed", lambda: [(libraries, "refuse_render", nothing)]),
    "threads": ("thread", lambda: [("pgfresh.core.hit.has_strayed", nothing)]),
    "writes": (
        "writing",
        lambda: [("pgfresh.core.loads.Load.refuse", nothing), ("pgfresh.core.loads.Load.spoil", nothing)],
    ),
    "on_commit": ("on-commit", lambda: [(handlers, "refuse_render", nothing)]),
    "mail": ("mailing", lambda: [(libraries, "refuse_render", nothing)]),
    "counting": ("counting", lambda: [(caches, "refuse_render", nothing)]),
    "a set cookie": ("set-cookie", without_cookies),
    "a changed session": ("set-session", unchanged),
    "a changed language": ("activating", unchanged),
    "messages": ("add-message", lambda: [(requests.DjangoInputs, "has_messages", nothing)]),
}


@pytest.mark.parametrize("rule", RULES)
def test_without_a_rule_one_does(client, sql, site, monkeypatch, rule):
    path, patches = RULES[rule]
    for patch in patches():
        monkeypatch.setattr(*patch, raising=patch[1] != "_changed")
    tour = Tour(client, sql, site | {"cached": [path]}, seed=2)
    with pytest.raises(DifferenceError):
        list(map(tour.round, 4 * [path]))


@pytest.mark.parametrize("engine", ["cache", "cached_db", "file", "signed_cookies"])
def test_any_session_backend(client, sql, site, engine, tmp_path, monkeypatch):
    engine = f"django.contrib.sessions.backends.{engine}"
    with override_settings(SESSION_ENGINE=engine, SESSION_FILE_PATH=tmp_path):
        monkeypatch.setattr("serving.handlers", with_and_without_the_cache())
        tour = Tour(client, sql, site, seed=3)
        for path in 2 * ["session", "user", "cart"]:
            tour.round(path, 4)
    assert all(tour.hits.values())
