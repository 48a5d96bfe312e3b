"""The state machine again, over a function that is rechecked. Its rows can change, and change back."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

from db_triggers.freshness.generations import tick
from db_triggers.names import TableName
from pgfresh import fresh
from pgfresh.connections.usage import Usage
from pgfresh.core import hit
from pgfresh.core.memo import Memo
from pgfresh.core.traces import Reply, Step
from pgfresh.functions import recheck
from pgfresh.functions.results import Results
from pgfresh.functions.wrapper import build_wrapper
from tests.support.machine import Promise, either, event, steps, walk
from tests.support.simulation import BOUND, Task, pause
from tests.support.world import TTL, BrokenPromiseError

ROWS = range(3)
SEEDS = range(150)


class Chain:
    """A function that reads row 0, and then the row that this points to. It is its own query cache."""

    def __init__(self, database):
        self.feed, self.history = database, [(0, 0, 0)]  # the rows after each commit
        self.table = database.freshness.track(TableName("public", "price"))
        self.results = Results(max_entries=8, ttl=TTL, clock=database.freshness.clock)
        memo = Memo(self.results, database, [], name="chain", naming="learnt")
        usage = Usage(database, varies=False, keyed=False)
        self._function = build_wrapper(self._load, memo, usage).wrapper

    def flip(self, row):
        self.history.append(tuple(value ^ (number == row) for number, value in enumerate(self.history[-1])))
        self.feed.write("price", row)

    async def select(self, _sql, parameters):
        load, generation = hit.enclosing_load(), self.feed.freshness.generation
        read = dict.fromkeys(load.admit(self.table, {"id": parameters}, self.feed), generation)
        load.depend_on(read, traced=True)
        await pause()
        value = self.history[-1][parameters[0]]
        load.add_steps([Step("", parameters, self, None, Reply(bytes(value), tick(), read), True)])
        await pause()
        return value

    @asynccontextmanager
    async def lend(self, shares, waiter):
        yield lambda sql, parameters, _variant: self.select(sql, parameters)

    async def _load(self):
        first = await self.select("", [0])
        return first, await self.select("", [1 + first])

    async def call(self, *, in_unit):
        """In a unit, READ COMMITTED must explain the result. Otherwise the first read may be a little old."""
        now = self.feed.freshness.clock()
        earliest = sum(in_unit or time + BOUND <= now for time, _ in self.feed.commits)
        with fresh() if in_unit else nullcontext():
            first, second = await self._function()
        states = self.history[earliest:]
        if not any(
            rows[0] == first and any(later[1 + first] == second for later in states[position:])
            for position, rows in enumerate(states)
        ):
            raise BrokenPromiseError(f"{first, second} was served after {self.history}, from {earliest} on.")


class RecheckPromise(Promise):
    via = "log"

    def warm(self, _):
        super().warm(["price"])
        self.subject = Chain(self.world.homes["price"])
        self.world.settle()
        self.world.finish(self.start(in_unit=True))

    def start(self, *, in_unit):
        self.world.tasks.append(Task(self.subject.call(in_unit=in_unit)))
        return self.world.tasks[-1]

    @event(row=ROWS, back=either, heard=either)
    def write(self, row, back, heard):
        for _ in range(1 + back):
            self.subject.flip(row)
        if heard:
            self.world.settle()

    @event(in_unit=either, steps=steps)
    def call(self, in_unit, steps):
        self.start(in_unit=in_unit).step(steps)

    @event(row=ROWS)
    def write_while_the_first_row_is_asked_again(self, row):
        self.write(0, back=False, heard=False)
        task = self.start(in_unit=True).step()
        self.world.settle()
        task.step()
        self.write(row, back=False, heard=False)
        self.write(0, back=False, heard=False)
        task.step(9)

    reconnect_and_beat, jump, resume = Promise.reconnect_and_beat, Promise.jump, Promise.resume

    @event(pick=ROWS)
    def cancel(self, pick):
        self.interrupt(pick, asyncio.CancelledError)

    @event(row=ROWS)
    def write_while_disconnected(self, row):
        self.subject.feed.disconnect()
        self.subject.flip(row)

    def whatever_would_be_served_now_is_fresh(self):
        """Each call checks its own result."""


def test_no_order_of_events_gives_what_read_committed_could_not():
    walk(RecheckPromise, SEEDS)


async def pass_for_caught_up(*_):
    return True


WITHOUT = {
    "asking again": (Step, "in_doubt", lambda _: False),
    "comparing": (recheck, "_is_same", lambda *_: True),
    "catching up after a reply": (vars(recheck)["_Recheck"], "_caught_up", pass_for_caught_up),
}


@pytest.mark.parametrize("guard", WITHOUT)
def test_without_any_one_guard_the_promise_breaks(monkeypatch, guard):
    monkeypatch.setattr(*WITHOUT[guard])
    if guard == "asking again":
        monkeypatch.setattr(recheck, "has_changed", lambda _: False)
    with pytest.raises(BrokenPromiseError):
        walk(RecheckPromise, SEEDS)
