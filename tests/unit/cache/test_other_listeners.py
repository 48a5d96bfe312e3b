"""Strict calls whose results rest on a second listener: orders of events too rare to leave to chance."""

from contextlib import closing

import pytest

from db_triggers.freshness import waiting
from pgfresh.core.calls import Call
from tests.support.simulation import Task
from tests.support.world import Caller, World


@pytest.fixture
def world():
    with closing(World()) as world:
        world.finish(world.start("quote"))
        yield world


def rate(reads):
    return next(read.version for read in reads if read.row[0] == "rate")


def test_a_strict_caller_does_not_take_a_later_load_that_had_an_old_hit(world):
    near, far = world.databases
    far.write("rate", 0)
    first, exact = world.start("offer").step(), world.start("offer", strict=True).step()
    near.settle()
    exact.step()  # joins the first load
    first.interrupt(LookupError)
    second = world.start("offer").step()
    exact.step()  # joins the second, which began after it had caught up with `near`
    assert rate(second.step(9).result) == 0
    assert rate(world.finish(exact)) == 1


def test_a_strict_call_does_not_rely_on_the_catch_up_of_the_load_around_it(world):
    far = world.homes["rate"]

    async def load(_):
        await waiting.catch_up(far, world.clock)
        far.write("rate", 0)
        return await world.call("quote", 0, Caller(strict=True))

    outer = Task(world.memos["offer"].fetch(Call(0, load, world.clock))).step()
    far.settle()
    outer.step()
    world.homes["quote"].settle()
    assert rate(world.finish(outer)) == 1
