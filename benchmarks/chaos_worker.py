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

from benchmarks.chaos_cluster import VERSION, address
from benchmarks.chaos_history import TABLES, UNCOMMITTED, Event, Kind, Log, Route, note_waking, table_of
from db_triggers.freshness.replicas import Position
from db_triggers.listener import pacing, survey
from pgfresh import Listener, cached
from pgfresh.core.store import Store

Cache = Literal[
    "pgfresh", "no-heartbeat", "ttl-only", "queries", "queries-not-strict", "queries-ignoring-lag"
]

KEYS = 32
# Few enough that a lost notification is not soon covered up by the next one for its key.
WRITES_PER_SECOND = 8
LANES = 2
# Each step picks some keys, and reads each again for as long as it hits: misses cost more and prove less.
PICKS, REPEATS = 6, 150
PAUSE = 0.04
# So short that a listener also falls idle whenever its process is slow, and often just as a call arrives.
IDLE_SECONDS = 0.06
STEPS_PER_CONNECTION = 100
TTL = 600

READ = f"SELECT {VERSION} FROM {{table}} WHERE key = %s"
WRITE = f"UPDATE {{table}} SET version = version + 1 WHERE key = %s RETURNING {VERSION}"
DOOMED_WRITE = f"UPDATE {{table}} SET version = {UNCOMMITTED} WHERE key = %s RETURNING version"
_SERVERS = {Route.DIRECT: "primary", Route.POOLER: "pooler", Route.STANDBY: "standby"}


def about(statement: str, key: int) -> tuple[str, list[int]]:
    """The arguments of `execute`, for a key in its own table."""
    return statement.format(table=table_of(key)), [key]


@dataclass(frozen=True, kw_only=True)
class Orders:
    listener_url: str | None  # the writer has none
    folder: str
    seed: int
    bound: float
    cache: Cache
    route: Route = Route.DIRECT
    is_async: bool = False
    strict: bool = False
    in_groups: bool = False
    """Whether it examines its few tables as if they were thousands: one in each heartbeat, the rest later."""


def nap_file(folder: Path, pid: int) -> Path:
    """While it exists, that process makes no calls."""
    return folder / f"{pid}.nap"


async def nap(folder: Path, listener: Listener) -> None:
    asked, idle = nap_file(folder, os.getpid()), False
    while asked.exists():
        await asyncio.sleep(0.005)
        idle = listener.status().idle
    if idle:
        note_waking(folder)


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
                url = address(Path(self.orders.folder), _SERVERS[self.orders.route])
                self.connection = await settled(driver.connect(url, autocommit=True, prepare_threshold=None))
                # Not for ever, or those who read from a standby would stay on it after its promotion.
                for _ in range(STEPS_PER_CONNECTION):
                    await step(self)
            except psycopg.OperationalError:
                await asyncio.sleep(PAUSE)
            if self.connection is not None:
                await settled(self.connection.close())

    async def query(self, statement: str, key: int) -> int:
        cursor = await settled(self.connection.execute(*about(statement, key)))
        return (await settled(cursor.fetchone()))[0]

    async def write(self, key: int) -> None:
        version = await self.query(WRITE, key)
        self.log.add(Event(Kind.COMMIT, key, version, time.monotonic()))

    async def read(self, function: Callable[..., Any], kind: Kind, key: int) -> None:
        self.loaded, called = False, time.monotonic()
        version = await settled(function(self, self.connection, key))
        self.log.add(Event(kind, key, version, called, not self.loaded, self.orders.route))

    def loading(self) -> float:
        """Notes a miss. Some loads then dawdle after their query, so that writes overtake them."""
        self.loaded = True
        return 0.03 if self.random.random() < 0.02 else 0


def load(lane: Lane, connection: Any, key: int) -> int:
    version = connection.execute(*about(READ, key)).fetchone()[0]
    time.sleep(lane.loading())
    return version


async def load_async(lane: Lane, connection: Any, key: int) -> int:
    version = (await (await connection.execute(*about(READ, key))).fetchone())[0]
    await asyncio.sleep(lane.loading())
    return version


def ttl_only(function: Callable[..., Any]) -> Callable[..., Any]:
    cache: Store[int, int] = Store(max_entries=KEYS, ttl=TTL)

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
        self.listener = listener = Listener(
            listener_url, max_staleness=TTL if orders.cache == "no-heartbeat" else orders.bound
        )
        shared = {"ttl": TTL, "connection": "connection", "ignore": "lane"}
        self.kinds = list(options)
        self.functions = {
            (kind, table): ttl_only(function)
            if orders.cache == "ttl-only"
            else cached(listener, table, **shared, **more)(function)
            for kind, more in options.items()
            for table in TABLES
        }
        # Behind a pooler the table that notifies can never hit, so it is read only now and then.
        rare = TABLES[0] if orders.route == Route.POOLER else None
        self.keys = [key for key in range(KEYS) for _ in range(1 if table_of(key) == rare else 30)]

    async def step(self, lane: Lane) -> None:
        await nap(Path(lane.orders.folder), self.listener)
        chance = lane.random
        kinds = chance.choices([Kind.PLAIN, Kind.SCOPED], [1, 7], k=PICKS)
        for kind, key in zip(kinds, chance.choices(self.keys, k=PICKS), strict=True):
            function = self.functions[kind, table_of(key)]
            for _ in range(REPEATS):
                await lane.read(function, kind, key)
                if lane.loaded:
                    break
        lane.log.flush()
        key, writes = chance.choice(self.keys), lane.orders.route != Route.STANDBY
        if Kind.STRICT in self.kinds:
            if writes and chance.random() < 0.05:  # the hardest case: the news is still on its way
                await lane.write(key)
            for _ in range(2):
                await lane.read(self.functions[Kind.STRICT, table_of(key)], Kind.STRICT, key)
        if writes and chance.random() < 0.02:
            await settled(lane.connection.execute("BEGIN"))
            await lane.query(DOOMED_WRITE, key)
            await lane.read(self.functions[chance.choice(self.kinds), table_of(key)], Kind.OWN_WRITE, key)
            await settled(lane.connection.rollback())
        await asyncio.sleep(PAUSE)


async def write_step(lane: Lane) -> None:
    await lane.write(lane.random.randrange(KEYS))
    await asyncio.sleep(lane.random.expovariate(WRITES_PER_SECOND))


def actors(orders: Orders, listener_url: str, log: Log) -> list[Coroutine[Any, Any, None]]:
    from benchmarks import chaos_queries  # SQLAlchemy would slow the start of every other worker

    folder, listener = Path(orders.folder), Listener(listener_url, max_staleness=orders.bound)
    strict = orders.cache != "queries-not-strict"
    if orders.cache == "queries-ignoring-lag":
        Position.reaches = lambda *_: True
    engine = chaos_queries.attached_engine(folder, _SERVERS[orders.route], listener, strict=strict)
    functions = chaos_queries.Functions(listener)

    async def act(number: int) -> None:
        actor = chaos_queries.Actor(
            engine, functions, orders.route, log, folder, f"{orders.seed} {number}", KEYS
        )
        while True:
            await nap(folder, listener)
            actor.act()

    return [act(number) for number in range(LANES)]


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
    pacing.IDLE_SECONDS = IDLE_SECONDS
    if orders.in_groups:
        survey.GROUP_SIZE, survey.BUDGET = 1, 0
    if orders.listener_url is None:
        lanes = [Lane(orders, 0, log).repeat(write_step)]
    elif orders.cache.startswith("queries"):
        lanes = actors(orders, orders.listener_url, log)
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
