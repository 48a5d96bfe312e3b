"""What a connection, a pool or an ORM's session stands for at the moment, whichever library it is from."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol, runtime_checkable
from weakref import WeakKeyDictionary

from db_triggers.errors import InputError
from db_triggers.freshness.rounds import Waiter
from db_triggers.tracers import is_proxy, unwrapped
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Wire
from pgfresh.core.refusals import Refusal

# For each top-level package, the module that speaks it. Its HANDLES has a function for each class name,
# which makes a `Handle` of such an object. A driver's module also has `make_wire`.
LIBRARIES = {
    "asyncpg": "pgfresh.connections.asyncpg",
    "psycopg": "pgfresh.connections.psycopg",
    "psycopg_pool": "pgfresh.connections.psycopg",
    "psycopg2": "pgfresh.connections.psycopg2",
    "sqlalchemy": "pgfresh.connections.sqlalchemy",
}

# SQLAlchemy's `schema_translate_map`, as pairs.
Translation = frozenset[tuple[str | None, str | None]]
NO_TRANSLATION: Translation = frozenset()

# Runs a statement with the driver's own form of parameters, through the query cache. The third argument is
# the variant of its first run.
Repeat = Callable[[str, Any, Hashable], Awaitable[object]]

# Drivers' connections have no room for attributes of ours.
_sessions = WeakKeyDictionary[object, Session]()


@dataclass(slots=True)
class Handle:
    sessions: Sequence[Session] = ()
    """The connections that it holds."""
    origins: Sequence[Origin] = ()
    """Where it gets them."""
    translation: Translation = NO_TRANSLATION
    variant: Hashable = None
    """Whatever else decides what a query over it returns."""
    unsent: bool = False
    """Whether it holds changes that the database has not seen, or cannot be used at all."""
    needs_vary: Refusal | None = None
    late: bool = False
    """Whether hooks may yet set the state, so that it can be read only through `borrow`."""
    borrow: Callable[[], AbstractAsyncContextManager[Sequence[Session]]] | None = None
    """Gives the connections that a query over it would get now, and then leaves it as it was."""
    is_pool: bool = False
    """Whether statements over it may go unseen, so that one of its connections has to stand for all."""
    lend: Callable[[Origin, Waiter], AbstractAsyncContextManager[Repeat]] | None = None
    """As `Lender.lend`, for one of its origins."""
    objects: Sequence[object] = ()
    """Those that an ORM may return from memory, with no statement to show it."""
    notes: Mapping[str, object] | None = None
    """What the application has put on an ORM's session, such as its tenant."""


@runtime_checkable
class Lender(Protocol):
    """An origin on which a function's statements can be run again."""

    def lend(self, shares: bool, waiter: Waiter) -> AbstractAsyncContextManager[Repeat]:
        """The caller's connection if the function `shares` it, or else a spare one. It never waits for one.

        A statement that fails there leaves the caller's transaction as it was.
        """


@cache
def _describer(kind: type) -> Callable[[Any], Handle] | None:
    if is_proxy(kind):
        return _describe_wrapped
    for base in kind.__mro__:
        if module := LIBRARIES.get(base.__module__.partition(".")[0]):
            handles: Mapping[str, Callable[[Any], Handle]] = import_module(module).HANDLES
            if base.__name__ in handles:
                return handles[base.__name__]
    return None


def _describe_wrapped(proxy: object) -> Handle:
    return describe(unwrapped(proxy))


def describe(handle: object) -> Handle:
    if describer := _describer(type(handle)) or _describer(handle.__class__):  # type: ignore[arg-type]
        return describer(handle)
    raise InputError(
        f"connection= got a {type(handle).__name__}, not a connection, pool or session of asyncpg, psycopg "
        "or SQLAlchemy, nor a connection of psycopg2. For anything else, use ignore=, with a bypass= that is "
        "true inside a transaction."
    )


def first_handle(*arguments: object) -> object:
    """The first that is a connection, a pool or a session, or else `None`."""
    for each in arguments:
        describer = _describer(type(each))  # type: ignore[arg-type]
        if describer and (describer is not _describe_wrapped or _describer(type(unwrapped(each)))):  # type: ignore[arg-type]
            return each
    return None


def wire_for(connection: Any, adapter: Any = None) -> Wire | None:
    """`adapter` is what SQLAlchemy wraps an async driver's connection in."""
    connection = unwrapped(connection)
    for base in type(connection).__mro__:
        if (library := base.__module__.partition(".")[0]) in ("psycopg", "psycopg2", "asyncpg"):
            wire: Wire = import_module(LIBRARIES[library]).make_wire(connection, adapter)
            return wire
    return None


def pooled_session(connection: Any, wire: Wire, origin: Origin) -> Session:
    session: Session | None = getattr(connection, "pgfresh_plain", None)
    return session or Session(wire, origin)


def session_of(connection: Any, make_wire: Callable[[Any], Wire]) -> Session:
    """For a connection that the application uses directly."""
    if (session := getattr(connection, "pgfresh_plain", None) or _sessions.get(connection)) is None:
        session = _sessions[connection] = Session(make_wire(connection))
    return session
