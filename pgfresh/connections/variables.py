"""A context variable or a thread-local as a part of a function's key, such as the tenant. No I/O."""

import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from pgfresh.connections.handles import describe, first_handle
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.interruptions import raise_if_signalled
from pgfresh.values.keys import UnkeyableError, freeze_mapped, freeze_with
from pgfresh.values.kinds import ancestry

_REMEDY = "Give vary= whatever it takes from there, or vary=lambda: None if that does not matter."
_UNSET = object()

Read = Callable[[Any, frozenset[str]], dict[str, object]]


class Variable(NamedTuple):
    holder: Any
    read: Read
    names: frozenset[str] = frozenset()
    """Those of its attributes that count: all that the function's code could name."""

    @classmethod
    def of(cls, thing: Any) -> "Variable | None":
        """If that is one. None of its own code runs."""
        kinds = ancestry(type(thing))
        if "werkzeug.LocalProxy" in kinds and function_behind(thing) is None:
            flask = sys.modules.get("flask")
            if flask and any(thing is each for each in (flask.request, flask.session, flask.current_app)):
                return None  # the first two are noticed as they are read, and the last is always the same
            return cls(thing._get_current_object, _proxied)  # noqa: SLF001 - Werkzeug documents it
        return next((cls(thing, read) for kind, read in _READS.items() if kind in kinds), None)

    def asked_for(self, names: frozenset[str]) -> "Variable":
        return self if self.read is _value else self._replace(names=names)

    def key(self) -> Hashable:
        """For its present value. Raises `RefusedError` if that cannot be compared."""
        is_named = type(self.holder) is ContextVar
        name = f"the context variable {self.holder.name!r}" if is_named else "a thread-local"
        try:
            values = self.read(self.holder, self.names)
            return self, freeze_with(_stand_in, values, f"{name}, which it can read,")
        except UnkeyableError as error:
            raise RefusedError(Refusal(error.cause, _REMEDY)) from None
        except Exception as error:  # of an attribute's own code, which this call might never have run
            raise_if_signalled(error)
            raise RefusedError(Refusal(f"reading {name} raised {type(error).__name__}", _REMEDY)) from None


def function_behind(thing: Any) -> object:
    """Of a proxy such as `LocalProxy(get_db)`. A key must not call it, as it may connect or query."""
    if "werkzeug.LocalProxy" not in ancestry(type(thing)):
        return None
    wrapped = object.__getattribute__(thing, "_LocalProxy__wrapped")
    return wrapped if _READS.keys().isdisjoint(ancestry(type(wrapped))) else None


def _value(variable: ContextVar[object], _: frozenset[str]) -> dict[str, object]:
    return {} if (value := variable.get(_UNSET)) is _UNSET else {"": value}


def _attributes(local: object, names: frozenset[str]) -> dict[str, object]:
    held = vars(local)
    return {name: held[name] for name in sorted(held) if name in names}


def _unlisted_attributes(local: object, names: frozenset[str]) -> dict[str, object]:
    """Of a kind that can only be asked for each name."""
    found = {name: getattr(local, name, _UNSET) for name in names.difference(dir(local))}
    return {name: found[name] for name in sorted(found) if found[name] is not _UNSET}


def _proxied(look_up: Callable[[], object], names: frozenset[str]) -> dict[str, object]:
    try:
        value = look_up()
    except RuntimeError:  # it is unbound
        return {}
    return _attributes(value, names) if "flask._AppCtxGlobals" in ancestry(type(value)) else {"": value}


_READS: dict[str, Read] = {
    "_contextvars.ContextVar": _value,
    "_thread._local": _attributes,
    "gevent.local": _attributes,
    "asgiref.Local": _unlisted_attributes,
    "werkzeug.Local": _unlisted_attributes,
    "werkzeug.LocalStack": lambda stack, _: {"": stack.top},
}


def _stand_in(value: object) -> object:
    if hasattr(type(value), "_sa_class_manager"):
        return repr(freeze_mapped([value], "it"))
    if first_handle(value) is None:
        return value
    handle = describe(value)  # the state of its connection is in the key already
    return [id(origin) for origin in handle.origins], handle.translation
