"""Writes a wrapper for one function's own signature.

Python then binds the arguments, so `f(5)` and `f(n=5)` share a key at no cost, and a hit builds
no `*args` or `**kwargs`. For `def price(session, sku)` it comes to:

    def wrapper(session, sku):
        key = sku if type(sku) in PLAIN else freeze(sku, ...)
        if idle(session) and <the test in hit.py>:
            return entry.value if entry.copy is None else entry.read()
        return fetch(key, partial(function, session, sku), session, None, False)
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Hashable
from typing import Any

from db_triggers.freshness import waiting
from pgfresh.core.guard import Guard
from pgfresh.core.loads import Load
from pgfresh.core.memo import Call, Memo
from pgfresh.drivers import first_handle, idle, session_states, sync_waiter
from pgfresh.values.keys import PLAIN, UnkeyableError, freeze_argument, freeze_holder

_P = inspect.Parameter
# The key of a call that runs uncached, under which nothing is ever stored.
_NO_KEY = object()


def build_wrapper(
    function: Callable[..., Any],
    memo: Memo[Any],
    *,
    strict: bool = False,
    unkeyed: Collection[str] = (),
    connection: str | None = None,
    scope: str | None = None,
    vary: Callable[[], object] | None = None,
    bypass: Callable[[], object] | None = None,
    learns: bool = False,
) -> Callable[..., Any]:
    """Only identifiers reach the source text: the parameters' names, and those that `connection` joins.

    A function that `learns` its tables takes any argument that holds a connection for its `connection`,
    and has the state of the sessions that it may use in its key.
    """
    parameters = parameters_of(function)
    defaults = {p.name: p.default for p in parameters if p.default is not _P.empty}
    bare = inspect.Signature([p.replace(default=_P.empty, annotation=_P.empty) for p in parameters])

    keyed = {p.name: _key_part(p, connection) for p in parameters if p.name not in unkeyed}
    if learns and not connection:
        names = [p.name for p in parameters if p.kind not in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)]
        connection = f"_pg_first_handle({', '.join(names)})"
        for name in keyed.keys() & names:
            keyed[name] = f"_pg_type({name}) if {name} is _pg_handle else {keyed[name]}"
    parts = [*keyed.values(), *["_pg_states"] * learns]
    skips = ["_pg_states is None"] * learns + ["_pg_bypass()"] * bool(bypass)
    if vary:
        parts.append("_pg_freeze(_pg_vary(), 'the result of its vary=')")
    handle = "_pg_handle" if connection else "None"
    checks = ["not _pg_skip"] * bool(skips) + [f"_pg_idle({handle})"] * bool(connection)
    is_async = inspect.iscoroutinefunction(function)
    call = f"_pg_partial(_pg_function, {', '.join(map(_argument, parameters))})"

    lines = [f"{'async ' * is_async}def _pg_defined{bare}:"]
    if connection:
        lines.append(f"    _pg_handle = {connection}")
    if learns:
        lines.append("    _pg_states = _pg_session_states(_pg_handle)")
    if skips:
        lines.append(f"    _pg_skip = {' or '.join(skips)}")
    lines += [
        "    try:",
        # A lone part is its own key, since a string remembers its hash and a tuple does not.
        f"        _pg_key = ({', '.join(parts)})",
        "    except _pg_unkeyable as _pg_error:",
        "        _pg_key = _pg_refuse(_pg_error)",
    ]
    if not strict:
        result = "_pg_entry.value if _pg_entry.copy is None else _pg_entry.read()"
        lines += memo.hit_test.lines(result, checks)
    skip = "_pg_skip" if skips else "False"
    lines.append(f"    return {'await ' * is_async}_pg_fetch(_pg_key, {call}, {handle}, {scope}, {skip})")

    def refuse(error: UnkeyableError) -> object:
        memo.warn(str(error))
        return _NO_KEY

    wrapper: Any = memo.hit_test.define(
        function_name(function),
        lines,
        function=function,
        fetch=_fetcher(memo, is_async=is_async, strict=strict, scope=scope, bypass=bypass),
        vary=vary,
        bypass=bypass,
        idle=idle,
        first_handle=first_handle,
        session_states=session_states,
        freeze=freeze_argument,
        freeze_holder=freeze_holder,
        unkeyable=UnkeyableError,
        refuse=refuse,
        plain=PLAIN,
        defaults=defaults,
        type=type,
        int=int,
        str=str,
        sorted=sorted,
        partial=functools.partial,
    )
    keyword_only = {p.name for p in parameters if p.kind is _P.KEYWORD_ONLY}
    wrapper.__defaults__ = tuple(value for name, value in defaults.items() if name not in keyword_only)
    wrapper.__kwdefaults__ = {name: value for name, value in defaults.items() if name in keyword_only}
    return functools.update_wrapper(wrapper, function)


def _fetcher(
    memo: Memo[Any], *, is_async: bool, strict: bool, scope: str | None, bypass: Callable[[], object] | None
) -> Callable[..., Any]:
    """What the wrapper calls when its own test finds no hit."""

    def fetch(key: Hashable, call: Callable[[], Any], handle: object, value: object, skip: object) -> Any:
        async def load(loading: Load) -> Any:
            if is_async and bypass and not loading.spoiled and await _holds_for_sync_caller(bypass):
                loading.spoil()
            return await call() if is_async else call()

        lookup = memo.fetch(
            Call(
                key,
                load,
                waiter=waiting.ASYNCIO if is_async else sync_waiter(),
                guard=None if handle is None else Guard(handle),
                scope=(scope, value) if scope else None,
                strict=strict,
                bypass=key is _NO_KEY or bool(skip),
            )
        )
        return lookup if is_async else waiting.run_blocking(lookup)

    return fetch


async def _holds_for_sync_caller(bypass: Callable[[], object]) -> bool:
    """Under `async_to_sync`, Django's queries run in the caller's thread, which alone sees its `atomic`."""
    asgiref = sys.modules.get("asgiref.sync")
    if asgiref is None or not getattr(asgiref.AsyncToSync.executors, "current", None):
        return False
    try:
        return bool(await asgiref.sync_to_async(bypass)())
    except RuntimeError:  # the caller has returned, or `bypass` needs the event loop
        return False


def parameters_of(function: Callable[..., Any]) -> list[_P]:
    if sys.version_info >= (3, 14):
        import annotationlib

        # Reading the signature evaluates the annotations, whose names may be imported only for type checking.
        signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    return list(signature.parameters.values())


def _key_part(parameter: _P, connection: str | None) -> str:
    name = parameter.name
    label = repr(f"its argument {name!r}")
    path = (connection or "").split(".")
    if path[0] == name:
        holders = ", ".join(".".join(path[:end]) for end in range(1, len(path)))
        return f"_pg_freeze_holder([{holders}, _pg_handle], {label})"
    if parameter.kind is _P.VAR_KEYWORD:
        return f"_pg_freeze(_pg_sorted({name}.items()), {label})"
    default = "" if parameter.default is _P.empty else f", _pg_defaults[{name!r}]"
    # Testing for the likeliest type first saves a twentieth of a hit. A wrong guess costs only that test.
    likely = "_pg_int" if parameter.annotation is int or str(parameter.annotation) == "int" else "_pg_str"
    plain = f"_pg_type({name}) is {likely} or _pg_type({name}) in _pg_plain"
    return f"{name} if {plain} else _pg_freeze({name}, {label}{default})"


def _argument(parameter: _P) -> str:
    prefixes: dict[object, str] = {
        _P.VAR_POSITIONAL: "*",
        _P.VAR_KEYWORD: "**",
        _P.KEYWORD_ONLY: f"{parameter.name}=",
    }
    return prefixes.get(parameter.kind, "") + parameter.name


def function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))
