"""Puts in a function's key the engines that a global `scoped_session` or `sessionmaker` would give it.

An application may bind those to each tenant's engine before the call. SQLAlchemy has no event for their use,
so their methods are wrapped.
"""

import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any

from sqlalchemy import orm, util

from pgfresh.connections.engines import notice_all_engines, origin_of
from pgfresh.connections.sqlalchemy import binds_of
from pgfresh.connections.usage import Answer
from pgfresh.core.hit import enclosing_load
from pgfresh.interruptions import raise_if_signalled


@cache
def notice_sqlalchemy() -> None:
    notice_all_engines()
    for registry in (util.ScopedRegistry, util.ThreadLocalRegistry):
        for method in ("__call__", "set"):
            _wrap(registry, method, _engines_of_registry)
    _wrap(orm.sessionmaker, "__call__", _engines_of_maker)
    with suppress(ImportError):  # it needs greenlet
        _wrap(import_module("sqlalchemy.ext.asyncio").async_sessionmaker, "__call__", _engines_of_maker)


def _wrap(owner: type, name: str, ask: Callable[[Any], Hashable]) -> None:
    method = vars(owner)[name]

    @wraps(method)
    def noticed(factory: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (load := enclosing_load()) and load.naming and not load.varies:
            # Weakly, as a function may make a factory for each call.
            subject = weakref.ref(factory) if hasattr(factory, "__weakref__") else factory
            # Only at its first use, after which the function may have bound it itself.
            if not any(isinstance(each, Answer) and each.subject == subject for each in list(load.inputs)):
                load.note_inputs([Answer(ask, subject, ask(subject))])
        return method(factory, *args, **kwargs)

    setattr(owner, name, noticed)


def _engines_of_maker(subject: "weakref.ref[Any]") -> Hashable:
    options = maker.kw if (maker := subject()) else {}
    binds = [options.get("bind"), *(options.get("binds") or {}).values()]
    return tuple([origin_of(bind.dialect) for bind in binds if bind is not None])


def _engines_of_registry(subject: Any) -> Hashable:
    """It leaves no session in the registry, as `scoped_session(bind=...)` fails if there is one."""
    registry: Any = subject() if isinstance(subject, weakref.ref) else subject
    try:
        session = registry.__call__.__wrapped__(registry) if registry.has() else registry.createfunc()
        return tuple(
            [origin_of(bind.dialect) for bind in binds_of(getattr(session, "sync_session", session))]
        )
    except Exception as error:  # as outside Flask's application context, which the function will meet too
        raise_if_signalled(error)
        return None
