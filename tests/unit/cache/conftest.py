"""A listener that never connects, and trusts every table."""

import math
import sys
from unittest import mock

import pytest

from db_triggers.freshness.generations import UNCHECKED, Freshness
from db_triggers.watches.catalog import Verdict
from pgfresh import Listener
from tests.support.shop import fresh_warnings

__all__ = ["fresh_warnings"]


class Steady:
    def __init__(self):
        self.freshness = Freshness(max_staleness=1)
        self.freshness.lease = math.inf
        self.rounds = 0

    def warm_up(self, tables):
        for table in tables:
            if table.verdict is UNCHECKED:
                self.freshness.judged(table, Verdict(), None)

    def request_round(self):
        self.rounds += not self.freshness.questions
        while self.freshness.questions:
            self.freshness.questions.pop().value = "false"


@pytest.fixture
def listener():
    with mock.patch("db_triggers.listener.api.ListenerThread", return_value=Steady()):
        return Listener(lambda: pytest.fail("This listener must not connect."))


@pytest.fixture
def eager_threads():
    """Makes threads take turns often enough for races to show."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
