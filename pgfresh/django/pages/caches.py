"""Shows what a request gets from Django's own cache, where feature flags live. A hit asks for it again."""

import pickle
from functools import partial
from hashlib import blake2b
from typing import Any

from django.core.cache import BaseCache, caches

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal
from pgfresh.django.hooks import hook
from pgfresh.pages.inputs import current_inputs, refuse_render

_COUNTS = Refusal(
    "it writes to Django's cache", "Count in middleware, which runs at each hit.", "cache", True
)
_UNSEEN = Refusal("it uses Django's cache in a way that cannot be asked again", label="cache")
_WRITING = ("add", "set", "touch", "delete", "incr", "decr", "set_many", "delete_many", "clear")
_MISSING = object()


def watch_caches() -> None:
    """Each thread has its own objects, so this cannot wait until the first page."""
    hook(caches, "create_connection", lambda create, alias: _watched(alias, create(alias)))
    for alias in caches:
        if hasattr(caches._connections, alias):  # noqa: SLF001 - an earlier app has used it
            _watched(alias, caches[alias])


def _watched(alias: str, backend: Any) -> Any:
    for name, method in (("get", _get), ("get_many", _get_many), ("has_key", _has_key)):
        hook(backend, name, partial(method, alias))
    hook(backend, "get_or_set", partial(_get_or_set, alias))
    for name in _WRITING:
        hook(backend, name, partial(_write, alias, name))
    for name in ("get", "get_many", "has_key", "get_or_set", *_WRITING):
        # Django's own async methods call the ones above.
        inherited = getattr(BaseCache, f"a{name}")
        if getattr(type(backend), f"a{name}", inherited) is not inherited:
            hook(backend, f"a{name}", _unseen)
    return backend


def _get(alias: str, get: Any, /, key: Any, default: object = None, version: Any = None, **more: Any) -> Any:
    if current_inputs() is None:
        return get(key, default, version, **more)
    value = get(key, _MISSING, version, **more)
    _got(alias, "get", key, version, value)
    return default if value is _MISSING else value


def _get_many(alias: str, get_many: Any, /, keys: Any, *args: Any, **kwargs: Any) -> Any:
    found = get_many(keys := list(keys), *args, **kwargs)
    for key in keys:
        _got(alias, "get", key, args[0] if args else kwargs.get("version"), found.get(key, _MISSING))
    return found


def _get_or_set(alias: str, get_or_set: Any, /, key: Any, *args: Any, **kwargs: Any) -> Any:
    value = get_or_set(key, *args, **kwargs)
    _got(alias, "get", key, args[2] if len(args) > 2 else kwargs.get("version"), value)
    return value


def _has_key(alias: str, has_key: Any, /, key: Any, version: Any = None, **more: Any) -> Any:
    _got(alias, "has_key", key, version, found := has_key(key, version, **more))
    return found


def _got(alias: str, method: str, key: object, version: object, value: object) -> None:
    if (inputs := current_inputs()) and inputs.phase != "after" and not inputs.refusal:
        try:
            inputs.got(Name("cache", (alias, method, str(key), version)), _digest(value))
        except (pickle.PicklingError, TypeError, AttributeError):
            inputs.refuse(_UNSEEN)


def _digest(value: object) -> bytes | None:
    return None if value is _MISSING else blake2b(pickle.dumps(value), digest_size=20).digest()


def ask_cache(entry: tuple[str, str, str, Any]) -> bytes | None:
    alias, method, key, version = entry
    backend = caches[alias]
    return _digest(backend.get(key, _MISSING, version) if method == "get" else backend.has_key(key, version))


def _write(alias: str, method: str, write: Any, /, *args: Any, **kwargs: Any) -> Any:
    refuse_render(_COUNTS)
    result = write(*args, **kwargs)
    if method in ("incr", "decr", "set") and (inputs := current_inputs()) and inputs.is_collecting:
        key, value = (*args, _MISSING, _MISSING)[:2]
        key, value = kwargs.get("key", key), kwargs.get("value", value)
        for name, earlier in list(inputs.parts.items()):
            entry: Any = name.key
            if name.kind != "cache" or (entry[0], entry[2]) != (alias, str(key)):
                continue
            if method == "set" and earlier is None:  # it fills the cache, and goes on with that value
                inputs.parts[name] = _digest(value)
            elif method != "set" or earlier != _digest(value):  # it keeps a count
                del inputs.parts[name]
    return result


def _unseen(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    refuse_render(_UNSEEN)
    return method(*args, **kwargs)
