"""What SQLAlchemy's ORM sessions hold, which a function can reach with no statement to show it."""

import weakref
from contextvars import ContextVar
from typing import Any

from sqlalchemy import orm

from pgfresh.connections.handles import Handle

_USUAL_ATTRIBUTES = {*vars(orm.Session()), "dispatch", "info"}
_callers: ContextVar[tuple[weakref.ref[orm.Session], ...]] = ContextVar("pgfresh_orm_sessions", default=())


def held_by(session: orm.Session | None) -> list[object]:
    """An object that has expired keeps only what the application has set on it."""
    if session is None or not session.identity_map:
        return []
    return [each for each in session.identity_map.values() if len(vars(each)) > 1]


def notes_on(session: orm.Session) -> dict[str, Any]:
    """Its `info`, and any public attributes that the application has given it."""
    own = vars(session)
    notes = {name: own[name] for name in own.keys() - _USUAL_ATTRIBUTES if not name.startswith("_")}
    return notes | {"info": own["info"]} if own.get("info") else notes


def has_unsent(session: orm.Session) -> bool:
    return session.in_transaction() and bool(session.new or session.deleted or session.dirty)


def note_use(session: orm.Session, _transaction: object) -> None:
    if weakref.ref(session) not in _callers.get():
        earlier = [each for each in callers_sessions() if each.in_transaction() or each.identity_map]
        _callers.set(tuple(map(weakref.ref, [*earlier, session])))


def callers_sessions() -> list[orm.Session]:
    """Those that this thread or task has used. They may hold objects and changes, with no connection."""
    return [session for reference in _callers.get() if (session := reference()) is not None]


def describe_callers() -> list[Handle]:
    return [Handle(unsent=has_unsent(each), objects=held_by(each)) for each in callers_sessions()]
