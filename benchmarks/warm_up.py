"""What examining statements costs a new process: round trips in a request, and bytes in the server's log."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy import Engine, Executable, select, text
from sqlalchemy.orm import Session

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute
from benchmarks.distance import relay
from pgfresh import Listener
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import Base, Product, Shop, closing_engine, engine_for
from tests.support.urls import with_parts

MAX_REQUESTS = 12


def request(engine: Engine, statements: Sequence[Executable]) -> None:
    with pgfresh.fresh(), Session(engine) as session:
        for statement in statements:
            session.execute(statement).all()


def page(size: int) -> list[Executable]:
    joined = select(Product, Shop).join(Shop).where(Product.id == 1)
    return [joined.add_columns(Product.price.label(f"price_{n}")) for n in range(size)]


def round_trips(report: Report, url: str, driver: str, size: int) -> None:
    """On the application's connection. The listener has one of its own."""
    statements = page(size)
    with relay(url, 0) as counted, closing_engine(engine_for(counted.url, driver)) as engine:

        def trips() -> int:
            before = counted.round_trips
            request(engine, statements)
            return counted.round_trips - before

        trips()  # connects
        uncached = trips()
        with closing(Listener(url)) as listener:
            listener.start()
            pgfresh.sqlalchemy.attach(engine, listener=listener)
            warming = [trips() for _ in range(MAX_REQUESTS)]
    ratio = max(warming) / uncached
    value = f"{max(warming)} against {uncached}, {ratio:.2f}×; warm in request {warming.index(0) + 1}"
    report.target(f"{size} statements, {driver}", value, "at most 2×", met=ratio <= 2)


def logged(url: str, log: Path, work: Callable[[Engine], None]) -> int:
    before = log.stat().st_size
    with closing_engine(engine_for(url)) as engine:
        cache = pgfresh.sqlalchemy.attach(engine)
        work(engine)
        cache.detach()
    return log.stat().st_size - before


def pages(engine: Engine) -> None:
    statements = page(100)
    for _ in range(MAX_REQUESTS):
        request(engine, statements)


def lists(engine: Engine) -> None:
    for length in range(1, 1001, 10):
        for _ in range(3):
            request(engine, [select(Product).where(Product.id.in_(range(32_500, 32_500 + length)))])


def chains(engine: Engine) -> None:
    for length in range(1, 1001, 10):
        condition = " OR ".join(f"id = {n}" for n in range(length))
        for _ in range(3):
            request(engine, [text(f"SELECT price FROM products WHERE {condition}")])


WORK = {"100 joins": pages, "IN lists of 100 lengths": lists, "chains of OR of 100 lengths": chains}


def main() -> int:
    with throwaway_server(tcp=True) as server:
        execute(server.url, "CREATE ROLE app LOGIN PASSWORD 'app'", "CREATE DATABASE app OWNER app")
        url, log = (
            with_parts(server.url, user="app", password="app", dbname="app"),
            server.folder / "server.log",
        )
        with closing_engine(engine_for(url)) as engine:
            Base.metadata.create_all(engine)
            pgfresh.sqlalchemy.install(engine, Base.metadata)
        report = Report("A new process warms up", url)
        report.section("The most round trips of any request")
        for driver in ("psycopg", "psycopg2"):
            for size in (5, 10, 100):
                round_trips(report, url, driver, size)
        report.section("The server's log, as an ordinary role")
        for name, work in WORK.items():
            report.figure(name, f"{logged(url, log, work):,} bytes")
        execute(server.url, "GRANT SET ON PARAMETER log_min_messages TO app")
        report.section("The same, after GRANT SET")
        size = logged(url, log, pages) + logged(url, log, lists)
        report.target("the joins and the lists", f"{size:,} bytes", "0", met=size == 0)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
