"""A price lookup on FastAPI and SQLAlchemy, which is cached until its rows change."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from sqlalchemy import make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import pgfresh.sqlalchemy
from pgfresh.fastapi import cached_view

DATABASE_URL = os.environ["DATABASE_URL"]

engine = create_async_engine(make_url(DATABASE_URL).set(drivername="postgresql+psycopg"))
cache = pgfresh.sqlalchemy.attach(engine)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    shop_id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(primary_key=True)
    price_cents: Mapped[int]


async def new_session() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine) as session:
        yield session


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with cache.listener:  # optional: a wrong URL then stops the app from starting
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.add_middleware(pgfresh.ASGIMiddleware)  # a request makes one round trip, however many queries it has


@app.get("/shops/{shop_id}/prices/{sku}")
@cached_view
async def price(shop_id: int, sku: str, session: Annotated[AsyncSession, Depends(new_session)]):
    product = await session.get(Product, (shop_id, sku))
    if product is None:
        raise HTTPException(404, "No such product")
    return {"price_cents": product.price_cents, "worker": os.getpid()}


@pgfresh.cached(cache.listener)
async def price_list(shop_id: int) -> dict[str, int]:
    async with AsyncSession(engine) as session:
        products = await session.scalars(select(Product).filter_by(shop_id=shop_id).order_by(Product.sku))
        return {product.sku: product.price_cents for product in products}


@app.get("/shops/{shop_id}/events")
async def events(shop_id: int):
    """Server-sent events: the shop's prices now, and again whenever they are different."""

    async def stream() -> AsyncIterator[str]:
        async with aclosing(price_list.live(shop_id)) as lists:
            async for prices in lists:
                yield f"data: {json.dumps(prices)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


@app.get("/stats")
async def stats():
    return {"serving": cache.listener.status().serving, **cache.stats(), "busiest": cache.report(5)}
