"""The fixtures of an attached application."""

from tests.support.attached import app, driver
from tests.support.shop import dsn, fresh_warnings, reused_database

__all__ = ["app", "driver", "dsn", "fresh_warnings", "reused_database"]
