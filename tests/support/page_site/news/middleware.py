import uuid

from django.db import connection
from django.utils.functional import SimpleLazyObject

from news.elsewhere import did, edition, local, world
from news.models import Banner


class Oracle:
    def plan(self):
        return world.get()["secret"]


class Visitors:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        facts, path = world.get(), request.path
        request.id = uuid.uuid4()
        request.plan, request.oracle, request.notes = facts["plan"], Oracle(), []
        request.role = SimpleLazyObject(lambda: facts["roles"].get(request.user.username, "none"))
        local.set({"plan": request.plan})
        edition.set(facts["secret"] if path == "/edition" else None)
        if path == "/theme":
            local.get()["theme"] = request.headers.get("X-Theme")
        if path == "/banner":
            local.get()["banner"] = Banner.objects.get().text
        if path == "/cart":
            local.get()["cart"] = request.session.get("cart")
        if path == "/tenant":
            connection.cursor().execute(f"SET search_path = {facts['tenant']}, public")
        try:
            response = self.get_response(request)
        finally:
            if path == "/tenant":
                connection.cursor().execute("RESET search_path")
        section = getattr(request, "section", None)
        response["X-Left"] = f"{section} {getattr(request, 'tags', None)} {request.notes}"
        return response

    def process_view(self, request, view, args, kwargs):
        did("checked")
        if "number" in kwargs:
            kwargs["number"] += world.get()["offset"]

    def process_template_response(self, request, response):
        if response.context_data is not None:
            response.context_data["footer"] = response.context_data.get("footer", "") + "footer"
        return response
