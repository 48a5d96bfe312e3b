"""What shadow mode costs a request, and how close its estimate comes to the time that the cache saves."""

import logging
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from sqlalchemy.orm import sessionmaker

import pgfresh.sqlalchemy
from benchmarks.common import Report, execute, interleave, median_ratio
from benchmarks.distance import relay
from benchmarks.queries import page, timed
from pgfresh import cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import Base, closing_engine, engine_for

ROUNDS = 100


def without_arguments(request: Callable[[], None]) -> Callable[[], None]:
    return lambda: request()


def compare(report: Report, url: str, *, as_function: bool) -> None:
    with ExitStack() as stack:
        requests, counted = {}, []
        for name in ("plain", "shadow", "cached"):
            engine = stack.enter_context(closing_engine(engine_for(url)))
            request = partial(page, sessionmaker(engine))
            if name != "plain":
                cache = pgfresh.sqlalchemy.attach(engine, shadow=name == "shadow")
                stack.callback(cache.detach)
                counted += [cache] * (name == "shadow")
                if as_function:
                    function = cached(cache.listener, ttl=600)(without_arguments(request))
                    counted += [function] * (name == "shadow")
                    request = pgfresh.fresh(function)
            timed(request, 20)
            requests[name] = partial(timed, request)
        before = sum(each.stats()["would_save"] for each in counted)
        samples = interleave(requests, ROUNDS)
        estimate = (sum(each.stats()["would_save"] for each in counted) - before) / (ROUNDS + 1)
    saved = statistics.mean(samples["plain"]) - statistics.mean(samples["cached"])
    report.figure(
        "one function around them" if as_function else "20 queries",
        f"takes {median_ratio(samples['shadow'], samples['plain']):.2f}× in shadow mode, "
        f"which expects to save {estimate * 1e3:.1f} ms; the cache saves {saved * 1e3:.1f} ms",
    )


def main() -> int:
    logging.getLogger("pgfresh.shadow").disabled = True
    with throwaway_server(tcp=True) as server:
        with closing_engine(engine_for(server.url)) as engine:
            Base.metadata.create_all(engine)
            pgfresh.sqlalchemy.install(engine, Base.metadata)
        execute(
            server.url,
            "INSERT INTO shops VALUES (1, 'north')",
            "INSERT INTO products SELECT n, 1, n FROM generate_series(1, 1000) AS n",
            "VACUUM ANALYZE",
        )
        report = Report("A request of 20 ORM queries, in shadow mode", server.url)
        with relay(server.url, 0.001) as far:
            for title, url in (("On loopback", server.url), ("With 1 ms of added latency", far.url)):
                report.section(title)
                for as_function in (False, True):
                    compare(report, url, as_function=as_function)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
