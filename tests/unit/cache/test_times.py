"""A time in whole seconds that has stayed the same may be a clock that has yet to move."""

from datetime import UTC, datetime
from unittest import mock

import pytest

from pgfresh.core.traces import Reply, Step
from pgfresh.functions.times import Times

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
AN_HOUR_BEFORE = NOON.replace(hour=11)


@pytest.mark.parametrize("value", [AN_HOUR_BEFORE, AN_HOUR_BEFORE.isoformat()])
@pytest.mark.parametrize(("second", "is_provisional"), [(0.5, True), (30.5, False)])
def test_one_on_the_minute_is_provisional_while_the_present_is_too(value, second, is_provisional):
    times, now = Times(8, lambda: 0.0), NOON.timestamp() + second
    with mock.patch("time.time", return_value=now):
        for _ in range(2):
            load = mock.Mock(steps=[Step("", [value], None, None, Reply(b"", 0, {}), True)])
            times.settle("key", load, now)
    assert (load.refuse.called, load.expire_by.called) == (False, is_provisional)
