"""A price lookup on FastAPI and SQLAlchemy, cached until the shop's products change."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy import make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from pgfresh import Listener, cached

DATABASE_URL = os.environ["DATABASE_URL"]

engine = create_async_engine(make_url(DATABASE_URL).set(drivername="postgresql+psycopg"))
listener = Listener(DATABASE_URL)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    shop_id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(primary_key=True)
    price_cents: Mapped[int]


@cached(listener, "products", ttl=300, connection="session", scope="shop_id")
async def price_of(session: AsyncSession, shop_id: int, sku: str) -> int | None:
    return await session.scalar(select(Product.price_cents).filter_by(shop_id=shop_id, sku=sku))


async def new_session() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(engine) as session:
        yield session


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with listener:  # optional: a wrong URL then stops the app from starting
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.get("/shops/{shop_id}/prices/{sku}")
async def price(shop_id: int, sku: str, session: Annotated[AsyncSession, Depends(new_session)]):
    cents = await price_of(session, shop_id, sku)
    if cents is None:
        raise HTTPException(404, "No such product")
    return {"price_cents": cents, "worker": os.getpid()}


@app.get("/stats")
async def stats():
    return {"serving": listener.status().serving, **price_of.stats()}
