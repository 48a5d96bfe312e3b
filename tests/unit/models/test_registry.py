"""Models load once, and a failure is retried only after a pause."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from retrieval.models.protocols import ModelError
from retrieval.models.registry import RETRY_SECONDS, Registry


def test_threads_share_one_load_a_name():
    registry = Registry()
    with ThreadPoolExecutor(8) as pool:
        models = set(pool.map(lambda name: registry.get(name, object), "ab" * 50))
    assert len(models) == 2


def test_a_failure_is_remembered_for_a_while():
    clock = Mock(return_value=0)
    load = Mock(side_effect=[ModelError("offline"), "model"])
    registry = Registry(clock=clock)
    for _ in range(3):
        with pytest.raises(ModelError, match="offline"):
            registry.get("a", load)
    clock.return_value = RETRY_SECONDS
    assert registry.get("a", load) == "model"
