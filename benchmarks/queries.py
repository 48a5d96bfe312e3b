"""The query cache beside a plain engine and dogpile.cache, on loopback and with 1 ms of added latency."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from dogpile.cache import make_region
from sqlalchemy import Engine, bindparam, event, select, text
from sqlalchemy.orm import ORMExecuteState, Session, loading, sessionmaker

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute, interleave, median_ratio
from benchmarks.distance import relay
from pgfresh import Listener
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import Base, Product, closing_engine, engine_for
from tests.support.pgbouncer import pgbouncer

ROWS = 1000
BATCH = 50
PAGE = range(1, 21)
PLAIN, OURS, DOGPILE = "plain engine", "pgfresh", "dogpile, in memory"


@contextmanager
def attached(url: str) -> Iterator[tuple[Engine, pgfresh.sqlalchemy.QueryCache]]:
    """Its heartbeats are rare, so that they are not counted among a unit's round trips."""
    with Listener(url, max_staleness=3600) as listener, closing_engine(engine_for(url)) as engine:
        yield engine, pgfresh.sqlalchemy.attach(engine, listener=listener)


def with_dogpile(engine: Engine) -> sessionmaker[Session]:
    """As SQLAlchemy's documentation advises: frozen ORM results, which nothing invalidates."""
    region, sessions, texts = make_region().configure("dogpile.cache.memory"), sessionmaker(engine), {}

    @event.listens_for(sessions, "do_orm_execute")
    def from_cache(state: ORMExecuteState) -> Any:
        generated = state.statement._generate_cache_key()  # noqa: SLF001 - as the documented recipe does
        key = generated.to_offline_string(texts, state.statement, state.parameters or {})
        frozen = region.get_or_create(key, lambda: state.invoke_statement().freeze())
        return loading.merge_frozen_result(state.session, state.statement, frozen, load=False)()

    return sessions


def timed(work: Callable[[], object], times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def page(sessions: sessionmaker[Session]) -> None:
    with pgfresh.fresh(), sessions() as session:
        for n in PAGE:
            session.scalars(select(Product).where(Product.id == n)).one()


def lookups(sessions: sessionmaker[Session], ask: Callable[[Session, int], object], ids: Any) -> float:
    """Seconds for each, inside a unit that has begun and caught up."""
    with pgfresh.fresh(), sessions() as session:
        ask(session, 1)
        return timed(lambda: ask(session, next(ids)), BATCH)


def misses(sessions: sessionmaker[Session], ids: Iterator[int]) -> float:
    with pgfresh.fresh(), sessions() as session:
        return timed(lambda: session.get(Product, next(ids)), BATCH)


BY_KEY = text("SELECT id, shop_id, price FROM products WHERE id = :id")
CORE = select(Product.__table__).where(Product.id == bindparam("id"))
ASKS: dict[str, Callable[[Session, int], object]] = {
    "Session.get": lambda session, n: session.get(Product, n),
    "Core": lambda session, n: session.connection().execute(CORE, {"id": n}).first(),
    "text()": lambda session, n: session.connection().execute(BY_KEY, {"id": n}).first(),
}


def compare(
    report: Report, title: str, contenders: Any, target: float | None = None, rounds: int = 60
) -> dict[str, list[float]]:
    samples = interleave(contenders, rounds)
    for name, seconds in samples.items():
        ratio = median_ratio(seconds, samples[PLAIN])
        value = f"{statistics.median(seconds) * 1e6:,.0f} µs, {ratio:.2f}×"
        if name == OURS and target:
            report.target(f"{title}, {name}", value, f"at most {target}×", met=ratio <= target)
        else:
            report.figure(f"{title}, {name}", value)
    return samples


def speeds(report: Report, url: str, *, near: bool) -> None:
    with ExitStack() as stack:
        engine, cache = stack.enter_context(attached(url))
        plain = stack.enter_context(closing_engine(engine_for(url)))
        sessions = {PLAIN: sessionmaker(plain), OURS: sessionmaker(engine), DOGPILE: with_dogpile(plain)}
        compare(report, "20 queries", {n: partial(timed, partial(page, s)) for n, s in sessions.items()})
        for title, ask in ASKS.items():
            names = list(sessions) if title == "Session.get" else [PLAIN, OURS]
            hits = {name: partial(lookups, sessions[name], ask, itertools.cycle(PAGE)) for name in names}
            compare(report, title, hits, 0.35 if near else None)

        before = cache.stats()["hits"]
        unseen = {n: partial(misses, sessions[n], itertools.count(10**6)) for n in (PLAIN, OURS)}
        samples = compare(report, "never a hit", unseen, 1.15, rounds=400 if near else 100)
        overall = sum(samples[OURS]) / sum(samples[PLAIN])
        report.figure(f"the same, over all {len(samples[OURS]) * BATCH:,}", f"{overall:.2f}×")
        if cache.stats()["hits"] != before:
            raise RuntimeError("The workload that should never hit did.")


def round_trips(report: Report, url: str, name: str, target: int | None) -> None:
    with relay(url, 0) as counted, attached(counted.url) as (engine, _):
        sessions = sessionmaker(engine)
        timed(partial(page, sessions), 100)  # by then the connection for catch-ups is open
        before = counted.round_trips
        timed(partial(page, sessions), 100)
        each = (counted.round_trips - before) / 100
    if target:
        report.target(name, f"{each:.2f}", str(target), met=each <= target)
    else:
        report.figure(name, f"{each:.2f}")


def survival(report: Report, url: str) -> None:
    with attached(url) as (engine, cache):

        def read_all() -> int:
            before = cache.stats()["hits"]
            with Session(engine) as session:
                for n in range(1, ROWS + 1):
                    session.get(Product, n)
            return cache.stats()["hits"] - before

        read_all()
        read_all()
        execute(url, "UPDATE products SET price = price + 1 WHERE id = 7")
        share = read_all() / (ROWS - 1)
    report.target("entries on other rows that survive", f"{share:.1%}", "99%", met=share >= 0.99)


def main() -> int:
    with throwaway_server(tcp=True) as server:
        url = server.url
        with closing_engine(engine_for(url)) as engine:
            Base.metadata.create_all(engine)
            pgfresh.sqlalchemy.install(engine, Base.metadata)
        execute(
            url,
            "INSERT INTO shops VALUES (1, 'north')",
            f"INSERT INTO products SELECT n, 1, n FROM generate_series(1, {ROWS}) AS n",
            "VACUUM ANALYZE",
        )
        report = Report("Cached queries through SQLAlchemy and psycopg", url)
        report.section("On loopback")
        speeds(report, url, near=True)
        report.section("With 1 ms of added latency")
        with relay(url, 0.001) as far:
            speeds(report, far.url, near=False)
        report.section("Round trips of a warm unit of 20 ORM queries")
        round_trips(report, url, "direct", 1)
        with pgbouncer(url) as pooled:
            round_trips(report, pooled, "behind PgBouncer", None)
        report.section("After a write to one row")
        survival(report, url)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
