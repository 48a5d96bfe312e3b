"""`cached_view` on Flask's views, beside the same views without it."""

import itertools
import os

import flask
import flask.views
import pytest
from sqlalchemy import select
from sqlalchemy.orm import scoped_session, sessionmaker
from werkzeug.middleware.proxy_fix import ProxyFix

from pgfresh.flask import cached_view
from tests.support.attached import Product, Shop, closing_engine, engine_for
from tests.support.visitors import is_hit


def build(engine, decorate, facts, done, **options):
    site, numbers = flask.Flask(__name__, **options), itertools.count()
    site.secret_key, site.wsgi_app = "only for tests", ProxyFix(site.wsgi_app)
    session = scoped_session(sessionmaker(engine))
    site.teardown_appcontext(lambda _: session.remove() or flask.g.pop("connection", None))

    @site.before_request
    def identify():
        flask.g.id, flask.g.role, flask.g.client = next(numbers), facts["role"], object()
        if flask.request.path == "/shop":
            flask.g.shop = session.get(Shop, int(flask.request.headers.get("Shop", 1)))
        return None if facts["is_open"] else ("closed", 403)

    @site.after_request
    def label(response):
        response.headers["X-Section"] = flask.g.get("section", "none")
        return response

    def price():
        return session.scalar(select(Product.price).filter_by(id=1))

    def route(name, read):
        site.get(f"/{name}", endpoint=name)(decorate(lambda: [price(), read()]))

    route("agent", lambda: flask.request.user_agent.string)
    route("address", lambda: flask.request.remote_addr)
    route("cookie", lambda: flask.request.cookies.get("theme"))
    route("role", lambda: flask.render_template_string("{{ g.role }}"))
    route("got-role", lambda: flask.g.get("role"))
    route("shop", lambda: flask.g.shop.name)
    route("url", lambda: flask.url_for("shop", _external=True))
    route("session", lambda: flask.session.get("cart"))
    route("section", lambda: setattr(flask.g, "section", "sport") or setattr(flask.g, "connection", object()))
    route("flashes", flask.get_flashed_messages)
    route("opaque", lambda: flask.g.client and facts["role"])
    route("set-session", lambda: flask.session.update(cart="tea") or done.append("set"))
    route(
        "later", lambda: flask.after_this_request(lambda response: done.append("later") or response) and None
    )
    route("adding", lambda: session.add(Shop(id=9, name="new")) or done.append("added"))
    route("credentials", lambda: flask.request.authorization and done.append("checked"))
    site.get("/stream", endpoint="stream")(decorate(lambda: iter([f"{price()} {facts['role']}"])))
    site.get("/file", endpoint="file")(decorate(lambda: flask.render_template("page.html", price=price())))

    @site.get("/tuple/<int:number>")
    @decorate
    def with_headers(number):
        return f"{price()} {number}", 200, {"X-Own": "yes"}

    @site.get("/reused")
    def reused():
        return with_headers(1)[0]

    @site.get("/async")
    @decorate
    async def waiting():
        try:
            return str(price())
        finally:
            session.remove()

    class Noting(flask.views.MethodView):
        def __init__(self):
            self.role = facts["role"]

        @decorate
        def get(self):
            return f"{price()} {self.role}"

    site.add_url_rule("/class", view_func=Noting.as_view("class"))
    return site


CACHED = "agent address cookie role got-role shop url session section flashes tuple/1 async class".split()
UNCACHED = "opaque set-session later adding credentials stream reused".split()


@pytest.fixture
def facts():
    return {"role": "guest", "is_open": True}


def get(site, path, headers=None):
    headers = {"Authorization": "Bearer token", **(headers or {})}
    with site.test_client(use_cookies=False).get(f"/{path}", headers=headers) as response:
        response.get_data()
        return response


def warm(site, path):
    return next(filter(is_hit, (get(site, path) for _ in range(12))))


def test_no_response_differs_from_the_undecorated_one(app, facts):
    done, hits = ([], []), set()
    with closing_engine(engine_for(app.dsn)) as plain:
        sites = build(app.engine, cached_view, facts, done[0]), build(plain, lambda f: f, facts, done[1])
        sign = sites[0].session_interface.get_signing_serializer(sites[0]).dumps
        visitors = [
            {"User-Agent": "Lynx"},
            {"Shop": "2"},
            {"Host": "other"},
            {"X-Forwarded-For": "10.0.0.2"},
            {"Cookie": "theme=dark"},
            {"Cookie": f"session={sign({'cart': 'tea'})}"},
            *4 * [{"Cookie": f"session={sign({'_flashes': [('message', 'Saved')]})}"}],
        ]

        def compare(path, headers):
            responses = [get(site, path, headers) for site in sites]
            hits.update([path] * is_hit(responses[0]))
            ours, theirs = (
                (
                    each.status,
                    each.text,
                    sorted(
                        (name, value.partition(".")[0])
                        for name, value in each.headers
                        if name not in ("ETag", "Cache-Status")
                    ),
                )
                for each in responses
            )
            assert (ours, done[0]) == (theirs, done[1]), path

        for number, path in enumerate(CACHED + UNCACHED):
            for headers in [*6 * [{}], *visitors]:
                compare(path, headers)
            for statement in ("UPDATE shops SET name = name || '!'", "UPDATE products SET price = price + 1"):
                app.db.execute(statement)
                for _ in range(3):
                    compare(path, {})
            for name, value in [("role", f"role-{number}"), ("is_open", False), ("is_open", True)]:
                facts[name] = value
                compare(path, {})
    assert hits == set(CACHED)


def test_strangers_share_a_page_and_its_etag(app, facts):
    site = build(app.engine, cached_view, facts, [])
    etag = warm(site, "role").headers["ETag"]
    other = {"User-Agent": "Lynx", "Cookie": "_ga=1", "X-Forwarded-For": "10.9.9.9", "If-None-Match": etag}
    again = get(site, "role", other)
    assert (is_hit(again), again.status_code, again.data) == (True, 304, b"")


def test_an_edited_template_shows_at_once_where_flask_would_show_it(app, facts, tmp_path):
    (file := tmp_path / "page.html").write_text("{{ price }}")
    site = build(app.engine, cached_view, facts, [], template_folder=tmp_path)
    site.debug = True
    assert warm(site, "file").text == "10"
    file.write_text("{{ price }} euros")
    os.utime(file, (0, 0))
    assert get(site, "file").text == "10 euros"
