"""The processor time of a FastAPI list of 100 items behind a user dependency."""

import asyncio
import inspect
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, Response
from pydantic import BaseModel, ConfigDict
from sqlalchemy import ForeignKey, create_engine, make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, selectinload

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute, interleave, median_ratio
from pgfresh.fastapi import cached_view
from retrieval.apps.local_postgres import throwaway_server

# An application with no cache does not pay for the watching that the first `cached_view` adds.
CALL = FastAPI.__call__
ROWS = """INSERT INTO users VALUES (1, 'reader', 'secret');
    INSERT INTO items
    SELECT n, 1, 'Item ' || n, repeat('About it. ', 10), n, now() FROM generate_series(1, 100) n;
    INSERT INTO tags SELECT n, n % 100 + 1, 'Tag ' || n FROM generate_series(1, 300) n"""


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    token: Mapped[str] = mapped_column(unique=True)


class Row(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    owner_id: Mapped[int]
    title: Mapped[str]
    description: Mapped[str]
    price: Mapped[int]
    added: Mapped[datetime]
    tags: Mapped[list["TagRow"]] = relationship(order_by="TagRow.id")


class TagRow(Base):
    __tablename__ = "tags"
    id: Mapped[int] = mapped_column(primary_key=True)
    item_id: Mapped[int] = mapped_column(ForeignKey("items.id"))
    name: Mapped[str]


class Item(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    id: int
    title: str
    description: str
    price: int
    added: datetime


class Tag(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    id: int
    name: str


class TaggedItem(Item):
    tags: list[Tag]


def listing(user: User, model: type[Item]) -> Any:
    query = select(Row).filter_by(owner_id=user.id).order_by(Row.id)
    return query.options(selectinload(Row.tags)) if model is TaggedItem else query


def sync_app(engine: Any, model: type[Item], decorate: Callable[[Any], Any]) -> FastAPI:
    def open_session() -> Iterator[Session]:
        with Session(engine) as session:
            yield session

    def current_user(
        session: Annotated[Session, Depends(open_session)], authorization: Annotated[str, Header()]
    ) -> User:
        return session.scalars(select(User).filter_by(token=authorization)).one()

    @(app := FastAPI()).get("/items")
    @decorate
    def items(
        user: Annotated[User, Depends(current_user)], session: Annotated[Session, Depends(open_session)]
    ) -> list[model]:
        return session.scalars(listing(user, model)).all()

    return app


def async_app(engine: Any, model: type[Item], decorate: Callable[[Any], Any]) -> FastAPI:
    async def open_session() -> AsyncIterator[AsyncSession]:
        async with AsyncSession(engine) as session:
            yield session

    async def current_user(
        session: Annotated[AsyncSession, Depends(open_session)], authorization: Annotated[str, Header()]
    ) -> User:
        return (await session.scalars(select(User).filter_by(token=authorization))).one()

    @(app := FastAPI()).get("/items")
    @decorate
    async def items(
        user: Annotated[User, Depends(current_user)], session: Annotated[AsyncSession, Depends(open_session)]
    ) -> list[model]:
        return (await session.scalars(listing(user, model))).all()

    return app


def constant(endpoint: Any) -> Any:
    """The floor for any cache in the endpoint's place: FastAPI and the dependencies still run."""

    async def respond(**_: Any) -> Response:
        return Response(b"[]")

    is_async = inspect.iscoroutinefunction(endpoint)
    return wraps(endpoint)(respond if is_async else lambda **_: Response(b"[]"))


async def processor_time(app: Callable[..., Any], count: int = 30) -> float:
    """Of this process, with its listener. The database's own is left out."""
    statuses = []

    async def send(message: dict[str, Any]) -> None:
        statuses.append(message.get("status", 200))

    began = time.process_time()
    for _ in range(count):
        headers = [(b"host", b"shop"), (b"authorization", b"secret")]
        scope = {"type": "http", "method": "GET", "path": "/items", "query_string": b"", "headers": headers}
        await app(scope, None, send)
    assert set(statuses) == {200}
    return (time.process_time() - began) / count


def main() -> int:
    with throwaway_server(tcp=True) as server, asyncio.Runner() as runner:
        report, url = Report(__doc__, server.url), make_url(server.url)
        Base.metadata.create_all(owner := create_engine(url.set(drivername="postgresql+psycopg")))
        pgfresh.sqlalchemy.install(owner, Base.metadata)
        execute(server.url, ROWS)
        kinds = (
            ("sync, psycopg", sync_app, create_engine, "psycopg"),
            ("async, asyncpg", async_app, create_async_engine, "asyncpg"),
        )
        for (title, build, make_engine, driver), model in itertools.product(kinds, (Item, TaggedItem)):
            report.section(f"{title}; {'six columns' if model is Item else 'and three tags each'}")
            plain, attached = (make_engine(url.set(drivername=f"postgresql+{driver}")) for _ in range(2))
            cache = pgfresh.sqlalchemy.attach(attached)
            apps = {
                "plain": partial(CALL, build(plain, model, lambda endpoint: endpoint)),
                "cached": build(attached, model, cached_view),
                "constant": partial(CALL, build(plain, model, constant)),
            }
            visits = {name: lambda app=app: runner.run(processor_time(app)) for name, app in apps.items()}
            samples = interleave(visits, 15)
            before, after, _ = (statistics.median(samples[name]) * 1e3 for name in apps)
            ratio, floor = (median_ratio(samples[name], samples["plain"]) for name in ("cached", "constant"))
            value = f"{after:.2f} against {before:.2f} ms, {ratio:.2f}×"
            report.target("cached_view", value, "at most 0.4×", met=ratio <= 0.4)
            report.figure("an endpoint that does nothing", f"{floor:.2f}×")
            cache.detach()
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
