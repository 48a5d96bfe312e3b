"""From sending a write until each listening process has outdated its cache, beside a bare asyncpg callback.

Every process holds a listener of each kind, and each kind hears a database of its own with the same table.
"""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import asyncpg
import psycopg

from benchmarks.common import Report, create_database, execute, interleave, percentile
from db_triggers.listener import pacing
from db_triggers.listener.payload import CHANNEL
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server

ROUNDS = 80
TARGET = 2.0
NOTIFY, LOG, BARE = "NOTIFY", "log", "bare asyncpg callback"
PATIENCE = 60
_processes = multiprocessing.get_context("fork")  # this process has no threads, and 64 imports are slow


def follow(url: str, method: str, heard: Any, slot: int) -> Callable[[], None]:
    listener = Listener(url)
    freshness = listener.feed.freshness
    apply, function = getattr(freshness, method), cached(listener, "products")(lambda: None)

    # Polling the function from 64 processes would measure the scheduler, so note the moment from inside.
    def apply_and_note(*change: object) -> None:
        before = freshness.generation
        apply(*change)
        if freshness.generation > before:
            heard[slot] = time.monotonic()

    setattr(freshness, method, apply_and_note)
    listener.start(timeout=PATIENCE)
    return function


def listen(urls: dict[str, str], heard: dict[str, Any], slot: int, ready: Any) -> None:
    def note(*_: object) -> None:
        heard[BARE][slot] = time.monotonic()

    async def listen_bare() -> None:
        connection = await asyncpg.connect(urls[BARE])
        await connection.add_listener(CHANNEL, note)
        ready.release()
        await asyncio.Event().wait()

    pacing.IDLE_SECONDS = 3600  # these processes stand for busy ones, but make no calls
    ways = {NOTIFY: "changed", LOG: "logged"}
    functions = [follow(urls[name], method, heard[name], slot) for name, method in ways.items()]
    for function in functions:
        function()
    asyncio.run(listen_bare())


def write(connection: psycopg.Connection[Any], heard: Any, delays: list[float]) -> float:
    """Adds each listener's delay, and returns the longest."""
    sent = time.monotonic()
    connection.execute("UPDATE products SET price = price + 1")
    while True:
        time.sleep(0.03 + 0.0008 * len(heard))  # out of the way, also of the second read after a bell
        if min(heard) > sent:
            delays.extend(at - sent for at in heard)
            return max(heard) - sent
        if time.monotonic() > sent + PATIENCE:
            raise RuntimeError("A listener never heard the write.")


def measure(report: Report, urls: dict[str, str], count: int) -> None:
    heard = {name: _processes.RawArray("d", count) for name in urls}
    delays: dict[str, list[float]] = {name: [] for name in urls}
    ready = _processes.Semaphore(0)
    with ExitStack() as stack:
        for slot in range(count):
            process = _processes.Process(target=listen, args=(urls, heard, slot, ready))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            if not ready.acquire(timeout=PATIENCE):
                raise RuntimeError("A listener did not start.")
        writers = {name: stack.enter_context(psycopg.connect(urls[name], autocommit=True)) for name in urls}
        last = interleave({n: partial(write, writers[n], heard[n], delays[n]) for n in urls}, ROUNDS)

    report.section(f"{count} listener{'s' * (count > 1)}")
    median = {name: statistics.median(delays[name]) for name in urls}
    for name in urls:
        report.figure(
            name,
            f"median {median[name] * 1e3:.2f} ms, p99 {percentile(delays[name], 99) * 1e3:.2f} ms, "
            f"all have heard after {statistics.median(last[name]) * 1e3:.2f} ms",
        )
    for name, baseline in ((NOTIFY, BARE), (LOG, NOTIFY)):
        ratio = median[name] / median[baseline]
        report.target(f"{name} to {baseline}", f"{ratio:.2f}x", f"<= {TARGET:g}x", met=ratio <= TARGET)


def main() -> int:
    with throwaway_server(tcp=True, settings={"max_connections": "250"}) as server:
        urls = {name: create_database(server.url, f"shop_{n}") for n, name in enumerate((NOTIFY, LOG, BARE))}
        for name, url in urls.items():
            watch = Watch("products", via="log" if name == LOG else "notify")
            execute(url, "CREATE TABLE products AS SELECT 0 AS price", watches=[watch])
        report = Report(f"Commit to fresh, over {ROUNDS} writes each", server.url)
        for count in (1, 8, 64):
            measure(report, urls, count)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
