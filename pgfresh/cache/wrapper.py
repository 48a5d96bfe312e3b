"""Writes a wrapper for one function's own signature.

Python then binds the arguments, so `f(5)` and `f(n=5)` share a key at no cost, and a hit builds
no `*args` or `**kwargs`. For `def price(session, sku)` it comes to:

    def wrapper(session, sku):
        key = (sku if type(sku) in PLAIN else freeze(sku, ...),)
        if idle(session) and <the test in hit.py>:
            return entry.value if entry.copy is None else entry.read()
        return fetch(key, partial(function, session, sku), session, None, False)
"""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable
from typing import Any

from db_triggers.state import waiting
from pgfresh.cache.guard import Guard
from pgfresh.cache.keys import PLAIN, freeze_argument
from pgfresh.cache.loads import Load
from pgfresh.cache.memo import Call, Memo
from pgfresh.drivers import idle, sync_waiter

_P = inspect.Parameter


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
) -> Callable[..., Any]:
    """Only parameter names reach the source text, and `inspect` has checked that they are identifiers."""
    parameters = list(inspect.signature(function).parameters.values())
    defaults = {p.name: p.default for p in parameters if p.default is not _P.empty}
    bare = inspect.Signature([p.replace(default=_P.empty, annotation=_P.empty) for p in parameters])

    parts = [_key_part(p, function) for p in parameters if p.name not in unkeyed]
    if vary:
        parts.append("_pg_freeze(_pg_vary(), 'The result of vary=')")
    checks = ["not _pg_skip"] * bool(bypass) + [f"_pg_idle({connection})"] * bool(connection)
    is_async = inspect.iscoroutinefunction(function)
    call = f"_pg_partial(_pg_function, {', '.join(map(_argument, parameters))})"

    lines = [f"{'async ' * is_async}def _pg_defined{bare}:"]
    lines.append(f"    _pg_key = ({''.join(f'{part}, ' for part in parts)})")
    if bypass:
        lines.append("    _pg_skip = _pg_bypass()")
    if not strict:
        lines += memo.hit_test.lines(
            "_pg_entry.value if _pg_entry.copy is None else _pg_entry.read()", checks
        )
    skip = "_pg_skip" if bypass else "False"
    lines.append(f"    return {'await ' * is_async}_pg_fetch(_pg_key, {call}, {connection}, {scope}, {skip})")

    wrapper: Any = memo.hit_test.define(
        function_name(function),
        lines,
        function=function,
        fetch=_fetcher(memo, is_async=is_async, strict=strict, scope=scope),
        vary=vary,
        bypass=bypass,
        idle=idle,
        freeze=freeze_argument,
        plain=PLAIN,
        defaults=defaults,
        type=type,
        sorted=sorted,
        partial=functools.partial,
    )
    keyword_only = {p.name for p in parameters if p.kind is _P.KEYWORD_ONLY}
    wrapper.__defaults__ = tuple(value for name, value in defaults.items() if name not in keyword_only)
    wrapper.__kwdefaults__ = {name: value for name, value in defaults.items() if name in keyword_only}
    return functools.update_wrapper(wrapper, function)


def _fetcher(memo: Memo[Any], *, is_async: bool, strict: bool, scope: str | None) -> Callable[..., Any]:
    """What the wrapper calls when its own test finds no hit."""

    def fetch(key: Hashable, call: Callable[[], Any], handle: object, value: object, skip: object) -> Any:
        async def load(_: Load) -> Any:
            return await call() if is_async else call()

        lookup = memo.fetch(
            Call(
                key,
                load,
                waiter=waiting.ASYNCIO if is_async else sync_waiter(),
                guard=None if handle is None else Guard(handle),
                scope=(scope, value) if scope else None,
                strict=strict,
                bypass=bool(skip),
            )
        )
        return lookup if is_async else waiting.run_blocking(lookup)

    return fetch


def _key_part(parameter: _P, function: Callable[..., Any]) -> str:
    name = parameter.name
    label = repr(f"Argument {name!r} of {function_name(function)}")
    if parameter.kind is _P.VAR_KEYWORD:
        return f"_pg_freeze(_pg_sorted({name}.items()), {label})"
    default = "" if parameter.default is _P.empty else f", _pg_defaults[{name!r}]"
    return f"{name} if _pg_type({name}) in _pg_plain else _pg_freeze({name}, {label}{default})"


def _argument(parameter: _P) -> str:
    prefixes: dict[object, str] = {
        _P.VAR_POSITIONAL: "*",
        _P.VAR_KEYWORD: "**",
        _P.KEYWORD_ONLY: f"{parameter.name}=",
    }
    return prefixes.get(parameter.kind, "") + parameter.name


def function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))
