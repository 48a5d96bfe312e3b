"""The fixtures of the shop, and a way to take a guard out of the log's SQL."""

import pytest

from db_triggers.watches import log_ddl, sql
from tests.support.shop import dsn, fresh_warnings, listen, listener, products, proxy, reused_database

__all__ = ["dsn", "fresh_warnings", "listen", "listener", "products", "proxy", "reused_database"]


@pytest.fixture
def rewrite(monkeypatch):
    """Has a changed file installed, and trusted."""
    caches = [each for each in vars(log_ddl).values() if hasattr(each, "cache_clear")]

    def forget():
        for each in caches:
            each.cache_clear()

    def replace(file, old, new):
        read = sql.read
        assert old in read(f"log/{file}")
        monkeypatch.setattr(
            sql, "read", lambda n: read(n).replace(old, new) if n == f"log/{file}" else read(n)
        )
        forget()

    yield replace
    forget()
