"""No order of events breaks the promise, and each guard is needed for that."""

import asyncio
import random
from contextlib import contextmanager
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from db_triggers.names import TableName
from db_triggers.state import freshness, waiting
from db_triggers.state.freshness import UNCHECKED, Freshness
from db_triggers.state.rounds import Rounds
from pgfresh.cache import hit, memo
from pgfresh.cache.guard import Guard
from pgfresh.cache.loads import Load
from pgfresh.cache.memo import Memo
from pgfresh.cache.stamp import Stamp
from tests.support.simulation import Connection
from tests.support.world import TTL, BrokenPromiseError, World

CHAINS = [["price"], ["price", "page"], ["rate", "quote"], ["rate", "quote", "offer"]]
CHAINS += [["stock", "cart"], ["stock", "cart", "till"]]
ODDITIES = ["written", "old_snapshot", "standby", "writes_as_it_reads"]
SCOPES = [0, 1]
SEEDS = range(500)

picks = range(6)
scopes = [0, 0, 0, 1]
steps = [9, 1, 2]
either = [False, True]
EVENTS = {}


def event(**choices):
    """A rule that `walk` can take too."""

    def register(method):
        EVENTS[method.__name__] = choices
        return rule(**{name: st.sampled_from(values) for name, values in choices.items()})(method)

    return register


class Promise(RuleBasedStateMachine):
    """Each run keeps to one chain of functions, so that its events bear on each other."""

    def __init__(self):
        super().__init__()
        self.world, self.chain = World([]), []

    @initialize(chain=st.sampled_from(CHAINS))
    def warm(self, chain):
        self.world.close()
        self.world, self.chain = World(chain), chain
        for scope in [*SCOPES, 0]:  # the very first load only gets the tables that it adds checked
            self.world.finish(self.world.start(chain[-1], scope))
            self.world.settle()

    def name(self, pick):
        return self.chain[pick % len(self.chain)]

    def function(self, pick):
        return list(self.world.memos)[pick % len(self.world.memos)]

    def database(self, pick):
        return self.world.homes[self.name(pick)]

    @event(pick=picks, scope=scopes, scoped=either, delivered=[0, 9])
    def write(self, pick, scope, scoped, delivered):
        self.database(pick).write(self.name(pick), scope, scoped=scoped)
        self.database(pick).deliver(delivered)

    @event(pick=picks)
    def write_each_scope(self, pick):
        for scope in SCOPES:
            self.write(pick, scope, scoped=True, delivered=9)

    @event(pick=picks, count=[1, 9])
    def deliver(self, pick, count):
        self.database(pick).deliver(count)

    @event(pick=picks, then_write=either)
    def send_heartbeat(self, pick, then_write):
        self.database(pick).send_heartbeat()
        if then_write:
            self.database(pick).write(self.name(pick), 0)

    @event(pick=picks, seconds=[0.5, 1.0])
    def answer_a_heartbeat_late(self, pick, seconds):
        self.send_heartbeat(pick, then_write=True)
        self.jump(seconds, beat=False)
        self.deliver(pick, 1)

    @event()
    def reconnect_and_beat(self):
        self.world.settle()

    @event(pick=picks, briefly=either)
    def disconnect(self, pick, briefly):
        self.database(pick).disconnect()
        if briefly:
            self.database(pick).write(self.name(pick), 0)
            self.database(pick).settle()

    @event(pick=picks, beat=either)
    def toggle_triggers(self, pick, beat):
        self.database(pick).toggle_triggers(self.name(pick))
        if beat:
            self.world.settle()

    @event(pick=picks)
    def load_and_write_with_triggers_toggled(self, pick):
        self.toggle_triggers(pick, beat=True)
        self.call(-1, 0, 9)
        self.write(pick, 0, scoped=True, delivered=9)
        self.jump(1.0, beat=True)

    @event(seconds=[1.0, 0.5, 1.0, 1.0, 0.5, TTL], beat=either)
    def jump(self, seconds, beat):
        self.world.clock.now += seconds
        if beat:
            self.world.settle()

    @event(pick=picks, scope=scopes, steps=steps)
    def call(self, pick, scope, steps):
        self.world.start(self.function(pick), scope).step(steps)

    @event(pick=picks, option=["strict", "strict_inside"], replies=either, late=either)
    def call_strictly(self, pick, option, replies, late):
        if late:
            self.send_heartbeat(pick, then_write=True)
        task = self.world.start(self.function(pick), **{option: True}).step()
        if replies:
            self.database(pick).send_heartbeat()
            self.database(pick).deliver(1)
            task.step(9)

    @event()
    def write_innermost_and_call_outermost_strictly(self):
        self.write(0, 0, scoped=True, delivered=0)
        self.call_strictly(-1, "strict", replies=True, late=False)

    @event(pick=picks, oddity=ODDITIES, steps=steps)
    def call_on_an_odd_connection(self, pick, oddity, steps):
        self.world.start(self.function(pick), connection=Connection(**{oddity: True})).step(steps)

    @event(pick=picks, steps=steps)
    def resume(self, pick, steps):
        if pending := self.pending():
            pending[pick % len(pending)].step(steps)

    @event(pick=picks, error=[asyncio.CancelledError, LookupError])
    def interrupt(self, pick, error):
        if pending := self.pending():
            pending[pick % len(pending)].interrupt(error)

    def pending(self):
        return [task for task in self.world.tasks if not task.done]

    @invariant()
    def whatever_would_be_served_now_is_fresh(self):
        check = self.world.expectation(strict=False)
        for function in self.world.memos.values():
            for scope in SCOPES:
                if entry := function.peek((scope,)):
                    check(entry.read())

    def teardown(self):
        try:
            for task in self.pending():
                self.world.finish(task)
        finally:
            self.world.close()


@pytest.fixture(autouse=True)
def few_scopes(monkeypatch):
    monkeypatch.setattr(freshness, "MAX_SCOPES", 1)


def test_no_order_of_events_breaks_the_promise():
    run_state_machine_as_test(Promise, settings=settings(max_examples=100, stateful_step_count=40))


def walk(seeds):
    """Drives the machine at random: many times faster than Hypothesis, and alike in all its versions."""
    for seed in seeds:
        choose, machine = random.Random(seed).choice, Promise()
        # A few kinds of event for each walk, or the gross faults would drown the subtle ones.
        names = ["write", "call", *(choose(list(EVENTS)) for _ in range(3))]
        try:
            machine.warm(choose(CHAINS))
            for _ in range(40):
                name = choose(names)
                getattr(machine, name)(**{key: choose(values) for key, values in EVENTS[name].items()})
                machine.whatever_would_be_served_now_is_fresh()
        finally:
            machine.teardown()


def test_nor_do_the_walks_that_find_each_missing_guard():
    walk(SEEDS)


def around(owner, name):
    """A patch whose function gets the original first."""
    original = getattr(owner, name)
    return lambda function: (owner, name, lambda *args: function(original, *args))


@around(Load, "stamp")
def stamp_after_the_load(stamp, load):
    late = [d._replace(generation=d.feed.freshness.generation) for d in stamp(load).dependencies]
    return Stamp(late, load.feed.freshness)


@around(Freshness, "judged")
def trust_any_verdict(judged, freshness, table, verdict, fingerprint):
    judged(freshness, table, verdict if verdict is UNCHECKED else replace(verdict, problem=None), fingerprint)


@around(Load, "read")
def trust_added_tables(read, load, table, pins):
    spoiled = [(outer, outer.spoiled) for outer in load.lineage()]
    read(load, table, pins)
    if isinstance(table, TableName):
        for outer, was in spoiled:
            outer.spoiled = was


@around(Load, "read")
def stamp_a_table_when_it_is_added(read, load, table, pins):
    vars(load)["_generation"] = load.feed.freshness.generation
    read(load, table, pins)


@around(Load, "inherit")
def keep_dependencies_to_itself(inherit, load, *arguments):
    parent, load.parent = load.parent, None
    inherit(load, *arguments)
    load.parent = parent


@around(Freshness, "suspects")
def ignore_the_fingerprint(suspects, freshness, fingerprints):
    return suspects(freshness, {t: f for t, f in fingerprints.items() if t.verdict is UNCHECKED})


@around(Freshness, "connected")
def keep_verdicts_over_a_gap(connected, freshness, server):
    freshness.server, freshness.outage = server, None


@around(Freshness, "_bump")
def forget_scopes_silently(bump, freshness, table, scope):
    flushed_at = table.flushed_at
    bump(freshness, table, scope)
    if scope is not None:
        table.flushed_at = flushed_at


@around(Stamp, "renewed")
def shortcut_past_other_listeners(renewed, stamp):
    return (stamp := renewed(stamp)) and Stamp(
        stamp.dependencies, stamp.freshness, stamp.freshness.generation
    )


@around(Memo, "_stands")
def leave_other_listeners_behind(stands, memo, entry, call, load):
    load.caught_up |= entry.stamp.feeds()
    return stands(memo, entry, call, load)


@around(Rounds, "round")
@contextmanager
def share_a_round_already_sent(round_, rounds):
    yield
    with round_(rounds):
        pass


async def agree(*_):
    return True


WITHOUT = {
    "generation read first": stamp_after_the_load,
    "taking only loads that stand, or began later": (Load, "may_take", lambda *_: True),
    "notifications": (Freshness, "changed", lambda *_: None),
    "remembering forgotten scopes": forget_scopes_silently,
    "lease in the wrapper": (hit, "TEST", hit.TEST.replace("{now}", "-1e999")),
    "lease in fetch": (Freshness, "leased", lambda _: True),
    "lease from the time of sending": (Freshness, "renew", lambda f, _: setattr(f, "lease", f.clock() + 1)),
    "flush after a gap": [(Freshness, "flush", lambda _: None), keep_verdicts_over_a_gap],
    "fingerprint": ignore_the_fingerprint,
    "verdict": trust_any_verdict,
    "checking the triggers of an added table": trust_added_tables,
    "an added table's generation, from the start of the load": stamp_a_table_when_it_is_added,
    "catch-up": (waiting, "catch_up", agree),
    "catch-up sent after the call": share_a_round_already_sent,
    "catch-up with an entry's other listeners": leave_other_listeners_behind,
    "generations of an entry's other listeners": shortcut_past_other_listeners,
    "passing dependencies up": keep_dependencies_to_itself,
    "passing a bypass up": (Load, "spoil", lambda load: setattr(load, "spoiled", True)),
    "no peek inside a load": (memo, "_enclosing", lambda: None),
    "connection judged before a hit": (Guard, "may_hit", agree),
    "connection judged after a load": (Guard, "may_store", agree),
}


@pytest.mark.parametrize("guard", WITHOUT)
def test_without_any_one_guard_the_promise_breaks(monkeypatch, guard):
    patches = WITHOUT[guard]
    for patch in patches if isinstance(patches, list) else [patches]:
        monkeypatch.setattr(*patch)
    with pytest.raises(BrokenPromiseError):
        walk(SEEDS)
