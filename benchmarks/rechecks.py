"""What traces cost a hit and a miss, what a recheck costs, and how many loads `live` makes."""

import asyncio
import statistics
import time
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Any
from unittest import mock

import psycopg
from sqlalchemy import Engine, select
from sqlalchemy.orm import Session

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute, interleave, median_ratio
from benchmarks.queries import attached, timed
from pgfresh import Listener, cached
from pgfresh.queries import learning
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import Base, Product, closing_engine, engine_for

ROUNDS, SUBSCRIBERS, CHANGES = 150, 1000, 10
SHOPS, PRODUCTS = 20, 400
CHANGE = "UPDATE products SET price = price + %s WHERE shop_id <= %s"


def menus(engine: Engine, shops: int = SHOPS) -> int:
    """One ORM query for each shop."""
    with Session(engine) as session:
        queries = [
            select(Product).filter_by(shop_id=shop).order_by(Product.id) for shop in range(1, shops + 1)
        ]
        return sum(product.price for query in queries for product in session.scalars(query))


def untraced(function: Callable[[], object]) -> None:
    with mock.patch.object(learning, "tell_reply", lambda outer, _, __, read, *___: outer.depend_on(read)):
        function()


def compare(
    report: Report, name: str, ours: Callable[[], float], other: Callable[[], float], most: float
) -> None:
    samples = interleave({"ours": ours, "other": other}, ROUNDS)
    ratio = median_ratio(samples["ours"], samples["other"])
    value = f"{statistics.median(samples['ours']) * 1e6:>9,.1f} µs {ratio:>6.2f}x"
    report.target(name, value, f"<= {most:g}x", met=ratio <= most)


def time_calls(report: Report, url: str, db: psycopg.Connection[Any]) -> None:
    with attached(url) as (engine, cache), closing_engine(engine_for(url)) as plain:
        traced, bare = [cached(cache.listener, ttl=3600)(partial(menus, engine)) for _ in range(2)]
        for _ in range(4):
            traced(), untraced(bare)

        report.section(
            f"Against the same function with no trace ({SHOPS} queries of {PRODUCTS // SHOPS} rows)"
        )
        compare(report, "a hit", partial(timed, traced, 200), partial(timed, bare, 200), 1.05)

        def miss(function: Any, call: Callable[[], object], *, cold: bool) -> float:
            function.clear()
            if cold:
                cache.clear()
            with pgfresh.fresh():
                return timed(call)

        for name, cold in [("a miss whose queries miss", True), ("a miss whose queries hit", False)]:
            ours, other = partial(miss, traced, traced), partial(miss, bare, partial(untraced, bare))
            compare(report, name, partial(ours, cold=cold), partial(other, cold=cold), 1.15)

        def recheck(shops: int) -> float:
            for difference in (1, -1):
                db.execute(CHANGE, [difference, shops])
            cache.listener.catch_up()
            return timed(traced)

        report.section("A recheck that succeeds, against its statements on a plain engine")
        for shops in (1, 5, SHOPS):
            misses = traced.stats()["misses"]
            statements = partial(timed, partial(menus, plain, shops))
            compare(report, f"{shops} in doubt", partial(recheck, shops), statements, 1.2)
            if traced.stats()["misses"] != misses:
                raise RuntimeError(f"The function ran: {traced.stats()}")


async def count_loads(report: Report, url: str, db: psycopg.Connection[Any]) -> None:
    async def subscribe() -> None:
        async with aclosing(total.live()) as values:
            async for _ in values:
                received.put_nowait(None)

    async def everyone_has_heard() -> None:
        for _ in range(SUBSCRIBERS):
            await received.get()

    with Listener(url) as listener, closing_engine(engine_for(url)) as engine:
        pgfresh.sqlalchemy.attach(engine, listener=listener)
        total, received = cached(listener)(partial(menus, engine, 1)), asyncio.Queue[None]()
        total(), total()
        tasks = [asyncio.create_task(subscribe()) for _ in range(SUBSCRIBERS)]
        await everyone_has_heard()
        before, began = total.stats()["misses"], time.perf_counter()
        for _ in range(CHANGES):
            db.execute(CHANGE, [1, 1])
            await everyone_has_heard()
        loads, seconds = (total.stats()["misses"] - before) / CHANGES, time.perf_counter() - began
        for task in tasks:
            task.cancel()
    report.section(f"{SUBSCRIBERS:,} subscribers of one key")
    report.target("loads for each change", f"{loads:g}", "1", met=loads == 1)
    report.figure("until all have the new value", f"{seconds / CHANGES * 1000:.0f} ms")


def main() -> int:
    with throwaway_server() as server, psycopg.connect(server.url, autocommit=True) as db:
        with closing_engine(engine_for(server.url)) as engine:
            Base.metadata.create_all(engine)
            pgfresh.sqlalchemy.install(engine, Base.metadata)
        execute(
            server.url,
            f"INSERT INTO shops SELECT n, 'shop' FROM generate_series(1, {SHOPS}) AS n",
            f"INSERT INTO products SELECT n, 1 + n % {SHOPS}, n FROM generate_series(1, {PRODUCTS}) AS n",
        )
        report = Report(f"Rechecks: the median of {ROUNDS} rounds", server.url)
        time_calls(report, server.url, db)
        asyncio.run(count_loads(report, server.url, db))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
