"""One process of the chaos run. It reads its orders from stdin, and works until stdin closes."""

import asyncio
import inspect
import json
import logging
import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psycopg

from benchmarks.chaos_history import UNCOMMITTED, Event, Kind, Log
from db_triggers import Listener
from retrieval.cache import TtlCache, cached

Cache = Literal["pgfresh", "no-heartbeat", "ttl-only"]

KEYS = 32
# Few enough that a lost notification is not soon covered up by the next one for its key.
WRITES_PER_SECOND = 8
LANES = 2
BURST = 12
PAUSE = 0.02
TTL = 600

READ = "SELECT version FROM counters WHERE key = %s"
WRITE = "UPDATE counters SET version = version + 1 WHERE key = %s RETURNING version"
DOOMED_WRITE = f"UPDATE counters SET version = {UNCOMMITTED} WHERE key = %s RETURNING version"


@dataclass(frozen=True, kw_only=True)
class Orders:
    url: str
    listener_url: str | None  # the writer has none
    folder: str
    seed: int
    bound: float
    cache: Cache
    is_async: bool = False
    strict: bool = False


async def settled(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


class Lane:
    """A thread or a task, with a connection of its own."""

    def __init__(self, orders: Orders, number: int, log: Log) -> None:
        self.orders = orders
        self.random = random.Random(f"{orders.seed} {number}")
        self.log = log
        self.loaded = False
        self.connection: Any = None

    async def repeat(self, step: Callable[["Lane"], Awaitable[None]]) -> None:
        driver = psycopg.AsyncConnection if self.orders.is_async else psycopg.Connection
        while True:
            try:
                self.connection = await settled(driver.connect(self.orders.url, autocommit=True))
                while True:
                    await step(self)
            except psycopg.OperationalError:
                if self.connection is not None:
                    await settled(self.connection.close())
                await asyncio.sleep(PAUSE)

    async def query(self, statement: str, key: int) -> int:
        cursor = await settled(self.connection.execute(statement, [key]))
        return (await settled(cursor.fetchone()))[0]

    async def write(self, key: int) -> None:
        version = await self.query(WRITE, key)
        self.log.add(Event(Kind.COMMIT, key, version, time.monotonic()))

    async def read(self, function: Callable[..., Any], kind: Kind, key: int) -> None:
        self.loaded, called = False, time.monotonic()
        version = await settled(function(self, self.connection, key))
        self.log.add(Event(kind, key, version, called, hit=not self.loaded))

    def loading(self) -> float:
        """Notes a miss. Some loads then dawdle after their query, so that writes overtake them."""
        self.loaded = True
        return 0.03 if self.random.random() < 0.02 else 0


def load(lane: Lane, connection: Any, key: int) -> int:
    version = connection.execute(READ, [key]).fetchone()[0]
    time.sleep(lane.loading())
    return version


async def load_async(lane: Lane, connection: Any, key: int) -> int:
    version = (await (await connection.execute(READ, [key])).fetchone())[0]
    await asyncio.sleep(lane.loading())
    return version


def ttl_only(function: Callable[..., Any]) -> Callable[..., Any]:
    cache: TtlCache[int, int] = TtlCache(max_entries=KEYS, ttl_seconds=TTL)

    async def lookup(lane: Lane, connection: Any, key: int) -> int:
        if (version := cache.get(key)) is None:
            cache.set(key, version := await settled(function(lane, connection, key)))
        return version

    return lookup


class Reader:
    def __init__(self, orders: Orders, listener_url: str) -> None:
        function = load_async if orders.is_async else load
        options: dict[Kind, dict[str, Any]] = {Kind.PLAIN: {}, Kind.SCOPED: {"scope": "key"}}
        if orders.strict:
            options[Kind.STRICT] = {"scope": "key", "strict": True}
        listener = Listener(
            listener_url, max_staleness=TTL if orders.cache == "no-heartbeat" else orders.bound
        )
        self.functions = {
            kind: ttl_only(function)
            if orders.cache == "ttl-only"
            else cached(listener, "counters", ttl=TTL, connection="connection", ignore="lane", **more)(
                function
            )
            for kind, more in options.items()
        }

    async def step(self, lane: Lane) -> None:
        functions, key = self.functions, lane.random.randrange(KEYS)
        for kind in (Kind.PLAIN, Kind.SCOPED) * BURST:
            await lane.read(functions[kind], kind, lane.random.randrange(KEYS))
        if Kind.STRICT in functions:
            if lane.random.random() < 0.02:  # the hardest case: its notification is still on the way
                await lane.write(key)
            await lane.read(functions[Kind.STRICT], Kind.STRICT, key)
        if lane.random.random() < 0.02:
            await settled(lane.connection.execute("BEGIN"))
            await lane.query(DOOMED_WRITE, key)
            await lane.read(functions[lane.random.choice(list(functions))], Kind.OWN_WRITE, key)
            await settled(lane.connection.rollback())
        await asyncio.sleep(PAUSE)


async def write_step(lane: Lane) -> None:
    await lane.write(lane.random.randrange(KEYS))
    await asyncio.sleep(lane.random.expovariate(WRITES_PER_SECOND))


def run_or_die(lanes: list[Coroutine[Any, Any, None]]) -> None:
    async def run() -> None:
        await asyncio.gather(*lanes)

    try:
        asyncio.run(run())
    except BaseException:  # no fault may reach a caller as anything but its own connection's error
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    logging.getLogger("pgfresh").setLevel(logging.ERROR)
    orders = Orders(**json.loads(sys.stdin.readline()))
    log = Log(Path(orders.folder))
    if orders.listener_url is None:
        lanes = [Lane(orders, 0, log).repeat(write_step)]
    else:
        reader = Reader(orders, orders.listener_url)
        lanes = [Lane(orders, number, log).repeat(reader.step) for number in range(LANES)]
    for group in [lanes] if orders.is_async else [[lane] for lane in lanes]:
        threading.Thread(target=run_or_die, args=[group], daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
