"""The time of a cache hit for `f(str, int)` with an immutable result, beside other caches."""

import asyncio
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

import async_lru
import asyncpg
import cachebox
import cachetools.func
import redis
import redis.asyncio
from pgcachewatch import decorators, listeners, strategies

from benchmarks.common import Report, execute, interleave, median_ratio
from pgfresh import Listener, Watch, cached, fresh
from retrieval.apps.local_postgres import throwaway_server
from tests.support.waiting import wait_until

ROUNDS = 300
SIZE, TTL = 512, 3600
ARGUMENTS = [(f"sku-{n}", n) for n in range(100)]
IN_PROCESS, OVER_A_SOCKET = ARGUMENTS * 10, ARGUMENTS[:20]
TARGETS = {"pgfresh": 0.77, "pgfresh, in a unit of work": 2.0}
BASELINE = "cachebox, TTL"


def price(sku: str, shop: int) -> str:
    return f"{sku} in {shop}"


async def price_async(sku: str, shop: int) -> str:
    return price(sku, shop)


def timed(function: Callable[..., Any], calls: list[tuple[str, int]]) -> float:
    began = time.perf_counter_ns()
    for sku, shop in calls:
        function(sku, shop)
    return (time.perf_counter_ns() - began) / len(calls)


async def timed_async(function: Callable[..., Any], calls: list[tuple[str, int]]) -> float:
    began = time.perf_counter_ns()
    for sku, shop in calls:
        await function(sku, shop)
    return (time.perf_counter_ns() - began) / len(calls)


@contextmanager
def redis_server() -> Iterator[str]:
    """The path of its Unix socket, which is the fastest way to reach Redis."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "redis.sock")
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(socket.exists)
                yield str(socket)
            finally:
                process.terminate()


def in_a_unit(timer: Callable[..., float], function: Callable[..., Any]) -> float:
    with fresh():
        timer(function, IN_PROCESS[:1])  # which catches up
        return timer(function, IN_PROCESS)


def compare(
    report: Report, timer: Callable[..., float], local: dict[str, Any], remote: dict[str, Any]
) -> None:
    contenders = {name: partial(timer, function, IN_PROCESS) for name, function in local.items()}
    contenders["pgfresh, in a unit of work"] = partial(in_a_unit, timer, local["pgfresh"])
    contenders |= {name: partial(timer, function, OVER_A_SOCKET) for name, function in remote.items()}
    samples = interleave(contenders, ROUNDS)
    for name, times in samples.items():
        ratio = median_ratio(times, samples[BASELINE])
        value = f"{statistics.median(times):>9,.0f} ns {ratio:>7.2f}x"
        if target := TARGETS.get(name):
            report.target(name, value, f"<= {target:g}x", met=ratio <= target)
        else:
            report.figure(name, value)
    for name in ("pgfresh", "pgfresh, strict"):
        stats = (local | remote)[name].stats()
        if stats["misses"] > stats["hits"] / 20:
            raise RuntimeError(f"{name} was not timed on hits: {stats}")


def main() -> int:
    with ExitStack() as stack:
        url = stack.enter_context(throwaway_server()).url
        execute(url, "CREATE TABLE products (sku text PRIMARY KEY)", watches=[Watch("products")])
        listener = stack.enter_context(Listener(url))
        ours = partial(cached, listener, "products", ttl=TTL, max_entries=SIZE)
        socket = stack.enter_context(redis_server())
        client = stack.enter_context(redis.Redis(unix_socket_path=socket))
        client.mset({f"{sku}:{shop}": price(sku, shop) for sku, shop in ARGUMENTS})
        report = Report(f"A hit: the median of {ROUNDS} rounds, and its ratio to cachebox", url)

        report.section("def")
        local = {
            "pgfresh": ours()(price),
            BASELINE: cachebox.cached(cachebox.TTLCache(SIZE, TTL))(price),
            "cachebox, LRU with no TTL": cachebox.cached(cachebox.LRUCache(SIZE))(price),
            "cachetools, ttl_cache": cachetools.func.ttl_cache(SIZE, TTL)(price),
        }
        remote = {
            "Redis GET": lambda sku, shop: client.get(f"{sku}:{shop}"),
            "pgfresh, strict": ours(strict=True)(price),
        }
        compare(report, timed, local, remote)

        report.section("async def")
        run = stack.enter_context(asyncio.Runner()).run
        connection, queue = run(asyncpg.connect(url)), listeners.PGEventQueue()
        stack.callback(connection.terminate)
        run(queue.connect(connection))
        async_client = redis.asyncio.Redis(unix_socket_path=socket)
        stack.callback(lambda: run(async_client.aclose()))
        local = {
            "pgfresh": ours()(price_async),
            BASELINE: cachebox.cached(cachebox.TTLCache(SIZE, TTL))(price_async),
            "cachebox, LRU with no TTL": cachebox.cached(cachebox.LRUCache(SIZE))(price_async),
            "async-lru": async_lru.alru_cache(SIZE, ttl=TTL)(price_async),
            "PgCacheWatch": decorators.cache(strategies.Greedy(queue))(price_async),
        }
        remote = {
            "Redis GET": lambda sku, shop: async_client.get(f"{sku}:{shop}"),
            "pgfresh, strict": ours(strict=True)(price_async),
        }
        compare(
            report,
            lambda function, calls: run(timed_async(function, calls), context=copy_context()),
            local,
            remote,
        )
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
