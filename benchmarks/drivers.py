"""A hit beside its query on each plain driver, on loopback."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import asyncpg
import psycopg

import pgfresh
from benchmarks.common import Report, execute, interleave, median_ratio
from retrieval.apps.local_postgres import throwaway_server

BATCH, ROUNDS = 200, 40
BY_KEY = "SELECT id, name, price FROM products WHERE id = {}"
HUNDRED = "SELECT id, name, price FROM products WHERE id >= {} ORDER BY id LIMIT 100"

Ask = Callable[[int], Awaitable[object]]


async def seconds_each(ask: Ask, ids: Any, *, unit_each: bool) -> float:
    with pgfresh.fresh():
        await ask(1)  # the unit has now caught up
        began = time.perf_counter()
        for number in itertools.islice(ids, BATCH):
            if unit_each:
                with pgfresh.fresh():
                    await ask(number)
            else:
                await ask(number)
        return (time.perf_counter() - began) / BATCH


async def contenders(url: str, cache: pgfresh.QueryCache | None, opened: list[Any]) -> dict[str, Ask]:
    kind = cache.asyncpg_class if cache else asyncpg.Connection
    held = await asyncpg.connect(url, connection_class=kind)
    pool = await asyncpg.create_pool(url, connection_class=kind, min_size=1, max_size=1)
    blocking = (cache.psycopg_class if cache else psycopg.Connection).connect(url, autocommit=True)
    awaited = await (cache.async_psycopg_class if cache else psycopg.AsyncConnection).connect(
        url, autocommit=True
    )
    opened += [held, pool, awaited, blocking]
    by_key = BY_KEY.format("%s")

    async def over_psycopg(number: int) -> object:
        return blocking.execute(by_key, [number]).fetchone()

    async def over_async_psycopg(number: int) -> object:
        return await (await awaited.execute(by_key, [number])).fetchone()

    return {
        "asyncpg, a held connection": partial(held.fetchrow, BY_KEY.format("$1")),
        "asyncpg, 100 rows": partial(held.fetch, HUNDRED.format("$1")),
        "asyncpg, pool.fetchrow": partial(pool.fetchrow, BY_KEY.format("$1")),
        "psycopg": over_psycopg,
        "async psycopg": over_async_psycopg,
    }


def main() -> int:
    with throwaway_server(tcp=True) as server, asyncio.Runner() as runner:
        execute(
            server.url,
            "CREATE TABLE products (id int PRIMARY KEY, name text, price int)",
            "INSERT INTO products SELECT n, md5(n::text), n FROM generate_series(1, 1000) AS n",
            "VACUUM ANALYZE",
            watches=[pgfresh.Watch("products", via="log", scope="id")],
        )
        report, cache, opened = Report("Plain drivers", server.url), pgfresh.QueryCache(server.url), []
        plain, ours = (runner.run(contenders(server.url, each, opened)) for each in (None, cache))

        def compare(name: str, ids: Callable[[], Any], *, unit_each: bool = False) -> tuple[str, float]:
            def sample(ask: Ask, own_ids: Any) -> float:
                return runner.run(seconds_each(ask, own_ids, unit_each=unit_each))

            asks = {"plain": plain[name], "ours": ours[name]}
            samples = interleave({who: partial(sample, ask, ids()) for who, ask in asks.items()}, ROUNDS)
            ratio, micros = (
                median_ratio(samples["ours"], samples["plain"]),
                statistics.median(samples["plain"]) * 1e6,
            )
            return f"{ratio:.2f}× of {micros:,.0f} µs", ratio

        repeating, held = partial(itertools.cycle, range(1, 21)), next(iter(plain))
        report.section("A hit, in a unit of work that has caught up")
        for name in plain:
            value, ratio = compare(name, repeating)
            if name == held:
                report.target(name, value, "at most 0.3×", met=ratio <= 0.3)
            else:
                report.figure(name, value)
        report.section("On a held asyncpg connection")
        report.figure("a hit that is alone in its unit", compare(held, repeating, unit_each=True)[0])
        report.figure("never a hit", compare(held, partial(itertools.count, 10**6))[0])
        for each in opened:
            if closing := each.close():
                runner.run(closing)
        cache.detach()
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
