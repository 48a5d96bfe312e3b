"""`cached_view` on FastAPI's routes, beside the same routes without it."""

import copy
import itertools
import pickle
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
import pytest
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Cookie,
    Depends,
    FastAPI,
    Header,
    HTTPException,
    Request,
    Response,
)
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, StreamingResponse
from fastapi.routing import APIRoute
from fastapi.security import OAuth2PasswordBearer
from pydantic import BaseModel, ConfigDict
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from starlette.middleware.sessions import SessionMiddleware

import pgfresh.sqlalchemy
from pgfresh import InputError
from pgfresh.fastapi import cached_view
from tests.support.attached import Product, Shop, closing_engine, engine_for
from tests.support.shop import logged
from tests.support.visitors import is_hit


class Owner(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    name: str


class Item(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    price: int
    shop: Owner


class Client:
    """Stands for Redis, with no content to compare."""


def build(engine, decorate, facts, done):
    site, numbers = FastAPI(), itertools.count()
    site.add_middleware(GZipMiddleware)
    site.add_middleware(CORSMiddleware, allow_origins=["*"])
    site.add_middleware(SessionMiddleware, secret_key="only for tests")

    @site.middleware("http")
    async def add_role(request, call_next):
        request.state.id, request.state.role, request.state.client = next(numbers), facts["role"], Client()
        return await call_next(request)

    def open_session():
        with Session(engine) as session:
            yield session

    opened = Annotated[Session, Depends(open_session)]

    def current_shop(
        session: opened, response: Response, tasks: BackgroundTasks, shop: Annotated[int, Header()] = 1
    ):
        if not facts["is_open"]:
            raise HTTPException(403)
        response.headers["X-Remaining"] = str(facts["remaining"])
        response.set_cookie("visit", str(facts["remaining"]))
        tasks.add_task(done.append, "logged")
        return session.get(Shop, shop)

    def price(session):
        return session.scalar(select(Product.price).filter_by(id=1))

    @site.get("/items", response_model_exclude_none=True)
    @decorate
    def items(
        session: opened, shop: Annotated[Shop, Depends(current_shop)], response: Response
    ) -> list[Item]:
        """The shop's items."""
        response.headers["X-Own"] = "yes"
        return session.scalars(select(Product).filter_by(shop_id=shop.id).order_by(Product.id)).all()

    @site.get("/reused")
    def reused(session: opened, response: Response):
        return len(items(session, session.get(Shop, 1), response))

    @site.get("/own", dependencies=[Depends(current_shop)])
    @decorate
    def own(session: opened):
        return HTMLResponse(str(price(session)) * 500, headers={"X-Own": "yes"})

    def route(name, read):
        @site.get(f"/{name}", name=name)
        @decorate
        def endpoint(session: opened, request: Request, response: Response, tasks: BackgroundTasks):
            return [price(session), read(request, response, tasks)]

    route("agent", lambda request, *_: request.headers.get("user-agent"))
    route("raw", lambda request, *_: dict(request.scope["headers"]).get(b"user-agent"))
    route("address", lambda request, *_: request.client.host)
    route("cookie", lambda request, *_: request.cookies.get("theme"))
    route("role", lambda request, *_: request.state.role)
    route("url", lambda request, *_: str(request.url_for("items")))
    route("session", lambda request, *_: request.session.get("cart"))
    route("opaque", lambda request, *_: request.state.client and facts["role"])
    route("task", lambda *own: own[2].add_task(done.append, "sent"))
    route("set-cookie", lambda *own: own[1].set_cookie("role", facts["role"]))
    route("set-session", lambda request, *_: request.session.update(cart="tea") or done.append("set"))
    route("status", lambda *own: setattr(own[1], "status_code", 202) or facts["role"])

    @site.get("/token")
    @decorate
    def token(session: opened, _: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
        return [price(session), facts["is_open"]]

    @site.get("/stream")
    @decorate
    def stream(session: opened):
        return StreamingResponse(iter([f"{price(session)} {facts['role']}"]))

    router = APIRouter()

    @router.get("/text")
    @decorate
    def text(session: opened, theme: Annotated[str, Cookie()] = "", page: int = 1):
        return f"{price(session)} {theme} {page}"

    site.include_router(router, prefix="/included", default_response_class=PlainTextResponse)
    return site


CACHED = ["items", "own", "agent", "raw", "address", "cookie", "role", "url", "session", "included/text"]
UNCACHED = ["opaque", "task", "set-cookie", "set-session", "status", "token", "stream", "reused"]
VISITORS = [
    {},
    {"User-Agent": "Lynx"},
    {"Shop": "2"},
    {"Cookie": "theme=dark"},
    {"Host": "other"},
    {"Address": "10.0.0.2"},
    {"Accept-Encoding": "identity", "Origin": "http://elsewhere"},
]


_ports = itertools.count(1)


async def get(site, path, headers=None):
    headers = ({"Authorization": "Bearer long-enough"} if path == "token" else {}) | (headers or {})
    transport = httpx.ASGITransport(site, client=(headers.pop("Address", "10.0.0.1"), next(_ports)))
    async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
        return await client.get(f"/{path}", headers=headers)


async def warm(site, path, headers=None):
    for _ in range(12):
        if is_hit(response := await get(site, path, headers)):
            return response
    raise AssertionError(response.headers["Cache-Status"])


@pytest.fixture
def facts():
    return {"role": "guest", "is_open": True, "remaining": 100}


async def test_no_response_differs_from_the_undecorated_one(app, facts):
    done, hits = ([], []), set()
    with closing_engine(engine_for(app.dsn)) as plain:
        sites = build(app.engine, cached_view, facts, done[0]), build(plain, lambda f: f, facts, done[1])

        async def compare(path, headers):
            facts["remaining"] -= 1
            responses = [await get(site, path, headers) for site in sites]
            hits.update([path] * is_hit(responses[0]))
            ours, theirs = (
                (
                    each.status_code,
                    each.text,
                    sorted(
                        (name, value.partition(".")[0])
                        for name, value in each.headers.multi_items()
                        if name not in ("etag", "cache-status")
                    ),
                )
                for each in responses
            )
            assert (ours, done[0]) == (theirs, done[1]), path

        assert sites[0].openapi() == sites[1].openapi()
        for number, path in enumerate(CACHED + UNCACHED):
            for headers in [*6 * [{}], *VISITORS]:
                await compare(path, headers)
            for name, value in [("role", f"role-{number}"), ("is_open", False), ("is_open", True)]:
                facts[name] = value
                await compare(path, {})
            for statement in ("UPDATE shops SET name = name || '!'", "UPDATE products SET price = price + 1"):
                app.db.execute(statement)
                await compare(path, {})
    assert hits == set(CACHED)


async def test_strangers_share_a_page_and_its_etag(app, facts):
    site = build(app.engine, cached_view, facts, [])
    for path in ("items", "own", "url"):
        etag = (await warm(site, path)).headers["ETag"]
        other = {"User-Agent": "Lynx", "Cookie": "_ga=1", "Address": "10.9.9.9", "Origin": "http://elsewhere"}
        again = await get(site, path, other | {"If-None-Match": etag})
        assert (is_hit(again), again.status_code, again.content) == (True, 304, b"")
    [report] = [each for each in app.cache.report(100) if each.statement.endswith("<locals>.items")]
    assert (report.kind, report.hits) == ("page", 2)


async def test_a_view_that_is_never_cached_says_why_once(app, facts, caplog):
    site = build(app.engine, cached_view, facts, [])
    for _ in range(6):
        await get(site, "opaque")
    [warning] = logged(caplog)
    assert "request.state.client cannot be part of a cache key" in warning


@asynccontextmanager
async def attached_async(app):
    engine = create_async_engine(app.engine.url.set(drivername="postgresql+asyncpg"))
    cache = pgfresh.sqlalchemy.attach(engine, listener=app.listener)
    yield engine
    cache.detach()
    await engine.dispose()


async def test_an_async_endpoint_in_a_mounted_application(app):
    site, inner = FastAPI(), FastAPI()
    site.mount("/inner", inner)

    async def open_session():
        async with AsyncSession(engine) as session:
            yield session

    @inner.get("/price/{number}")
    @cached_view(ttl=600)
    async def price(number: int, session: Annotated[AsyncSession, Depends(open_session)]) -> int:
        return (await session.get(Product, number)).price

    async with attached_async(app) as engine:
        assert [(await warm(site, f"inner/price/{number}")).json() for number in (1, 2)] == [10, 20]
        app.db.execute("UPDATE products SET price = price + (id = 1)::int")
        first, second = [await get(site, f"inner/price/{number}") for number in (1, 2)]
        assert (first.json(), second.json(), is_hit(second)) == (11, 20, True)


async def test_what_a_dependency_read_on_an_unattached_engine_prevents_storing(app, caplog):
    site = FastAPI()

    def notice():
        with Session(other) as session:
            notices.append(session.get(Shop, 1).name)

    @site.get("/", dependencies=[Depends(notice)])
    @cached_view
    def home():
        return [app.value(), notices[-1]]

    with closing_engine(engine_for(app.dsn)) as other:
        notices = []
        assert not any([is_hit(await get(site, "")) for _ in range(6)])
    assert "Attach every engine" in logged(caplog)[0]


async def test_code_around_an_endpoint_sees_what_it_would_without_the_cache(app):
    seen, events = set(), []

    class Logging(APIRoute):
        def get_route_handler(self):
            handle = super().get_route_handler()

            async def logging(request):
                assert await request.body() == b""
                assert pickle.loads(pickle.dumps(request.headers)) == copy.deepcopy(request.headers)
                response = await handle(request)
                seen.add((type(response), response.media_type))
                return response

            return logging

    def audit():
        yield (own := [])
        events.extend(own)

    @cached_view
    def shop(request: Request):
        return {"name": request.client.host, "price": app.value()}

    @cached_view
    def audited(own: Annotated[list, Depends(audit)]):
        own.append(app.value())

    whole, public = FastAPI(), FastAPI()
    whole.router.route_class = Logging
    whole.get("/")(shop)
    public.get("/", response_model=Owner)(shop)
    public.get("/audited")(audited)
    assert [set((await warm(site, "")).json()) for site in (whole, public)] == [{"name", "price"}, {"name"}]
    assert seen == {(JSONResponse, "application/json")}
    for _ in range(6):
        await get(public, "audited")
    assert events == 6 * [10]


def test_a_generator_is_refused():
    def events():
        yield "event"

    with pytest.raises(InputError, match="streams"):
        cached_view(events)
