"""With many tables, only those that may have changed are examined, and none is served before it has been."""

import asyncio
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from db_triggers.freshness import distance, waiting
from db_triggers.freshness.generations import Freshness
from db_triggers.listener import survey
from db_triggers.listener.link import Link
from db_triggers.listener.survey import Survey
from db_triggers.watches import installation
from pgfresh import Watch
from pgfresh.queries.plans import Plan
from tests.support.attached import App
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import is_hit, reader, warm
from tests.support.waiting import wait_until

NAMES = [f"t{n}" for n in range(6)]
SILENT_WRITE = """
    ALTER TABLE t5 DISABLE TRIGGER pgfresh_update; UPDATE t5 SET size = 'large';
    ALTER TABLE t5 ENABLE ALWAYS TRIGGER pgfresh_update
"""


@pytest.fixture(autouse=True)
def tables(db, monkeypatch):
    """Three groups, of which a heartbeat has time for one."""
    monkeypatch.setattr(survey, "GROUP_SIZE", 2)
    monkeypatch.setattr(survey, "BUDGET", 0)
    db.execute("CREATE TYPE size AS ENUM ('small', 'large')")
    for name in [*NAMES, "late"]:
        db.execute(f"CREATE TABLE {name} AS SELECT 'small'::{'size' if name == 't5' else 'text'} AS size")
        installation.install(db, Watch(name, via="log"))


@pytest.fixture
def examined(monkeypatch):
    """The names that each kind of catalog query has been asked about."""
    asked = {"fingerprints": set(), "inspect": set()}
    for query, names in asked.items():

        def spy(link, tables, original=getattr(Link, query), names=names):  # noqa: B008
            names.update(table.name for table in tables)
            return original(link, tables)

        monkeypatch.setattr(Link, query, spy)
    return asked


def settle(listener):
    for _ in range(2):  # a group is examined once more when its tripwire is in place
        listener.feed.request_round().result(5)
        listener.start()


def follow(listener, db, examined=None):
    reads = {name: reader(listener, db, f"SELECT size::text FROM {name}", name) for name in NAMES}
    for read in reads.values():
        warm(read)
    settle(listener)
    for names in (examined or {}).values():
        names.clear()
    return reads


@pytest.mark.parametrize(
    ("command", "names"), [("ANALYZE t3", {"t2", "t3"}), ("VACUUM ANALYZE pgfresh_log.changes", set())]
)
def test_analyze_has_one_group_examined_and_outdates_nothing(db, listener, examined, command, names):
    db.execute("UPDATE late SET size = 'large'")  # so that the log has a row to analyse
    reads = follow(listener, db, examined)
    db.execute(command)
    listener.catch_up()
    assert all(map(is_hit, reads.values()))
    assert examined == {"fingerprints": names, "inspect": set()}


def test_a_new_table_is_examined_without_the_others(db, listener, examined):
    reads = follow(listener, db, examined)
    late = reader(listener, db, "SELECT size FROM late", "late")
    assert [is_hit(late), is_hit(late)] == [False, True]
    listener.catch_up()
    assert all(map(is_hit, reads.values()))
    assert examined == {"fingerprints": {"late"}, "inspect": {"late"}}


def test_a_reconnect_keeps_the_verdicts_that_still_apply(db, proxy, listen, examined):
    listener = listen(proxy.url, max_staleness=30)
    reads = follow(listener, db, examined)
    proxy.freeze()
    db.execute(SILENT_WRITE)
    proxy.sever()
    proxy.thaw()
    wait_until(lambda: listener.status().reconnects)
    assert [warm(read) for read in reads.values()] == ["small"] * 5 + ["large"]
    assert examined["inspect"] == {"t5"}


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    ("change", "size"),
    [
        (SILENT_WRITE, "large"),
        ("ALTER TYPE size RENAME VALUE 'small' TO 'S'", "S"),
        ("UPDATE t5 SET size = 'large'; TRUNCATE pgfresh_log.changes", "large"),
    ],
    ids=["triggers", "enum", "log"],
)
def test_a_change_in_any_group_is_noticed(dsn, db, listen, pooled, change, size):
    with ExitStack() as stack:
        url = stack.enter_context(pgbouncer(dsn)) if pooled else dsn
        listener = stack.enter_context(listen(url, max_staleness=30))
        reads = follow(listener, db)
        db.execute(change)
        listener.feed.request_round().result(5)
        assert reads["t5"]() == size


def hold_back(monkeypatch):
    """Heartbeats go on, but no group is examined between them until the result is set."""
    examine, allowed = Survey.examine_next, threading.Event()

    async def when_allowed(survey, link):
        await (examine(survey, link) if allowed.is_set() else asyncio.sleep(0.001))

    monkeypatch.setattr(Survey, "examine_next", when_allowed)
    return allowed


def test_tables_in_doubt_bypass_while_others_hit_and_then_stand_again(db, listener, monkeypatch):
    reads = follow(listener, db)
    allowed = hold_back(monkeypatch)
    db.execute(f"ANALYZE t0, t2; {SILENT_WRITE}")
    listener.catch_up()
    assert [is_hit(read) for read in reads.values()] == [True, True, False, False, False, False]
    assert reads["t5"]() == "large"
    assert "about to be checked" in listener.status().tables["t2"].reason
    allowed.set()
    listener.start()
    assert [is_hit(read) for read in reads.values()] == [True] * 5 + [False]


def test_without_that_doubt_a_table_that_awaits_its_turn_is_stale(db, listener, monkeypatch):
    reads = follow(listener, db)
    hold_back(monkeypatch)
    monkeypatch.setattr(Freshness, "doubt", lambda *_: None)
    db.execute(f"ANALYZE t0; {SILENT_WRITE}")
    listener.catch_up()
    assert reads["t5"]() == "small"


@pytest.mark.parametrize("guarded", [True, False])
def test_a_query_through_a_view_in_doubt_bypasses(dsn, db, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr(Plan, "in_doubt", False)
    db.execute("CREATE VIEW sizes AS SELECT size FROM t0")
    with ExitStack() as stack:
        app = App(dsn, db, "psycopg", stack)
        stack.callback(app.attach().dispose)
        for name in ("t0", "t1", "t2", "t3", "sizes"):  # the view is alone in the third group
            wait_until(partial(app.is_hit, f"SELECT size FROM {name}"))
        settle(app.listener)
        hold_back(monkeypatch)
        db.execute("ANALYZE t2; CREATE OR REPLACE VIEW sizes AS SELECT upper(size) AS size FROM t0")
        assert app.value("SELECT size FROM sizes") == ("SMALL" if guarded else "small")


def test_the_time_spent_on_tables_is_not_held_against_the_link(db, listener, monkeypatch):
    follow(listener, db)
    freshness = listener.feed.freshness
    monkeypatch.setattr(distance, "PLAINLY_SLOW", 0)
    monkeypatch.setattr(distance, "QUICK", 0)
    for _ in range(distance.FEW):
        listener.catch_up()
    assert freshness.distance.delay(freshness.clock())
    db.execute("ANALYZE t3")
    listener.catch_up()
    assert not freshness.distance.delay(freshness.clock())


def test_callers_who_wait_together_measure_the_link_once():
    measured = distance.Distance()
    for _ in range(distance.MANY):
        measured.note(0, 1)
    assert not measured.delay(1)
    for began in range(1, distance.FEW):
        measured.note(began, began + 1)
    assert measured.delay(distance.FEW) == 1


def test_a_miss_waits_for_no_answer_while_tables_are_in_doubt(db, listener, monkeypatch):
    follow(listener, db)
    allowed = hold_back(monkeypatch)
    db.execute("ANALYZE t0, t2")
    listener.catch_up()

    def ask():
        return waiting.run_blocking(waiting.ask(listener.feed, "SELECT 1", waiting.THREAD))

    assert ask() is None
    allowed.set()
    listener.start()
    assert ask() == "1"
