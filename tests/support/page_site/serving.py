"""The site, for WSGI and ASGI servers. The header X-World has what it would fetch from elsewhere."""

import json
from contextlib import contextmanager, nullcontext

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from news.elsewhere import world

import pgfresh


def with_and_without_the_cache():
    usual, made = settings.MIDDLEWARE, {}
    for is_cached in (False, True):
        settings.MIDDLEWARE = usual if is_cached else usual[:-1]
        made |= {("wsgi", is_cached): get_wsgi_application(), ("asgi", is_cached): get_asgi_application()}
    return made


handlers = with_and_without_the_cache()


@contextmanager
def _in_world(header):
    world.set(facts := json.loads(header) | {"effects": []})
    cache.set("flag", facts["flag"])
    with nullcontext() if facts["is_cached"] else pgfresh.uncached():
        yield facts


def wsgi(environ, start_response):
    def start(status, headers):
        return start_response(status, [*headers, ("X-Effects", " ".join(facts["effects"]))])

    with _in_world(environ.pop("HTTP_X_WORLD")) as facts:
        environ["REMOTE_ADDR"] = facts["address"]
        return handlers["wsgi", facts["is_cached"]](environ, start)


async def asgi(scope, receive, send):
    async def respond(message):
        if "headers" in message:
            message["headers"].append((b"x-effects", " ".join(facts["effects"]).encode()))
        await send(message)

    headers = dict(scope["headers"])
    with _in_world(headers.pop(b"x-world")) as facts:
        scope |= {"headers": list(headers.items()), "client": (facts["address"], 1)}
        await handlers["asgi", facts["is_cached"]](scope, receive, respond)
