"""A time or a date that has stayed the same may be a clock that has yet to move."""

import math
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from pgfresh.core.traces import Reply, Step
from pgfresh.functions.times import Times

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
AN_HOUR_BEFORE = NOON.replace(hour=11)


def load_at(second, times, value, sql=""):
    now = NOON.timestamp() + second
    load = mock.Mock(steps=[Step(sql, [value], None, None, Reply(b"", 0, {}), True)])
    with mock.patch("time.time", return_value=now):
        times.settle("key", load, now)
    return load


def lifetime(load):
    assert not load.refuse.called
    return min((call.args[0] for call in load.expire_by.call_args_list), default=math.inf)


@pytest.fixture
def times():
    return Times(8, lambda: 0.0)


@pytest.mark.parametrize(
    "value",
    [
        AN_HOUR_BEFORE,
        AN_HOUR_BEFORE.time(),
        AN_HOUR_BEFORE.isoformat(),
        AN_HOUR_BEFORE.isoformat(timespec="minutes"),
        int(AN_HOUR_BEFORE.timestamp()),
        str(int(AN_HOUR_BEFORE.timestamp()) * 1000),
    ],
)
@pytest.mark.parametrize(("second", "seconds_left"), [(0.5, 1), (30.5, 29.5)])
def test_a_time_on_the_minute_holds_until_it_could_next_move(times, value, second, seconds_left):
    load_at(second, times, value)
    assert lifetime(load_at(second, times, value)) == seconds_left


def test_once_it_has_moved_it_is_stored_again_with_no_warning(times):
    load_at(30, times, NOON)
    moved = load_at(90, times, NOON + timedelta(minutes=1))
    assert moved.refuse.call_args.args[0].passing
    assert lifetime(load_at(95, times, NOON + timedelta(minutes=1))) == 25


def test_any_other_time_that_stays_is_a_constant(times):
    load_at(30, times, value := AN_HOUR_BEFORE.replace(second=7))
    assert lifetime(load_at(32, times, value)) == math.inf


@pytest.mark.parametrize(
    ("value", "sql"),
    [(NOON.date(), ""), ([NOON.date()], ""), ("2030-01-01", ""), (1, "SELECT day > '2030-01-01'")],
)
def test_a_date_holds_until_it_could_be_midnight_somewhere(times, value, sql):
    assert lifetime(load_at(100, times, value, sql)) == 800
