"""A driver's own pool with the few methods of an engine that the tests use, so that they run on both."""

import inspect
import re
from contextlib import contextmanager
from types import SimpleNamespace

import asyncpg
import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy.util import await_only

PLAIN_DRIVERS = ["plain asyncpg", "plain psycopg", "plain psycopg_async"]
_NAME = re.compile(r"(?<![:\w]):(\w+)")


def done(result):
    """An async driver works only inside `greenlet_spawn`."""
    return await_only(_awaited(result)) if inspect.isawaitable(result) else result


async def _awaited(result):
    return await result


@contextmanager
def entered(manager):
    is_async = hasattr(manager, "__aenter__")
    value = done(manager.__aenter__()) if is_async else manager.__enter__()
    leave = manager.__aexit__ if is_async else manager.__exit__
    try:
        yield value
    except BaseException as error:
        if not done(leave(type(error), error, error.__traceback__)):
            raise
    else:
        done(leave(None, None, None))


class PlainConnection:
    def __init__(self, raw):
        self.raw, self._is_asyncpg = raw, hasattr(raw, "fetch")

    def execute(self, statement, values=None):
        sql = getattr(statement, "text", statement)
        names = list(dict.fromkeys(_NAME.findall(sql)))
        if self._is_asyncpg:
            numbered = _NAME.sub(lambda found: f"${names.index(found[1]) + 1}", sql)
            return done(self.raw.fetch(numbered, *[values[name] for name in names]))
        named = _NAME.sub(r"%(\1)s", sql.replace("%", "%%"))
        cursor = done(self.raw.execute(named, {name: values[name] for name in names}))
        return done(cursor.fetchall()) if cursor.description else []

    def commit(self):
        if not self._is_asyncpg:
            done(self.raw.commit())

    def rollback(self):
        if not self._is_asyncpg:
            done(self.raw.rollback())


class PlainEngine:
    def __init__(self, url, driver, cache=None, **options):
        self.dialect = SimpleNamespace(is_async=driver != "plain psycopg")
        self._url, self._driver, self._options = url, driver, {"min_size": 1, "max_size": 3} | options
        self.connection_class = {
            "plain asyncpg": cache.asyncpg_class if cache else asyncpg.Connection,
            "plain psycopg": cache.psycopg_class if cache else psycopg.Connection,
            "plain psycopg_async": cache.async_psycopg_class if cache else psycopg.AsyncConnection,
        }[driver]
        self._pool, self._alone = None, []

    @property
    def pool(self):
        options = {"connection_class": self.connection_class, **self._options}
        if self._pool is None and self._driver == "plain asyncpg":
            self._pool = done(asyncpg.create_pool(self._url, **options))
        elif self._pool is None:
            kind = AsyncConnectionPool if self.dialect.is_async else ConnectionPool
            self._pool = kind(self._url, open=False, **options)
            done(self._pool.open(wait=True))
        return self._pool

    @contextmanager
    def connect(self):
        with entered(
            self.pool.acquire() if self._driver == "plain asyncpg" else self.pool.connection()
        ) as raw:
            yield PlainConnection(raw)

    def connect_alone(self, url=None, **options):
        """With no pool, and in autocommit mode unless `options` say otherwise."""
        if self._driver == "plain asyncpg":
            pending = asyncpg.connect(url or self._url, connection_class=self.connection_class, **options)
        else:
            pending = self.connection_class.connect(url or self._url, **{"autocommit": True} | options)
        self._alone.append(raw := done(pending))
        return PlainConnection(raw)

    def dispose(self):
        for each in filter(None, [self._pool, *self._alone]):
            done(each.close())
        self._pool, self._alone = None, []
