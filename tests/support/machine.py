"""The state machine that tries to break the promise, in a simulated world."""

import asyncio
import random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.support.simulation import Connection
from tests.support.world import TTL, World

CHAINS = [["price"], ["price", "page"], ["rate", "quote"], ["rate", "quote", "offer"]]
CHAINS += [["stock", "cart"], ["stock", "cart", "till"]]
ODDITIES = ["written", "old_snapshot", "standby", "writes_as_it_reads"]
SCOPES = [0, 1]

picks = range(6)
scopes = [0, 0, 0, 1]
steps = [9, 1, 2]
either = [False, True]


def event(**choices):
    """A rule that `walk` can take too."""

    def register(method):
        method.choices = choices
        return rule(**{name: st.sampled_from(values) for name, values in choices.items()})(method)

    return register


class Promise(RuleBasedStateMachine):
    """Each run keeps to one chain of functions, so that its events bear on each other."""

    via = "notify"

    def __init__(self):
        super().__init__()
        self.world, self.chain = World([]), []

    @initialize(chain=st.sampled_from(CHAINS))
    def warm(self, chain):
        self.world.close()
        self.world, self.chain = World(chain, via=self.via), chain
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

    @event(pick=picks, option=["strict", "strict_inside", "in_unit"], replies=either, late=either)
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
                if entry := function.peek(scope):
                    check(entry.read())

    def teardown(self):
        try:
            for task in self.pending():
                self.world.finish(task)
        finally:
            self.world.close()


def walk(kind, seeds):
    """Drives the machine at random: many times faster than Hypothesis, and alike in all its versions."""
    events = {name: each.choices for name, each in vars(kind).items() if hasattr(each, "choices")}
    for seed in seeds:
        choose, machine = random.Random(seed).choice, kind()
        # A few kinds of event for each walk, or the gross faults would drown the subtle ones.
        names = ["write", "call", *(choose(list(events)) for _ in range(3))]
        try:
            machine.warm(choose(CHAINS))
            for _ in range(40):
                happen = getattr(machine, choose(names))
                happen(**{key: choose(values) for key, values in happen.choices.items()})
                machine.whatever_would_be_served_now_is_fresh()
        finally:
            machine.teardown()


def around(owner, name):
    """A patch whose function gets the original first."""
    original = getattr(owner, name)
    return lambda function: (owner, name, lambda *args, **options: function(original, *args, **options))
