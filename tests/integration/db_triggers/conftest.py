"""The fixtures of the shop."""

from tests.support.shop import dsn, fresh_warnings, listen, listener, products, proxy, reused_database

__all__ = ["dsn", "fresh_warnings", "listen", "listener", "products", "proxy", "reused_database"]
