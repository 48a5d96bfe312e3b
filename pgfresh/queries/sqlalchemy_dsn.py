"""What an engine would connect with just now, so that its listener can do the same."""

import asyncio
import inspect
import ssl
import weakref
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine
from sqlalchemy.util import greenlet_spawn

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from pgfresh.core.refusals import warn_once

# libpq's names for asyncpg's arguments, where they differ. psycopg2 takes the first too.
_RENAMED = {"database": "dbname", "timeout": "connect_timeout"}


class EngineDsn:
    """Call it for each new connection, on a thread with no event loop. It runs the `do_connect` hooks."""

    def __init__(self, engine: Engine) -> None:
        self._dialect = weakref.ref(engine.dialect)
        self._driver, self._is_async = engine.dialect.driver, engine.dialect.is_async
        creator = engine.pool._creator  # noqa: SLF001 - only its closure has `connect_args`
        self._has_hooks = getattr(creator, "__module__", None) == "sqlalchemy.engine.create"
        if self._has_hooks:
            kept = inspect.getclosurevars(creator).nonlocals
            self._arguments = kept.get("cargs_tup", kept.get("cargs")), kept["cparams"]
        elif engine.url.host or engine.url.database or engine.url.query:
            self._arguments = engine.dialect.create_connect_args(engine.url)
        else:  # calling a creator, and closing what it gives, could take a connection from the application
            raise InputError(
                "The engine has a creator, and its URL names no database. Pass one as listener=."
            )

    def __call__(self) -> Dsn:
        # An async engine's hooks may wait for a token with SQLAlchemy's `await_only`.
        return asyncio.run(self._for_async()) if self._is_async else _of_libpq(*self._after_hooks())

    async def _for_async(self) -> Dsn:
        positional, named = await greenlet_spawn(self._after_hooks)
        if self._driver != "asyncpg":
            return _of_libpq(positional, named)
        password = named["password"]() if callable(named.get("password")) else named.get("password")
        named["password"] = await password if inspect.isawaitable(password) else password
        return _of_asyncpg(positional, named)

    def _after_hooks(self) -> tuple[list[Any], dict[str, Any]]:
        positional, named, dialect = list(self._arguments[0]), dict(self._arguments[1]), self._dialect()
        for hook in dialect.dispatch.do_connect if dialect and self._has_hooks else ():
            try:
                opened = hook(dialect, SimpleNamespace(info={}, record_info={}), positional, named)
            except Exception as error:  # it may need a request. Its message could hold a token
                warn_once(
                    f"A do_connect hook raised {type(error).__name__} for pgfresh's listener, which goes on "
                    "without it. If the listener then cannot connect, give attach a listener=."
                )
                continue
            if opened is not None:
                with closing(opened):
                    return [], _parameters_of(dialect.get_driver_connection(opened))  # type: ignore[union-attr]
        return positional, named


def _parameters_of(connection: Any) -> dict[str, Any]:
    """For a hook that has connected by itself."""
    if info := getattr(connection, "info", None):
        used = info.dsn_parameters if hasattr(info, "dsn_parameters") else info.get_parameters()
        return {**used, "password": info.password}
    address, login = connection._addr, connection._params  # noqa: SLF001 - asyncpg has nothing public
    host, port = address if isinstance(address, tuple) else address.split("/.s.PGSQL.")
    names = ("user", "password", "database", "ssl", "server_settings")
    named = {"host": host, "port": port, **{name: getattr(login, name) for name in names}}
    is_optional = login.sslmode.name in ("disable", "allow", "prefer")
    return named | ({"ssl": login.sslmode.name} if is_optional else {})


def _of_libpq(positional: list[Any], named: dict[str, Any]) -> Dsn:
    text = positional[0] if positional else named.get("conninfo") or named.get("dsn") or ""
    return Dsn.of(conninfo_to_dict(text) | {_RENAMED.get(name, name): named[name] for name in named})


def _of_asyncpg(positional: list[Any], named: dict[str, Any]) -> Dsn:
    url, tls = positional[0] if positional else named.get("dsn"), named.get("ssl")
    options = {
        _RENAMED.get(name, name): ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in named.items()
        if value is not None
    }
    if "connect_timeout" in options:
        options["connect_timeout"] = max(1, round(float(options["connect_timeout"])))
    if isinstance(tls, str) or tls is False:
        options["sslmode"], tls = tls or "disable", None
    if named.get("direct_tls"):
        options |= {"sslnegotiation": "direct"} | ({} if "sslmode" in options else {"sslmode": "require"})
    dsn = Dsn.of((Dsn.parse(url).options if url else {}) | options)
    settings = dict(named.get("server_settings") or {})
    return replace(dsn, tls=ssl.create_default_context() if tls is True else tls, settings=settings)
