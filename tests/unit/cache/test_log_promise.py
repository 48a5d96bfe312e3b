"""The state machine again, over the change log, a pooler and a standby."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from db_triggers.freshness.cursor import LogCursor
from db_triggers.freshness.generations import Freshness
from db_triggers.freshness.replicas import Position, Replicas
from db_triggers.watches import catalog
from pgfresh.connections.visits import Visit
from tests.support.machine import Promise, around, either, event, picks, scopes, steps, walk
from tests.support.simulation import Connection
from tests.support.world import BrokenPromiseError

SEEDS = range(60)


class LogPromise(Promise):
    via = "log"

    @event(pick=picks, unread=either)
    def prune(self, pick, unread):
        if unread:
            self.database(pick).write(self.name(pick), 0)
        self.database(pick).prune()

    @event(pick=picks, beat=either)
    def switch_way(self, pick, beat):
        self.database(pick).switch_way(self.name(pick))
        if beat:
            self.world.settle()

    @event(pick=picks, pooled=[True, True, False])
    def reconnect_by_another_route(self, pick, pooled):
        self.database(pick).disconnect()
        self.database(pick).pooled = pooled
        self.database(pick).settle()

    @event(pick=picks)
    def switch_way_then_load_and_write_behind_a_pooler(self, pick):
        self.switch_way(pick, beat=True)
        self.reconnect_by_another_route(pick, pooled=True)
        self.call(-1, 0, 9)
        self.write(pick, 0, scoped=True, delivered=9)
        self.jump(1.0, beat=True)

    @event(seconds=[0.5, 1.0])
    def let_time_pass(self, seconds):
        self.jump(seconds, beat=True)

    @event(pick=picks, scope=scopes, steps=steps, replays=either)
    def call_on_the_standby(self, pick, scope, steps, replays):
        wal = self.world.wal
        self.world.settle()
        task = self.world.start(self.function(pick), scope, connection=Connection(standby=True, wal=wal))
        task.step(steps)
        if replays:
            wal.replayed = wal.written
        task.step(9)
        self.jump(1.0, beat=True)


def test_no_order_of_events_breaks_the_promise():
    run_state_machine_as_test(LogPromise, settings=settings(max_examples=20, stateful_step_count=40))


def test_nor_do_the_walks_that_find_each_missing_guard():
    walk(LogPromise, SEEDS)


@around(LogCursor, "advance")
def move_on_without_reading(advance, cursor, snapshot, changes):
    advance(cursor, snapshot, None)


@around(Freshness, "connected")
def keep_verdicts_from_another_route(connected, freshness, server):
    freshness.flush()
    freshness.server, freshness.outage = server, None


@around(Visit, "judge")
def ask_the_standby_only_afterwards(judge, visit, load, tables):
    visit.is_due = False
    judge(visit, load, tables)


@around(Replicas, "needed")
def take_an_earlier_position(needed, replicas, generation):
    return needed(replicas, 0)


judge = catalog.judge
WITHOUT = {
    "reading the log": move_on_without_reading,
    "the notice of pruning": (Freshness, "log_lost", lambda _: None),
    "refusing NOTIFY watches behind a pooler": (catalog, "judge", lambda *given, pooled: judge(*given)),
    "judging anew on another route": keep_verdicts_from_another_route,
    "the standby's position": (Position, "reaches", lambda *_: True),
    "the standby's position from before the load": ask_the_standby_only_afterwards,
    "the primary's position from after the change": take_an_earlier_position,
}


@pytest.mark.parametrize("guard", WITHOUT)
def test_without_any_one_guard_the_promise_breaks(monkeypatch, guard):
    monkeypatch.setattr(*WITHOUT[guard])
    with pytest.raises(BrokenPromiseError):
        walk(LogPromise, SEEDS)
