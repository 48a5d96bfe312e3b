"""Writes a wrapper for one function's own signature.

Python then binds the arguments, so `f(5)` and `f(n=5)` share a key at no cost, and a hit builds
no `*args` or `**kwargs`. For `def price(session, sku)` it comes to:

    def wrapper(session, sku):
        bare = sku if type(sku) in PLAIN else freeze(sku, ...)
        key = with_state(bare, session)
        if <the rule in hit.py>:
            return entry.value if entry.copy is None else entry.read()
        return fetch(bare, partial(function, session, sku), session, None)
"""

import functools
import inspect
import sys
import time
from collections.abc import Callable, Collection, Hashable
from importlib import import_module
from typing import Any, NamedTuple

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.guard import Guard
from pgfresh.connections.handles import first_handle
from pgfresh.connections.reach import Reach
from pgfresh.connections.session import complete
from pgfresh.connections.usage import NO_KEY, Usage
from pgfresh.core import hit
from pgfresh.core.calls import Call
from pgfresh.core.loads import Load, Varied
from pgfresh.core.memo import Memo
from pgfresh.core.refusals import warn_once
from pgfresh.functions.recheck import recheck
from pgfresh.functions.results import Results
from pgfresh.functions.times import Times
from pgfresh.values.keys import PLAIN, UnkeyableError, freeze_argument, freeze_holder, freeze_ignored

_P = inspect.Parameter


class Wrapped(NamedTuple):
    wrapper: Callable[..., Any]
    identify: Callable[..., tuple[Hashable, object]]
    """Gives the key of some arguments, and the connection among them."""


def build_wrapper(
    function: Callable[..., Any],
    memo: Memo[Any],
    usage: Usage,
    *,
    strict: bool = False,
    unkeyed: Collection[str] = (),
    ignored: Collection[str] = (),
    connection: str | None = None,
    scope: str | None = None,
    vary: Callable[[], object] | None = None,
    bypass: Callable[[], object] | None = None,
) -> Wrapped:
    """Only identifiers reach the source text: the parameters' names, and those that `connection` joins.

    A function that learns its tables takes any argument that holds a connection for its `connection`.
    """
    parameters = parameters_of(function)
    defaults = {p.name: p.default for p in parameters if p.default is not _P.empty}
    bare = inspect.Signature([p.replace(default=_P.empty, annotation=_P.empty) for p in parameters])

    keyed = {p.name: _key_part(p, connection) for p in parameters if p.name not in unkeyed}
    if memo.naming == "learnt" and not connection:
        names = [p.name for p in parameters if p.kind not in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)]
        connection = f"_pg_first_handle({', '.join(names)})"
        for name in keyed.keys() & names:
            keyed[name] = f"None if {name} is _pg_handle else {keyed[name]}"
    keyed |= {name: f"_pg_freeze_ignored({name}, {f'its argument {name!r}'!r})" for name in ignored}
    parts = [*keyed.values(), *['_pg_freeze(_pg_vary(), "the result of its vary=")'] * bool(vary)]
    handle = "_pg_handle" if connection else "None"
    is_async = inspect.iscoroutinefunction(function)
    call = f"_pg_partial(_pg_function, {', '.join(map(_argument, parameters))})"
    result = "_pg_entry.value if _pg_entry.copy is None else _pg_entry.read()"

    # A lone part is its own key, since a string remembers its hash and a tuple does not.
    key, preamble = f"({', '.join(parts)})", [f"    _pg_handle = {connection}"] * bool(connection)
    lines = [
        f"{'async ' * is_async}def _pg_defined{bare}:",
        *preamble,
        "    try:",
        f"        _pg_key = {'_pg_no_key if _pg_bypass() else ' * bool(bypass)}{key}",
        "    except _pg_unkeyable as _pg_error:",
        "        _pg_key = _pg_refuse(_pg_error)",
    ]
    if not strict:
        if not connection:  # a result that used no session is stored under its arguments alone
            lines.append(hit.rule_for_key("_pg_key", result))
        lines.append(hit.rule_for_key(f"_pg_with_state(_pg_key, {handle})", result))
    lines.append(f"    return {'await ' * is_async}_pg_fetch(_pg_key, {call}, {handle}, {scope})\n")

    def refuse(error: UnkeyableError) -> object:
        warn_once(f"Not caching {memo.name}: {error}")
        return NO_KEY

    helpers = {
        "function": function,
        "fetch": _fetcher(
            memo,
            usage,
            Reach(function),
            is_async=is_async,
            strict=strict,
            scope=scope,
            vary=vary,
            bypass=bypass,
        ),
        "with_state": usage.quick_key,
        "no_key": NO_KEY,
        "vary": vary,
        "bypass": bypass,
        "first_handle": first_handle,
        "freeze": freeze_argument,
        "freeze_holder": freeze_holder,
        "freeze_ignored": freeze_ignored,
        "unkeyable": UnkeyableError,
        "refuse": refuse,
        "plain": PLAIN,
        "defaults": defaults,
        "type": type,
        "int": int,
        "str": str,
        "sorted": sorted,
        "partial": functools.partial,
    }
    keyword_only = {p.name for p in parameters if p.kind is _P.KEYWORD_ONLY}

    def define(source: list[str]) -> Callable[..., Any]:
        defined = hit.define(function_name(function), "\n".join(source), memo.store, memo.feed, **helpers)
        defined.__defaults__ = tuple(value for name, value in defaults.items() if name not in keyword_only)
        defined.__kwdefaults__ = {name: value for name, value in defaults.items() if name in keyword_only}
        return defined

    identify = define([f"def _pg_defined{bare}:", *preamble, f"    return {key}, {handle}"])
    return Wrapped(functools.update_wrapper(define(lines), function), identify)


def _fetcher(
    memo: Memo[Any],
    usage: Usage,
    reach: Reach,
    *,
    is_async: bool,
    strict: bool,
    scope: str | None,
    vary: Callable[[], object] | None,
    bypass: Callable[[], object] | None,
) -> Callable[..., Any]:
    """What the wrapper calls when it finds no hit at once."""

    results = memo.store if memo.naming == "learnt" and isinstance(memo.store, Results) else None
    times = Times(memo.store.max_entries, memo.store.clock)

    def fetch(key: Hashable, call: "functools.partial[Any]", handle: object, value: object) -> Any:
        async def load(loading: Load) -> Any:
            if sys.modules.get("flask"):
                import_module("pgfresh.functions.flask_requests").notice_requests()
            if vary:
                loading.note_inputs([Varied(memo.name, vary)])
            if is_async and bypass and not loading.spoiled and await _holds_for_sync_caller(bypass):
                loading.spoil()
            began = time.time()
            try:
                result = await call() if is_async else call()
            finally:  # after it, since it may import what it reads
                if not vary:
                    reach.note(loading, [*call.args, *call.keywords.values()])
            if loading.steps:
                times.settle(guard.key, loading, began)
            return result

        waiter = waiting.ASYNCIO if is_async else sync_waiter()
        guard = Guard(usage, handle, waiter)
        lookup = memo.fetch(
            Call(
                key,
                load,
                waiter=waiter,
                guard=guard,
                revalidate=functools.partial(recheck, results, guard, waiter) if results else None,
                scope=(scope, value) if scope else None,
                strict=strict,
                bypass=key is NO_KEY,
            )
        )
        return lookup if is_async else complete(lookup)

    return fetch


def sync_waiter() -> Waiter:
    """In a greenlet of SQLAlchemy's, synchronous code can wait without blocking the event loop."""
    concurrency = sys.modules.get("sqlalchemy.util.concurrency")
    in_greenlet = concurrency is not None and "greenlet" in sys.modules and concurrency.in_greenlet()
    return waiting.ASYNCIO if in_greenlet else waiting.THREAD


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
