"""Each view reads one story, so that only its other input or effect can keep it from being cached."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, wraps

from django.contrib import auth, messages
from django.core import mail, signing
from django.core.cache import cache
from django.db import connection, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.template.response import TemplateResponse
from django.utils import translation
from django.views import View
from django.views.decorators.cache import cache_control
from django.views.decorators.clickjacking import xframe_options_exempt
from django.views.decorators.vary import vary_on_headers
from rest_framework import authentication, exceptions, permissions, throttling
from rest_framework.response import Response
from rest_framework.views import APIView

from news.elsewhere import did, edition, local, world
from news.models import Banner, Story
from pgfresh.django import cached, cached_view, uncached_view


def headline():
    return Story.objects.filter(is_draft=False).order_by("id").first().headline


def showing(read):
    return lambda request, **kwargs: HttpResponse(f"{headline()} {read(request, **kwargs)}")


def doing(effect):
    def view(request):
        response = HttpResponse(headline())
        effect(request, response)
        return response

    return view


def counting(effect):
    """Its effect shows only in that the view has run."""
    return doing(lambda *_: (effect(), did("ran")))


def template(name):
    return lambda request: render(request, name, {"headline": headline()})


def lazy_template(request):
    return TemplateResponse(request, "plain", {"headline": headline})


def editing_context(view):
    @wraps(view)
    def outer(request):
        response = view(request)
        response.context_data["headline"] = world.get()["secret"]
        return response

    return outer


def guarded(view):
    @wraps(view)
    def outer(request):
        return view(request) if world.get()["is_open"] else HttpResponse(status=403)

    return outer


@cached(vary=lambda: world.get()["secret"])
def secret():
    return f"{headline()} {world.get()['secret']}"


def in_a_thread(_request):
    def banner():
        try:
            return Banner.objects.get().text
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(banner).result()


def is_signed(_request):
    try:
        return signing.loads(world.get()["signed"], max_age=10**12 if world.get()["is_open"] else -1)
    except signing.SignatureExpired:
        return "expired"


def versions(_request):
    with connection.cursor() as cursor:
        cursor.execute(world.get()["sql"])
        return cursor.fetchall()


@transaction.non_atomic_requests
async def waiting(request):
    user, cart = await request.auser(), await request.session.aget("cart")
    return HttpResponse(f"{(await Story.objects.aget(id=1)).headline} {user.username} {cart}")


@cached_view
class Noting(View):
    def setup(self, request):
        super().setup(request)
        self.secret = world.get()["secret"]

    def get(self, request):
        return HttpResponse(f"{headline()} {self.secret}")


@cached_view
class Awaiting(View):
    async def get(self, request):
        return await waiting(request)


class Bearer(authentication.BaseAuthentication):
    def authenticate(self, request):
        name = request.headers.get("Authorization", "").removeprefix("Bearer ")
        user = auth.get_user_model().objects.filter(username=name).first() if name else None
        return user and (user, None)


class Open(permissions.BasePermission):
    def has_permission(self, request, view):
        return world.get()["is_open"]


class Counted(throttling.AnonRateThrottle):
    rate = "100000/day"

    def allow_request(self, request, view):
        did("throttled")
        return super().allow_request(request, view)


class Stories(APIView):
    authentication_classes = (Bearer, authentication.SessionAuthentication)
    permission_classes = (Open,)
    throttle_classes = (Counted,)

    def get(self, request):
        return Response([headline(), request.user.username, request.user.has_perm("news.add_story")])

    def finalize_response(self, request, response):
        response.data = {"wrapped": response.data}
        return super().finalize_response(request, response)


class OpenStory(permissions.BasePermission):
    def has_object_permission(self, request, view, story):
        return world.get()["is_open"] and not story.is_draft


class OneStory(APIView):
    authentication_classes, permission_classes = (), (OpenStory,)

    def get(self, request):
        self.check_object_permissions(request, story := Story.objects.get(id=1))
        return Response(story.headline)


class Chosen(OneStory):
    permission_classes = ()

    def get(self, request):
        self.permission_classes = (OpenStory,)
        return super().get(request)


class Granted(permissions.BasePermission):
    def has_object_permission(self, request, view, story):
        return view.is_open


class Remembering(OneStory):
    permission_classes = (Granted,)

    @cached_property
    def is_open(self):
        return world.get()["is_open"]

    def get(self, request):
        self.uncopyable = Story.objects.all() if self.is_open else None
        return super().get(request)


class Teaser(OneStory):
    def get(self, request):
        try:
            return super().get(request)
        except exceptions.APIException:
            return Response("Subscribe to read on")


class Edited(Stories):
    def dispatch(self, request):
        response = super().dispatch(request)
        response.data["secret"] = world.get()["secret"]
        return response


def log_in(request, name):
    if name != "nobody":
        auth.login(request, auth.get_user_model().objects.get(username=name))
    request.session["cart"] = request.GET["cart"]
    return HttpResponse()


# These are served from the cache, to whoever would have got the same.
CACHED = {
    "plain": template("plain"),
    "agent": showing(lambda request: request.headers.get("User-Agent")),
    "address": showing(lambda request: request.META["REMOTE_ADDR"]),
    "cookie": showing(lambda request: request.COOKIES.get("tracker")),
    "cookies": showing(lambda request: sorted(request.COOKIES.items())[-1:]),
    "themed": showing(lambda request: "X-Theme" in request.headers and request.META["HTTP_USER_AGENT"]),
    "varying": vary_on_headers("X-Theme")(showing(lambda _: world.get()["theme"])),
    "user": template("user"),
    "session": showing(lambda request: request.session.get("cart")),
    "session-key": showing(lambda request: request.session.session_key),
    "plan": showing(lambda request: request.plan),
    "local-plan": showing(lambda _: local.get()["plan"]),
    "edition": showing(lambda _: edition.get()),
    "role": showing(lambda request: request.role),
    "theme": showing(lambda _: local.get()["theme"]),
    "banner": showing(lambda _: local.get()["banner"]),
    "cart": showing(lambda _: local.get()["cart"]),
    "tenant": showing(lambda _: ""),
    "flag": showing(lambda _: cache.get("flag")),
    "flags": showing(lambda _: cache.get_many(["flag", "other"])),
    "language": showing(lambda _: translation.get_language()),
    "number": showing(lambda _, number: number),
    "varied": showing(lambda _: secret()),
    "form": template("form"),
    "messages": template("messages"),
    "framed": xframe_options_exempt(showing(lambda _: "")),
    "section": doing(lambda request, _: setattr(request, "section", "sport")),
    "lazy": lazy_template,
    "decorated": guarded(cached_view(lambda request: lazy_template(request))),
    "class": Noting.as_view(),
    "async": waiting,
    "async-class": transaction.non_atomic_requests(Awaiting.as_view()),
    "rest": Stories.as_view(),
    "one-story": OneStory.as_view(),
    "chosen-permission": Chosen.as_view(),
    "remembered-permission": Remembering.as_view(),
    "teaser": Teaser.as_view(),
    "decorated-rest": cached_view(Stories.as_view()),
}
# A hit could not stand in for these.
UNCACHED = {
    "request-id": showing(lambda _: world.get()["request"]),
    "oracle": showing(lambda request: request.oracle.plan()),
    "polling": lambda _: HttpResponse(world.get()["secret"]),
    "no-store": cache_control(no_store=True)(showing(lambda _: world.get()["secret"])),
    "opted-out": uncached_view(showing(lambda _: world.get()["secret"])),
    "streaming": lambda _: StreamingHttpResponse([headline(), world.get()["secret"]]),
    "missing": lambda _: HttpResponse(headline() + world.get()["secret"], status=404),
    "credentials": showing(lambda r: r.headers.get("Authorization") and world.get()["is_open"]),
    "signed": showing(is_signed),
    "thread": showing(in_a_thread),
    "writing": counting(lambda: Story.objects.filter(id=0).update(headline="")),
    "on-commit": counting(lambda: transaction.on_commit(lambda: None)),
    "mailing": counting(lambda: mail.EmailMessage("Welcome").send()),
    "mass-mailing": counting(lambda: mail.send_mass_mail([("Welcome", "", None, [])])),
    "counting": counting(lambda: cache.set("visits", 1)),
    "set-cookie": doing(lambda _, response: response.set_cookie("seen", "yes")),
    "set-session": doing(lambda request, _: request.session.update({"seen": "yes"})),
    "add-message": doing(lambda request, _: messages.info(request, "Welcome")),
    "activating": doing(lambda *_: translation.activate("de")),
    "tagging": doing(lambda request, _: setattr(request, "tags", ["sport"])),
    "noting": doing(lambda request, _: request.notes.append("sport")),
    "edited": editing_context(cached_view(lambda request: lazy_template(request))),
    "edited-rest": Edited.as_view(),
}
