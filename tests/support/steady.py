"""Keeps the machine's load from changing what tests see."""

import pytest


@pytest.fixture(autouse=True)
def never_stepping_aside(monkeypatch):
    """A busy machine can pass for a slow link, and then hits could not be counted on."""
    monkeypatch.setattr("pgfresh.core.memo._delay", lambda *_: 0.0)
