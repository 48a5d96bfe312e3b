"""Hooks in Django that show a request's reads and effects. They are put in once a page is to be cached."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime, tzinfo
from functools import cache
from typing import Any

from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper
from django.middleware import csrf
from django.template import Engine, TemplateDoesNotExist
from django.template.defaultfilters import date
from django.template.defaulttags import NowNode
from django.utils import timezone
from django.utils.translation import get_language, override

from pgfresh.core.blocks import fresh
from pgfresh.core.given import Name
from pgfresh.django.pages.caches import ask_cache
from pgfresh.django.pages.requests import DjangoInputs, is_plain_get
from pgfresh.pages.inputs import recording, refuse_render, rendering
from pgfresh.pages.libraries import patch
from pgfresh.pages.page import DEFERS_WORK
from pgfresh.pages.views import View

views: dict[Hashable, View] = {}


@cache
def watch_requests() -> None:
    patch(csrf, "_mask_cipher_secret", _mask)
    patch(BaseDatabaseWrapper, "on_commit", _on_commit)
    patch(Engine, "find_template", _find_template)
    patch(NowNode, "render", _render_now)


@contextmanager
def unit_for(handler: object, request: Any) -> Iterator[DjangoInputs | None]:
    if not (watch_requests.cache_info().currsize and is_plain_get(request)):
        with fresh():
            yield None
        return
    inputs = DjangoInputs(handler, request)
    inputs.sources.update(cache=ask_cache, template=_sources_of, now=_now)
    with recording(inputs):
        yield inputs


def forget_views(**_: object) -> None:
    """For a test that overrides a setting, on which any page may depend."""
    while views:
        views.popitem()[1].calls = 0  # which takes it out of the report


def _mask(mask: Callable[[str], str], secret: str) -> str:
    """Only a token that is made here becomes a hole. One that a visitor put in a URL must stay as it is."""
    token = mask(secret)
    if isinstance(inputs := rendering(), DjangoInputs):
        inputs.tokens.append(token.encode())
    return token


def _on_commit(on_commit: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    refuse_render(DEFERS_WORK)
    on_commit(*args, **kwargs)


def _render_now(render: Callable[..., str], node: Any, context: Any) -> str:
    """What `{% now %}` shows is an input, so a page with the year or the minute ends when that does."""
    text = render(node, context)
    if inputs := rendering():
        form = (
            node.format_string,
            timezone.get_current_timezone() if settings.USE_TZ else None,
            get_language(),
        )
        inputs.got(Name("now", form), _now(form))
    return text


def _now(form: tuple[str, tzinfo | None, str | None]) -> str:
    pattern, zone, language = form
    with nullcontext() if language == get_language() else override(language):
        return str(date(datetime.now(zone), pattern))


def _find_template(find: Callable[..., Any], engine: Any, name: Any, *args: Any, **kwargs: Any) -> Any:
    if settings.DEBUG and (inputs := rendering()):
        inputs.ask(Name("template", (engine, name)))
    return find(engine, name, *args, **kwargs)


def _sources_of(template: tuple[Any, str]) -> list[str]:
    """As the view would get them now, with those of the same name that it may extend."""
    (engine, name), found = template, list[Any]()
    while True:
        try:
            found.append(engine.find_template(name, skip=[each.origin for each in found])[0])
        except TemplateDoesNotExist:
            return [each.source for each in found]
