"""Tells who reads which entry of a mapping, or which attribute of an object."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache
from types import FrameType
from typing import Any

# Stands for every key, as iterating or copying may show any of them.
ALL = ...

Note = Callable[[Hashable], None]

# These only pass a read on, so the reader is whoever called them.
_MESSENGERS = (
    *("pgfresh.", "collections.abc.", "django.http.request.", "django.utils.datastructures."),
    *("django.utils.translation.", "django.core.handlers.", "rest_framework.request."),
    *("starlette.datastructures.Headers.", "starlette.requests.HTTPConnection.", "werkzeug.datastructures."),
    *("werkzeug.sansio.", "werkzeug.local.", "werkzeug._internal.", "flask.ctx._AppCtxGlobals."),
)
# These keep what they work out, for code that then reads it unseen.
_KEEPERS = ("django.utils.functional.cached_property.", "werkzeug.utils.cached_property.", "functools.")
KEPT = " (kept)"

_BY_KEY = ("__getitem__", "__contains__", "get", "getlist")
_IN_BULK = (
    *("__iter__", "__len__", "__reversed__", "__eq__", "__ne__", "__or__", "__ror__", "__repr__"),
    *("keys", "values", "items", "copy", "lists", "listvalues", "to_dict", "popitem"),
    *("deepcopy", "__copy__", "__deepcopy__"),
)
_WRITING = ("__setitem__", "__delitem__", "__ior__", "setdefault", "pop", "popitem", "update", "clear")


def reader() -> str:
    """The dotted name of the function that is reading. If the value will be kept, `KEPT` comes first."""
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001 - documented, and far quicker than `inspect`
    mark = ""
    while frame:
        name, role = _role(frame.f_globals.get("__name__"), frame.f_code.co_qualname)
        if role is None:
            return mark + name
        mark, frame = mark or role, frame.f_back
    return mark


@lru_cache(maxsize=4096)
def _role(module: str | None, function: str) -> tuple[str, str | None]:
    name = f"{module}.{function}"
    if name.startswith(_KEEPERS):
        return name, KEPT
    return name, "" if name.startswith(_MESSENGERS) and not function.endswith("base_url") else None


class Watched(dict[Any, Any]):
    """A dictionary that reports its use. It writes through to the one that it was made from."""

    __slots__ = ()
    original: dict[Any, Any]
    on_read: Note
    on_write: Callable[[], None] | None

    def __reduce_ex__(self, _protocol: object) -> Any:
        self.on_read(ALL)
        return type(self.original), (self.original,)


def watched(original: dict[Any, Any], on_read: Note, on_write: Callable[[], None] | None = None) -> Any:
    """A stand-in of the same kind. It has to be a real `dict`, since WSGI and ASGI code may insist on one."""
    copy: Any = dict.__new__(_watching(type(original)))
    dict.update(copy, original if type(original) is dict else dict.items(original))
    copy.original, copy.on_read, copy.on_write = original, on_read, on_write
    return copy


@lru_cache(maxsize=64)
def _watching(base: type) -> type:
    def by_key(method: Callable[..., Any]) -> Callable[..., Any]:
        def read(self: Watched, key: Hashable, *args: Any, **kwargs: Any) -> Any:
            self.on_read(key)
            return method(self.original, key, *args, **kwargs)

        return read

    def in_bulk(method: Callable[..., Any]) -> Callable[..., Any]:
        def read(self: Watched, *args: Any, **kwargs: Any) -> Any:
            self.on_read(ALL)
            return method(self.original, *args, **kwargs)

        return read

    def writing(method: Callable[..., Any]) -> Callable[..., Any]:
        def write(self: Watched, *args: Any, **kwargs: Any) -> Any:
            if method.__name__ in ("setdefault", "pop", "popitem"):
                self.on_read(args[0] if args else ALL)
            if method.__name__ == "setdefault" and args[0] in self.original:
                return self.original[args[0]]
            if self.on_write:
                self.on_write()
            result = method(self.original, *args, **kwargs)
            # Code in C looks past these methods.
            if method is dict.__setitem__:
                method(self, *args)
            else:
                dict.clear(self)
                dict.update(self, self.original)
            return self if result is self.original else result

        return write

    members: dict[str, Any] = {"__hash__": None, "__bool__": _is_filled}
    members["__new__"] = lambda _, *args, **kwargs: base(*args, **kwargs)  # for `type(environ)(...)`
    for names, wrap in ((_BY_KEY, by_key), (_IN_BULK, in_bulk), (_WRITING, writing)):
        members |= {name: wrap(getattr(base, name)) for name in names if hasattr(base, name)}
    return type(base.__name__, (Watched,) if base is dict else (Watched, base), members)


def _is_filled(self: Watched) -> bool:
    """`if request.META:` says nothing of the visitor, since an environ is never empty."""
    if "REQUEST_METHOD" not in self.original and "asgi" not in self.original:
        self.on_read(ALL)
    return bool(self.original)


_on_read: dict[int, tuple[Note, Note | None]] = {}


def watch_attributes(subject: object, on_read: Note, on_write: Note | None = None) -> Callable[[], None]:
    """Returns the function that ends the watch, which has to be called."""
    base: Any = type(subject)
    _on_read[id(subject)] = on_read, on_write
    object.__setattr__(subject, "__class__", _watching_attributes(base))

    def end() -> None:
        if _on_read.pop(id(subject), None):
            object.__setattr__(subject, "__class__", base)

    return end


@lru_cache(maxsize=256)
def _watching_attributes(base: Any) -> type:
    def get(self: object, name: str) -> Any:
        if name == "__class__":
            return base
        if notes := _on_read.get(id(self)):
            if name == "__dict__":
                return watched(base.__getattribute__(self, name), notes[0])
            notes[0](name)
        return base.__getattribute__(self, name)

    def put(self: object, name: str, value: object) -> None:
        if (notes := _on_read.get(id(self))) and notes[1]:
            notes[1](name)
        base.__setattr__(self, name, value)

    def reduce(self: object, protocol: int) -> Any:
        """A copy or a pickle is of the original class."""
        if notes := _on_read.get(id(self)):
            notes[0](ALL)
        make, arguments, *rest = base.__reduce_ex__(self, protocol)
        return make, tuple(base if each is kind else each for each in arguments), *rest

    members = {"__getattribute__": get, "__setattr__": put, "__reduce_ex__": reduce}
    members |= {"__slots__": (), "__module__": base.__module__}  # type: ignore[dict-item]
    kind: type = type(base)(base.__name__, (base,), members)
    return kind


def own_attributes(subject: object) -> dict[str, Any]:
    """As `vars`, with no report of it."""
    attributes: dict[str, Any] = object.__getattribute__(subject, "__dict__")
    return attributes
