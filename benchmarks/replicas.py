"""The hit rate of one read-mostly load, on the primary and on a streaming standby of it."""

import argparse
import random
import time
from collections import Counter
from contextlib import ExitStack

import psycopg
from sqlalchemy import Connection, text

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import closing_engine, engine_for
from tests.support.standby import standby

PRODUCTS, SHOPS, READS_PER_REQUEST = 500, 25, 10
PRODUCT = text("SELECT price FROM products WHERE id = :id")
SHOP = text("SELECT max(price) FROM products WHERE shop_id = :id")


def dearest(connection: Connection, shop: int) -> int:
    return connection.scalar(SHOP, {"id": shop})


def hit_rates(
    urls: dict[str, str], requests: int, write_every: int, per_second: float
) -> dict[str, list[float]]:
    """For each server, those of queries and of a function. Each request goes to both, in a random order."""
    chance, counts = random.Random(1), Counter[tuple[str, str]]()
    popularity = [1 / rank for rank in range(1, PRODUCTS + 1)]
    with ExitStack() as stack:
        writer = stack.enter_context(psycopg.connect(urls["primary"], autocommit=True))
        apps = {}
        for name, url in urls.items():  # a listener for each, so that neither does the other's work
            listener = stack.enter_context(Listener(urls["primary"]))
            engine = stack.enter_context(closing_engine(engine_for(url)))
            apps[name] = (
                engine,
                pgfresh.sqlalchemy.attach(engine, listener=listener),
                cached(listener)(dearest),
            )
        began = time.monotonic()
        for number in range(requests):
            time.sleep(max(0.0, began + number / per_second - time.monotonic()))
            written, *read = chance.choices(range(PRODUCTS), popularity, k=1 + READS_PER_REQUEST)
            if number % write_every == 0:
                writer.execute("UPDATE products SET price = price + 1 WHERE id = %s", [written])
            for name in chance.sample(list(apps), len(apps)):
                engine, cache, function = apps[name]
                with pgfresh.fresh(), engine.connect() as connection:
                    before = cache.stats()["hits"]
                    for product in read:
                        connection.scalar(PRODUCT, {"id": product})
                    counts[name, "queries"] += cache.stats()["hits"] - before
                    function(connection, read[0] % SHOPS)
    return {
        name: [counts[name, "queries"] / requests / READS_PER_REQUEST, function.stats()["hits"] / requests]
        for name, (_, _, function) in apps.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--per-second", type=float, default=100)
    options = parser.parse_args()
    with throwaway_server(tcp=True) as primary:
        execute(
            primary.url,
            "CREATE TABLE products (id int PRIMARY KEY, shop_id int, price int)",
            f"INSERT INTO products SELECT n, n % {SHOPS}, n FROM generate_series(0, {PRODUCTS - 1}) AS n",
            watches=[Watch("products", via="log", scope=("id", "shop_id"))],
        )
        report = Report("Hit rates on a replica", primary.url)
        with standby(primary) as replica:
            urls = {"primary": primary.url, "replica": replica.url}
            for lag, write_every in [(0, 10), (0, 2), (100, 10)]:
                execute(
                    replica.url,
                    f"ALTER SYSTEM SET recovery_min_apply_delay = {lag}",
                    "SELECT pg_reload_conf()",
                )
                report.section(
                    f"One write for {write_every * READS_PER_REQUEST} queries, {lag} ms of added lag"
                )
                rates = hit_rates(urls, options.requests, write_every, options.per_second)
                for kind, there, here in zip(("queries", "a function"), *rates.values(), strict=True):
                    value = f"{here:.1%}, against {there:.1%}"
                    report.target(kind, value, "within 5 points", met=here >= there - 0.05)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
